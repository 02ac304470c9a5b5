"""Whether an upload will be allowed, found out without creating anything."""

from huggingface_hub import HfApi, ModelInfo, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id

from hf_pairs.errors import InputError, is_command_line, setting
from hf_pairs.formats.files import Json

_REFUSED = (401, 403, 404)


def resolve_repository(name: str, token: str | None = None, private: bool | None = None) -> str:
    """Check that a model can be uploaded under a name, and return the name with its owner.

    Args:
        name: A Hub id. Without an owner, it is the token's user's.
        token: A Hub token. By default, the one that is logged in.
        private: Whether the model must be private.

    Raises:
        InputError: If the name is not valid, the token can't write there, or a private model would be public.
    """
    token = token or get_token()
    if not token:
        raise InputError("Uploading needs a Hub token, and there is none. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi(token=token)
    try:
        validate_repo_id(name)
        user = api.whoami()
        if "/" not in name:
            name = f"{user['name']}/{name}"
        existing = _existing(api, name)
        may_write = _may_change(api, name) if existing else _may_create(user, name.partition("/")[0])
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        raise InputError(f"Can't upload to {name}: {error} Check the name, and run `hf auth login`.") from error

    if not may_write:
        raise InputError(
            f"The Hub token of {user['name']} can't write to {name}. "
            "Run `hf auth login` with a token that can, or choose another name."
        )
    if private and existing and existing.private is False:
        asked = f"{setting('hub_private_repo')} is set" if is_command_line() else "A private repository was asked for"
        raise InputError(f"{asked}, but {name} is public. Make it private, or choose another name.")
    return name


def _existing(api: HfApi, name: str) -> ModelInfo | None:
    try:
        return api.model_info(name)
    except HfHubHTTPError as error:
        if error.response.status_code in _REFUSED:
            return None
        raise


def _may_change(api: HfApi, name: str) -> bool:
    try:
        api.auth_check(name, write=True)
    except HfHubHTTPError as error:
        if error.response.status_code in _REFUSED:
            return False
        raise
    return True


def _may_create(user: Json, owner: str) -> bool:
    """The Hub can't be asked about a repository that doesn't exist, so this goes by what `whoami` says."""
    token = user.get("auth", {}).get("accessToken", {})
    if token.get("role") == "read":
        return False
    if "fineGrained" in token:
        scopes = token["fineGrained"].get("scoped", [])
        owners = [scope["entity"].get("name", "") for scope in scopes if "repo.write" in scope["permissions"]]
    else:
        organisations = [entry["name"] for entry in user.get("orgs", []) if entry.get("roleInOrg") != "read"]
        owners = [user["name"], *organisations]
    return owner.casefold() in map(str.casefold, owners)
