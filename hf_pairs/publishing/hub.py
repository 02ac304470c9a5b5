"""Uploading a finished model, by a list of exact file names."""

import json
import logging
import shlex
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from hf_pairs.errors import InputError, RunError
from hf_pairs.formats.files import loading
from hf_pairs.formats.privacy import without_paths
from hf_pairs.formats.saved import EXPORT_CONFIG
from hf_pairs.publishing.access import resolve_repository
from hf_pairs.publishing.contents import ROOT_FILES, model_files, stale_files
from hf_pairs.publishing.staging import CARD

logger = logging.getLogger(__name__)

MODEL_PLACEHOLDER = '"path/to/this/model"'  # in a card, until the model has a Hub id


def push(
    folder: str | Path,
    name: str,
    private: bool | None = None,
    token: str | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> str:
    """Upload a finished model in one commit, which also removes an earlier model's files.

    Args:
        folder: The model's folder, or the Hub id of a model to copy.
        name: The Hub id to upload to. Without an owner, it is the token's user's.
        private: Whether the repository must be private. A new one is, unless this is False.
        token: A Hub token. By default, the one that is logged in.
        revision: The branch, which is made if need be. By default, the main one.
        commit_message: The commit's summary.

    Returns:
        The Hub id, with its owner.

    Raises:
        InputError: If the folder holds no finished model, or the token can't write there.
        RunError: If the upload fails.
    """
    api = HfApi(token=token)
    folder = _on_this_machine(api, folder)
    files = model_files(folder)
    try:
        name = resolve_repository(name, token, private)
        api.create_repo(name, private=private is not False, exist_ok=True)
        if revision:
            api.create_branch(name, branch=revision, exist_ok=True)
        stale = stale_files(api.list_repo_files(name, revision=revision), files)
        additions = [CommitOperationAdd(file, _content(folder / file, name)) for file in files]
        deletions = [CommitOperationDelete(file) for file in stale]
        message = commit_message or "Upload the model"
        api.create_commit(name, [*additions, *deletions], commit_message=message, revision=revision)
    except Exception as error:
        failure = InputError if isinstance(error, InputError) else RunError
        retry = _push_command(folder, name, private, revision)
        raise failure(f"The upload failed: {error}\nThe model in {folder} is safe. To try again:\n  {retry}") from error
    logger.info("Uploaded %s", name)
    return name


def _on_this_machine(api: HfApi, model: str | Path) -> Path:
    if Path(model).exists():
        return Path(model)
    with loading(model):
        return Path(str(api.snapshot_download(str(model), allow_patterns=[*ROOT_FILES, "[0-9]*_*/*", "*.py"])))


def _content(path: Path, name: str) -> bytes | Path:
    """A file as it is uploaded: a card with the model's id, and settings without this machine's paths."""
    if path.name == CARD:
        return path.read_bytes().replace(MODEL_PLACEHOLDER.encode(), json.dumps(name).encode())
    if path.name.endswith("config.json") or path.name == EXPORT_CONFIG:
        config = json.loads(path.read_bytes())
        if (public := without_paths(config)) != config:
            return json.dumps(public, indent=2).encode()
    return path


def _push_command(folder: Path, name: str, private: bool | None, revision: str | None) -> str:
    words = ["hf-pairs", "push", "--model", str(folder), "--hub_model_id", name]
    if private is not None:
        words += ["--hub_private_repo", str(private).lower()]
    if revision:
        words += ["--hub_revision", revision]
    return shlex.join(words)
