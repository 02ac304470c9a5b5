"""Uploading a finished model, by a list of exact file names."""

import json
import logging
import re
import shlex
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.utils import validate_repo_id

from hf_pairs.errors import InputError, RunError
from hf_pairs.models.base import EXPORT_CONFIG, loading
from hf_pairs.publishing.card import MODEL_PLACEHOLDER
from hf_pairs.publishing.export import EXPORTED, MODULE_KINDS

logger = logging.getLogger(__name__)

_MODULE_FILE = re.compile(rf"\d+_({'|'.join(MODULE_KINDS)})/(config\.json|model\.safetensors)")


def model_files(folder: Path) -> list[str]:
    """The files that make up the model in `folder`, and none of whatever else is there."""
    if not all((folder / name).is_file() for name in ("config.json", "model.safetensors")):
        raise InputError(f"{folder} is not a finished model: it needs config.json and model.safetensors.")
    if (folder / "trainer_state.json").exists() and "format_version" in json.loads(
        (folder / "config.json").read_bytes()
    ):
        raise InputError(f"{folder} is a checkpoint. Push the finished model, which is in the run's --output_dir.")
    inner = [path.relative_to(folder).as_posix() for path in sorted(folder.glob("[0-9]*_*/*"))]
    # The cards that sentence-transformers writes quote training sentences, so only our own is sent.
    private = () if (folder / EXPORT_CONFIG).exists() else ("README.md",)
    return [
        name
        for name in (*EXPORTED, *filter(_MODULE_FILE.fullmatch, inner))
        if name not in private and (folder / name).is_file()
    ]


def resolve_repository(name: str, token: str | None = None) -> str:
    """Check the name and the credentials, and return the id with its owner."""
    if not (token := token or get_token()):
        raise InputError("Uploading needs a Hub token, and there is none. Run `hf auth login`, or set HF_TOKEN.")
    try:
        validate_repo_id(name)
        user = HfApi(token=token).whoami()
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        raise InputError(f"Can't upload to {name}: {error} Check --hub_model_id, and run `hf auth login`.") from error
    if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise InputError("The Hub token can only read. Run `hf auth login` with one that can write.")
    return name if "/" in name else f"{user['name']}/{name}"


def push(
    folder: str | Path, name: str, private: bool | None = None, token: str | None = None, revision: str | None = None
) -> str:
    """Upload the model in `folder` in one commit, and return its id. A new repository is private by default."""
    api = HfApi(token=token)
    if not Path(folder).exists():
        with loading(folder):
            folder = api.snapshot_download(str(folder), allow_patterns=[*EXPORTED, "[0-9]*_*/*"])
    folder = Path(folder)
    files = model_files(folder)
    try:
        name = resolve_repository(name, token)
        api.create_repo(name, private=private is not False, exist_ok=True)
        if revision:
            api.create_branch(name, branch=revision, exist_ok=True)
        # Left there, an earlier model's modules.json would be applied to this one's weights.
        there = api.list_repo_files(name, revision=revision)
        stale = {file for file in there if file in EXPORTED or _MODULE_FILE.fullmatch(file)} - {*files, "README.md"}
        operations = [CommitOperationAdd(file, _content(folder / file, name)) for file in files]
        api.create_commit(
            name,
            [*operations, *map(CommitOperationDelete, sorted(stale))],
            commit_message="Upload the model",
            revision=revision,
        )
    except Exception as error:
        public = ["--hub_private_repo", "false"] if private is False else []
        retry = shlex.join(["hf-pairs", "push", "--model", str(folder), "--hub_model_id", name, *public])
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(f"The upload failed: {error}\nThe model in {folder} is whole. To try again:\n  {retry}") from error
    logger.info("Uploaded %s", name)
    return name


def _content(path: Path, name: str) -> bytes | str:
    if path.name != "README.md":
        return str(path)
    return path.read_text(encoding="utf-8").replace(MODEL_PLACEHOLDER, json.dumps(name)).encode()
