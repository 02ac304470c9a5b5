"""What a run must know of a model besides its weights, kept so that the next run needn't load the model to ask."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Generic, Self, TypeVar

from tokenizers import Tokenizer

from hf_pairs import __version__
from hf_pairs.data.cells import Label
from hf_pairs.errors import InputError
from hf_pairs.formats.files import loading
from hf_pairs.formats.saved import SavedModel
from hf_pairs.inference.store import Store, digest, file_digest
from hf_pairs.inference.tokenizers import LightTokenizer, Side

Backend = TypeVar("Backend")

DESCRIPTIONS = Store("descriptions", most_files=256, most_bytes=2**28)

_LAYOUT = 1  # raise it when a description or a converted model changes its meaning
_LIBRARIES = ("torch", "transformers", "tokenizers")
_MODEL_FILE_ENDINGS = (".json", ".safetensors", ".bin", ".txt", ".model")
_SAME_MODEL_WITH_ANY = ("token", "cache_dir", "local_files_only", "revision")


@dataclass(frozen=True)
class Description:
    """How a model reads text.

    Attributes:
        rules: Its tokenizer, as JSON.
        truncation_side: The end at which a long text is cut.
        max_seq_length: The most tokens that are read of an input, the special ones included.
    """

    rules: str
    truncation_side: Side
    max_seq_length: int

    @classmethod
    def find(cls, key: str | None) -> Self | None:
        """The description that is kept under this `key`, if there is one."""
        contents = DESCRIPTIONS.read(key) if key else None
        return cls(**json.loads(contents)) if contents else None

    def keep(self, key: str) -> None:
        """Keep it for later runs, under this `key`."""
        DESCRIPTIONS.keep(key, json.dumps(asdict(self)).encode())

    def new_tokenizer(self) -> LightTokenizer:
        """A tokenizer that gives the model's tokens."""
        return LightTokenizer(Tokenizer.from_str(self.rules), self.truncation_side)


@dataclass(frozen=True)
class EncoderDescription(Description):
    """A sentence encoder's description.

    Attributes:
        dim: The size of a vector.
        lower_case: Whether texts are put in lower case before they are tokenised.
        prompts: What is put before each text, by the name of its role. No role is "".
        fingerprints: A hash of all that decides the vectors, by prompt.
    """

    dim: int
    lower_case: bool
    prompts: dict[str, str]
    fingerprints: dict[str, str]


@dataclass(frozen=True)
class ClassifierDescription(Description):
    """A pair classifier's description.

    Attributes:
        classes: As in `Outputs`, and so are `threshold`, `symmetric` and `positive_logit`.
        takes_segments: Whether the model is told which text each token is from.
    """

    classes: list[Label]
    threshold: float
    symmetric: bool
    positive_logit: int
    takes_segments: bool


class Deferred(Generic[Backend]):
    """A torch backend that is loaded when it is first needed.

    Args:
        load: Loads it.
        saved: The model's files, or None for a model in memory.
        use: What is kept of the model. Each use has keys of its own.

    Attributes:
        key: A hash of all that decides what is loaded. None if that can't be told, so that nothing may be kept.
    """

    def __init__(self, load: Callable[[], Backend], saved: SavedModel | None, use: str) -> None:
        self._load = load
        self._saved = saved
        self._version = _version(saved) if saved else None
        self.key = digest(self._version, use) if self._version else None

    @cached_property
    def backend(self) -> Backend:
        """The backend, of the very model that `key` stands for."""
        backend = self._load()
        if self._saved and _version(self._saved) != self._version:
            raise InputError(f"The files of {self._saved.name} changed while it was in use. Run again.")
        return backend


def _version(saved: SavedModel) -> str | None:
    options = {name: value for name, value in saved.options.items() if name not in _SAME_MODEL_WITH_ANY}
    runs_own_code = options.pop("trust_remote_code", False) and "auto_map" in saved.config
    if runs_own_code or options.keys() - {"subfolder"}:  # other options may be objects, or name other files
        return None
    contents = _folder_contents(saved) if saved.files.is_folder else _commit(saved)
    if contents is None:
        return None
    return digest(contents, options, _LAYOUT, __version__, *map(version, _LIBRARIES))


def _commit(saved: SavedModel) -> str | None:
    commit = getattr(saved.options.get("revision"), "resolved", None)
    return f"{saved.name}@{commit}" if commit else None


def _folder_contents(saved: SavedModel) -> str | None:
    if saved.files.find("adapter_config.json"):  # whose other weights are elsewhere
        return None
    root = Path(saved.name, saved.options.get("subfolder") or "")
    folders = {root, *(root / module.path for module in (saved.stack.modules if saved.stack else ()))}
    with loading(saved.name):
        paths = sorted(path for folder in folders for path in folder.glob("*") if _is_model_file(path))
        return digest([(str(path.relative_to(root)), file_digest(path)) for path in paths])


def _is_model_file(path: Path) -> bool:
    return path.suffix in _MODEL_FILE_ENDINGS and path.is_file()
