"""A model's files, in a folder or on the Hub."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from huggingface_hub import HfApi, hf_hub_download, is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors import SafetensorError

from hf_pairs.errors import InputError, setting

ModelName = str | os.PathLike[str]
Json = dict[str, Any]
Options = dict[str, Any]  # keywords of the stock `from_pretrained`

_HUB_OPTIONS = ("token", "revision", "cache_dir", "local_files_only")


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's files are.

    Attributes:
        name: A folder or a Hub id.
        options: Keywords for the stock `from_pretrained`, such as `token` and `revision`.
    """

    name: str
    options: Options

    @classmethod
    def pinned(cls, name: ModelName, options: Options) -> Self:
        """The files of a Hub model's present commit, which are of one version and need no request each."""
        name = os.fspath(name)
        if not os.path.exists(name):
            asked = _hub_options(options)
            if is_offline_mode():  # or the library warns that it can't reach the Hub
                asked["local_files_only"] = True
            with suppress(Exception):  # reading the first file reports it, with a better message
                options = options | {"revision": HfApi().resolve_revision(name, **asked)}
        return cls(name, options)

    @property
    def is_folder(self) -> bool:
        """Whether the model is a folder on this machine."""
        return os.path.isdir(self.name)

    def find(self, file: str) -> Path | None:
        """A file's path on this machine, once it is downloaded, or None if the model has no such file."""
        if self.is_folder:
            path = Path(self.name, self._inner_path(file))
            return path if path.is_file() else None
        with loading(self.name):
            try:
                return self._download(file)
            except EntryNotFoundError:
                return None

    def require(self, file: str) -> Path:
        """The path of a file without which the model is incomplete."""
        if path := self.find(file):
            return path
        raise InputError(f"{self.name} is incomplete: it lacks {file}. Copy or download the whole model again.")

    def read_json(self, file: str) -> Any:
        """The contents of a JSON file, or None if the model has no such file."""
        path = self.find(file)
        if path is None:
            return None
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Can't load the model {self.name}: its {file} can't be read. {error}") from error

    def check_absent(self, file: str) -> None:
        """For a file that wasn't found: raise an `InputError` if the Hub is out of reach, so that it may yet exist."""
        if self.is_folder or self._cached(file) is not None:
            return
        try:
            self._download(file)
        except LocalEntryNotFoundError as error:
            raise InputError(
                f"The Hub is out of reach, and its cache doesn't say whether {self.name} has a {file}, "
                "which would change its results. Run once with a connection, or name the model's folder."
            ) from error
        except EntryNotFoundError:
            return

    def is_downloaded(self) -> bool:
        """Whether the name is the Hub id of a model in the cache."""
        with suppress(ValueError):
            return not os.path.exists(self.name) and isinstance(self._cached("config.json"), str)
        return False

    def _download(self, file: str) -> Path:
        known = self._cached(file) if hasattr(self.options.get("revision"), "resolved") else None
        if known is not None and not isinstance(known, str):
            raise EntryNotFoundError(file)  # the cache has a note that this commit lacks it
        return Path(hf_hub_download(self.name, self._inner_path(file), **_hub_options(self.options)))

    def _cached(self, file: str) -> object:
        revision = self.options.get("revision")
        commit = getattr(revision, "resolved", revision)
        return try_to_load_from_cache(self.name, self._inner_path(file), self.options.get("cache_dir"), commit)

    def _inner_path(self, file: str) -> str:
        return Path(self.options.get("subfolder") or "", file).as_posix()


@contextmanager
def loading(name: ModelName) -> Iterator[None]:
    """While open, a library's failure to load the model `name` becomes an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        message = f"Can't load the model {name}: expected a folder or a Hub id. {reason}"
        if "trust_remote_code" in str(error):
            message += f" Pass {setting('trust_remote_code', True)} if you trust its code."
        raise InputError(message) from error


def _hub_options(options: Mapping[str, object]) -> Options:
    return {name: options[name] for name in _HUB_OPTIONS if name in options}
