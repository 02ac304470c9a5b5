"""What a saved model is, read once from its small files."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

from hf_pairs.errors import InputError
from hf_pairs.formats.files import Json, ModelFiles, ModelName, Options
from hf_pairs.formats.modules import MODULE_LIST, ModuleStack

FORMAT_VERSION = 2  # the newest that this release reads
SIAMESE = "siamese"  # the `model_type` of the model that version 2 added
EXPORT_CONFIG = "hf_pairs.json"
EXPORT_WEIGHTS = "hf_pairs.safetensors"
EXPORT_MARK = "exported_by_hf_pairs"  # in config.json, where it outlives further training by other tools

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


class Layout(Enum):
    """How a model's files are arranged."""

    CHECKPOINT = auto()  # one of our models, as `save_pretrained` writes it
    EXPORT = auto()  # a stock model, with our config and our other weights in two files beside it
    STOCK = auto()  # anyone's model, as transformers or sentence-transformers wrote it


class ModelKind(Enum):
    """What a model gives."""

    ENCODER = auto()  # a vector for a text
    CLASSIFIER = auto()  # a score for a pair


@dataclass(frozen=True)
class SavedModel:
    """A model in a folder or on the Hub, without its weights.

    Attributes:
        files: Where its files are.
        layout: How they are arranged.
        config: Its config.json.
        own_config: The config of our model class. Empty for a stock model.
        stack: Its sentence-transformers modules, if it has any.
    """

    files: ModelFiles
    layout: Layout
    config: Json
    own_config: Json
    stack: ModuleStack | None

    @classmethod
    def read(cls, name: ModelName, **options: Any) -> Self:
        """Read a model's settings.

        Args:
            name: A folder or a Hub id.
            **options: Keywords of the stock `from_pretrained`, such as `token` and `revision`.

        Raises:
            InputError: If there is no such model, it lacks a file, or a later release wrote it.
        """
        files = ModelFiles.pinned(name, options)
        config = files.read_json("config.json") or {}
        if "format_version" in config:
            saved = cls(files, Layout.CHECKPOINT, config, config, None)
        else:
            own_config = files.read_json(EXPORT_CONFIG) or {}
            layout = Layout.EXPORT if own_config else Layout.STOCK
            saved = cls(files, layout, config, own_config, ModuleStack.read(files))
        saved._check_version()
        saved._check_complete()
        return saved

    @property
    def name(self) -> str:
        """The folder or Hub id."""
        return self.files.name

    @property
    def options(self) -> Options:
        """The keywords with which a stock `from_pretrained` loads this very version."""
        return self.files.options

    @property
    def own_type(self) -> str | None:
        """The `model_type` of our model class, or None for a stock model."""
        return self.own_config.get("model_type")

    @property
    def kind(self) -> ModelKind:
        """Whether it encodes texts or scores pairs. A siamese model is an encoder, whose cosine scores pairs."""
        if self.own_type:
            scores_pairs = self.own_type == "pair_classifier"
        elif self.stack:
            scores_pairs = self.stack.model_type == "CrossEncoder"
        else:
            scores_pairs = self.has_head("ForSequenceClassification")
        return ModelKind.CLASSIFIER if scores_pairs else ModelKind.ENCODER

    @property
    def is_siamese(self) -> bool:
        """Whether it is an encoder that also serves as a pair classifier."""
        return self.own_type == SIAMESE

    @property
    def public_name(self) -> str | None:
        """The Hub id that the model comes from. A folder's path is private, and is recorded nowhere."""
        if self.files.is_folder:
            return as_hub_id(self.own_config.get("base_model"))
        return self.name

    def has_head(self, ending: str) -> bool:
        """Whether the name of the transformers class that was saved ends so."""
        return any(name.endswith(ending) for name in self.config.get("architectures") or ())

    def _check_version(self) -> None:
        version = self.own_config.get("format_version", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.name} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade."
            )

    def _check_complete(self) -> None:
        """Without its list of modules or our config, a model would still load, and give other results."""
        if self.layout is Layout.STOCK and EXPORT_MARK in self.config:
            self.files.check_absent(EXPORT_CONFIG)
        if self.stack or self.layout is Layout.CHECKPOINT:
            return
        if not self.config:
            raise InputError(
                f"Can't load the model {self.name}: expected a finished model's folder or Hub id, with a config.json. "
                "Without a connection, a Hub model must be in the cache."
            )
        has_pooling = self.files.is_folder and self.files.find("1_Pooling/config.json")
        if has_pooling or self.own_type in ("tsdae", SIAMESE):
            self.files.require(MODULE_LIST)
        if self._may_have_modules():
            self.files.check_absent(MODULE_LIST)

    def _may_have_modules(self) -> bool:
        """sentence-transformers saves a bare encoder. Some models of its own makers name a head all the same."""
        return self.has_head("Model") or self.name.startswith("sentence-transformers/")


def as_hub_id(name: str | None) -> str | None:
    """`name` if it has the form of a Hub id, and None if it could only be a path."""
    return name if name and _HUB_ID.fullmatch(name) else None
