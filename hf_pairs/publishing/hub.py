"""Uploading a finished model, by a list of exact file names."""

import json
import logging
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id
from transformers.dynamic_module_utils import get_relative_import_files

from hf_pairs.errors import InputError, RunError
from hf_pairs.formats.saved import EXPORT_CONFIG, loading, read_model_json
from hf_pairs.publishing.card import MODEL_PLACEHOLDER
from hf_pairs.publishing.export import EXPORTED, MODULE_KINDS

logger = logging.getLogger(__name__)

_KINDS = "|".join([*MODULE_KINDS, "Dropout", "LogitScore"])
_MODULE_FILE = re.compile(rf"\d+_({_KINDS})/(config\.json|model\.safetensors|pytorch_model\.bin)")


def model_files(folder: Path) -> list[str]:
    """The files that make up the model in `folder`, and none of whatever else is there."""
    if not all((folder / name).is_file() for name in ("config.json", "model.safetensors")):
        raise InputError(f"{folder} is not a finished model: it needs config.json and model.safetensors.")
    if "format_version" in read_model_json(folder, "config.json"):
        raise InputError(f"{folder} is a checkpoint. Push the finished model, which is in the run's --output_dir.")
    modules = read_model_json(folder, "modules.json") or []
    inner: list[str] = []
    for path in filter(None, (module["path"] for module in modules)):
        if not _MODULE_FILE.fullmatch(f"{path}/config.json"):
            raise InputError(f"{folder} has a module {path} that `push` can't send. Use `hf upload` for this model.")
        inner += filter(_MODULE_FILE.fullmatch, (f"{path}/{file.name}" for file in sorted(folder.glob(f"{path}/*"))))
    # The cards that sentence-transformers writes quote training sentences, so only our own is sent.
    private = () if (folder / EXPORT_CONFIG).exists() else ("README.md",)
    names = dict.fromkeys([*EXPORTED, *inner, *_own_code(folder, modules)])
    return [name for name in names if name not in private and (folder / name).is_file()]


def _own_code(folder: Path, modules: list[dict[str, Any]]) -> Iterator[str]:
    """The Python files in the folder that the model's settings name, and those that they import."""
    maps = [(read_model_json(folder, name) or {}).get("auto_map") for name in ("config.json", "tokenizer_config.json")]
    for name in re.findall(r'"(\w+)\.\w+"', json.dumps([maps, [module["type"] for module in modules]])):
        if (path := folder / f"{name}.py").is_file():
            yield from (Path(file).name for file in (path, *get_relative_import_files(path)))


def resolve_repository(name: str, token: str | None = None, private: bool | None = None) -> str:
    """Check the name, the credentials and that a private model would be private, and return the id with its owner."""
    if not (token := token or get_token()):
        raise InputError("Uploading needs a Hub token, and there is none. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi(token=token)
    try:
        validate_repo_id(name)
        user = api.whoami()
        name = name if "/" in name else f"{user['name']}/{name}"
        existing = _existing(api, name) if private else None
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        raise InputError(f"Can't upload to {name}: {error} Check --hub_model_id, and run `hf auth login`.") from error
    if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise InputError("The Hub token can only read. Run `hf auth login` with one that can write.")
    if existing and existing.private is False:
        raise InputError(f"--hub_private_repo is set, but {name} is public. Make it private, or choose another name.")
    return name


def _existing(api: HfApi, name: str) -> Any:
    try:
        return api.model_info(name)
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 404):
            return None
        raise


def push(
    folder: str | Path,
    name: str,
    private: bool | None = None,
    token: str | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> str:
    """Upload the model in `folder` in one commit, and return its id. A new repository is private by default."""
    api = HfApi(token=token)
    if not Path(folder).exists():
        with loading(folder):
            folder = api.snapshot_download(str(folder), allow_patterns=[*EXPORTED, "[0-9]*_*/*", "*.py"])
    folder = Path(folder)
    files = model_files(folder)
    try:
        name = resolve_repository(name, token, private)
        existed = _existing(api, name)
        api.create_repo(name, private=private is not False, exist_ok=True)
        if revision:
            api.create_branch(name, branch=revision, exist_ok=True)
        # Left there, an earlier model's modules.json would be applied to this one's weights.
        there = api.list_repo_files(name, revision=revision) if existed else []
        stale = {file for file in there if file in EXPORTED or _MODULE_FILE.fullmatch(file)} - {*files, "README.md"}
        operations = [CommitOperationAdd(file, _content(folder / file, name)) for file in files]
        api.create_commit(
            name,
            [*operations, *map(CommitOperationDelete, sorted(stale))],
            commit_message=commit_message or "Upload the model",
            revision=revision,
        )
    except Exception as error:
        flags = ["--model", str(folder), "--hub_model_id", name]
        flags += ["--hub_private_repo", str(private).lower()] * (private is not None)
        retry = shlex.join(["hf-pairs", "push", *flags, *(["--hub_revision", revision] if revision else [])])
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(f"The upload failed: {error}\nThe model in {folder} is whole. To try again:\n  {retry}") from error
    logger.info("Uploaded %s", name)
    return name


def _content(path: Path, name: str) -> bytes | str:
    if path.name != "README.md":
        return str(path)
    return path.read_text(encoding="utf-8").replace(MODEL_PLACEHOLDER, json.dumps(name)).encode()
