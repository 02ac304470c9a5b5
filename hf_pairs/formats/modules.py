"""Reading sentence-transformers' layout: a stack of modules, each with its settings.

We run a model ourselves only if every one of its settings is listed here. Any other runs in sentence-transformers.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Self

from hf_pairs.errors import InputError, Unpackable
from hf_pairs.formats.files import Json, ModelFiles

MODULE_LIST = "modules.json"
GENERAL_CONFIG = "config_sentence_transformers.json"
TRANSFORMER_CONFIG = "sentence_bert_config.json"
_OLD_FAMILIES = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
OLD_TRANSFORMER_CONFIGS = tuple(f"sentence_{family}_config.json" for family in _OLD_FAMILIES)
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
}
TANH = "torch.nn.modules.activation.Tanh"
SIGMOID = "torch.nn.modules.activation.Sigmoid"
IDENTITY = "torch.nn.modules.linear.Identity"

_TORCH_MODULE = re.compile(r"torch\.nn\.(modules\.\w+\.)?[A-Z]\w*")
_NEED_A_CONFIG = ("Pooling", "Dense", "WeightedLayerPooling", "LayerNorm")
_DENSE_KEYS = ("in_features", "out_features", "bias", "activation_function")
_KEPT_SETTINGS = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
# Training prepares texts in its own way, so it can start from a model that has these.
_TEXT_PREPARATION = ("processing_kwargs", "query_length", "document_length", "tokenizer_args", "processor_kwargs")


class _AnyValue:
    def __contains__(self, value: object) -> bool:
        return True


Known = Mapping[str, Container[object]]  # each setting that we implement, with the values that we implement

_ANY = _AnyValue()
_GENERAL: Known = dict.fromkeys(("__version__", "model_type", "activation_fn", *_KEPT_SETTINGS), _ANY)
_ON_VECTORS: Known = {"module_input_name": ["sentence_embedding"], "module_output_name": ["sentence_embedding"]}
_DENSE: Known = {**dict.fromkeys(_DENSE_KEYS, _ANY), "use_residual": [False], **_ON_VECTORS}
_POOLING: Known = {
    **dict.fromkeys(("word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt"), _ANY),
    **dict.fromkeys(POOLING_FLAGS.values(), _ANY),
    **{f"pooling_mode_{mode}": [False] for mode in ("mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")},
}
_ENCODER: Known = {
    "max_seq_length": _ANY,
    "do_lower_case": _ANY,
    "unpad_inputs": _ANY,
    "transformer_task": ["feature-extraction"],
    "modality_config": [{"text": {"method": "forward", "method_output_name": "last_hidden_state"}}],
    "module_output_name": ["token_embeddings"],
}
_CROSS_ENCODER: Known = {
    "max_seq_length": _ANY,
    "do_lower_case": [False],
    "unpad_inputs": _ANY,
    "transformer_task": ["sequence-classification"],
    "modality_config": [{"text": {"method": "forward", "method_output_name": "logits"}}],
    "module_output_name": ["scores"],
}


@dataclass(frozen=True)
class Module:
    """One entry of modules.json.

    Attributes:
        kind: The name of a sentence-transformers class, such as "Pooling", or the full name of any other class.
        path: Its folder inside the model's.
        config: Its settings.
    """

    kind: str
    path: str
    config: Json


@dataclass(frozen=True)
class EncoderRecipe:
    """How a sentence-transformers model makes a vector, in our terms. The default stands for a bare encoder.

    Attributes:
        settings: Fields of `SentenceEncoderConfig`.
        dense_folders: The folder with each dense layer's weights.
    """

    settings: Json = field(default_factory=dict)
    dense_folders: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModuleStack:
    """A sentence-transformers model's modules.

    Attributes:
        name: The model's folder or Hub id.
        modules: The modules, in the order in which they run.
        general: The settings of the model as a whole, such as its prompts.
    """

    name: str
    modules: tuple[Module, ...]
    general: Json

    @classmethod
    def read(cls, files: ModelFiles) -> Self | None:
        """The stack in `files`, or None if sentence-transformers didn't save them."""
        entries = files.read_json(MODULE_LIST)
        if not entries:
            return None
        try:
            modules = tuple(_read_module(files, entry["type"], entry["path"]) for entry in entries)
        except (KeyError, TypeError) as error:
            raise InputError(f"Can't load the model {files.name}: its {MODULE_LIST} is damaged.") from error
        return cls(files.name, modules, files.read_json(GENERAL_CONFIG) or {})

    @property
    def model_type(self) -> str:
        """The sentence-transformers class that saved the model."""
        return self.general.get("model_type", "SentenceTransformer")

    @property
    def max_seq_length(self) -> int | None:
        """The limit on a text's tokens, if the first module sets one."""
        return self.modules[0].config.get("max_seq_length")

    def encoder_recipe(self) -> EncoderRecipe:
        """The stack in our terms.

        Raises:
            Unpackable: If it has a module or a setting that we don't implement.
        """
        if self.model_type != "SentenceTransformer":
            return EncoderRecipe()  # as in sentence-transformers, only the encoder inside it is used
        self._check_encoder_modules()
        transformer, pooling = self.modules[:2]
        dense = [module for module in self.modules if module.kind == "Dense"]

        embedder = {key: self.general[key] for key in _KEPT_SETTINGS if self.general.get(key)}
        embedder["do_lower_case"] = transformer.config.get("do_lower_case", False)
        embedder["include_prompt"] = pooling.config.get("include_prompt", True)
        if embedder.get("default_prompt_name") and not embedder["include_prompt"]:
            raise self._unsupported("a default prompt that its pooling leaves out")
        settings = {
            "pooling": self._pooling_mode(pooling.config),
            "dense": [self._dense_settings(layer.config) for layer in dense],
            "normalize": self.modules[-1].kind == "Normalize",
            "max_seq_length": self.max_seq_length,
            "embedder": embedder,
        }
        return EncoderRecipe(settings, tuple(layer.path for layer in dense))

    def check_plain_input(self) -> None:
        """Raise `Unpackable` if texts get more preparation than a prompt, lower case and a limit on their length."""
        has_prompts = any((self.general.get("prompts") or {}).values())
        pools_prompts = all(module.config.get("include_prompt", True) for module in self.modules)
        prepares = any(self.modules[0].config.get(key) for key in _TEXT_PREPARATION)
        if prepares or (has_prompts and not pools_prompts):
            raise Unpackable(f"{self.name} prepares its texts in a way of its own.")

    def check_plain_cross_encoder(self) -> None:
        """Raise `Unpackable` unless the stack is just a transformers classifier."""
        self._check_kinds(["Transformer"])
        self._check_settings(self.modules[0].config, _CROSS_ENCODER)
        self._check_settings(self.general, _GENERAL)
        if self.general.get("default_prompt_name"):
            raise self._unsupported("a default prompt")

    def _check_encoder_modules(self) -> None:
        kinds = [module.kind for module in self.modules]
        expected = ["Transformer", "Pooling", *(kind for kind in kinds if kind == "Dense")]
        if kinds[-1] == "Normalize":
            expected.append("Normalize")
        self._check_kinds(expected)
        known = {
            "Transformer": {**_ENCODER, **dict.fromkeys(_TEXT_PREPARATION, _ANY)},
            "Pooling": _POOLING,
            "Dense": _DENSE,
            "Normalize": _ON_VECTORS,
        }
        for module in self.modules:
            self._check_settings(module.config, known[module.kind])
        self._check_settings(self.general, _GENERAL)

    def _check_kinds(self, expected: list[str]) -> None:
        kinds = [module.kind for module in self.modules]
        if kinds != expected:
            raise self._unsupported(f"the modules {', '.join(kinds)}")
        if self.modules[0].path:
            raise self._unsupported(f"its transformer in the folder {self.modules[0].path}")

    def _check_settings(self, config: Json, known: Known) -> None:
        for key, value in config.items():
            is_unset = value is None or value == {}
            if not is_unset and value not in known.get(key, ()):
                raise self._unsupported(f"the setting {key}={value!r}")

    def _pooling_mode(self, config: Json) -> str:
        flagged = [mode for mode, flag in POOLING_FLAGS.items() if config.get(flag)]
        modes = config.get("pooling_mode") or flagged
        mode = modes if isinstance(modes, str) else "+".join(modes)
        if mode not in POOLING_FLAGS:
            raise self._unsupported(f"{mode or 'no'} pooling")
        return mode

    def _dense_settings(self, config: Json) -> Json:
        is_complete = all(key in config for key in _DENSE_KEYS)
        if not (is_complete and _TORCH_MODULE.fullmatch(config["activation_function"])):
            raise self._unsupported(f"the dense layer {config}")
        return {key: config[key] for key in _DENSE_KEYS}

    def _unsupported(self, what: str) -> Unpackable:
        return Unpackable(
            f"{self.name} has {what}. Training keeps a transformer, cls, mean or max pooling, plain dense layers and "
            "normalisation, in that order. Start from another model."
        )


def _read_module(files: ModelFiles, class_name: str, path: str) -> Module:
    is_stock = class_name.startswith("sentence_transformers.")
    kind = class_name.rpartition(".")[2] if is_stock else class_name
    folder = f"{path}/" if path else ""
    if kind == "Transformer":
        configs = (files.read_json(folder + name) for name in (TRANSFORMER_CONFIG, *OLD_TRANSFORMER_CONFIGS))
        settings: Json = next(filter(None, configs), {})
        if not settings:
            files.check_absent(folder + TRANSFORMER_CONFIG)
        return Module(kind, path, settings)
    if kind in _NEED_A_CONFIG:
        files.require(f"{folder}config.json")
    config = files.read_json(f"{folder}config.json") if path else None
    return Module(kind, path, config or {})
