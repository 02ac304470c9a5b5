"""Writing the stock layouts, in spellings that old and new releases of the libraries both read."""

import copy
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from hf_pairs.data.writing import write_json
from hf_pairs.formats.files import Json
from hf_pairs.formats.modules import GENERAL_CONFIG, MODULE_LIST, POOLING_FLAGS, TRANSFORMER_CONFIG
from hf_pairs.formats.privacy import without_paths

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class NewModule:
    """A sentence-transformers module to write.

    Attributes:
        kind: The name of its class.
        config: Its settings.
        weights: Its weights, by name.
    """

    kind: str
    config: Json = field(default_factory=dict)
    weights: Weights = field(default_factory=dict)


def pooling_module(dim: int, mode: str, include_prompt: bool = True) -> NewModule:
    """A module that pools token vectors of size `dim` by `mode`, with or without the prompt's tokens."""
    config: Json = {"word_embedding_dimension": dim}
    config |= {flag: name == mode for name, flag in POOLING_FLAGS.items()}
    if not include_prompt:  # releases before 2.4 refuse the key
        config["include_prompt"] = False
    return NewModule("Pooling", config)


def write_modules(folder: Path, modules: Sequence[NewModule], transformer: Json, general: Json) -> None:
    """Make the transformer in a folder a sentence-transformers model.

    Args:
        folder: Where the transformer is saved.
        modules: What follows it.
        transformer: The settings of its own module.
        general: The settings of the model as a whole.
    """
    entries = [_entry(0, "Transformer", "")]
    for index, module in enumerate(modules, 1):
        path = folder / f"{index}_{module.kind}"
        entries.append(_entry(index, module.kind, path.name))
        path.mkdir()
        if module.config:
            write_json(path / "config.json", module.config)
        if module.weights:
            save_file(module.weights, path / "model.safetensors")
    write_json(folder / MODULE_LIST, entries)
    write_json(folder / TRANSFORMER_CONFIG, transformer)
    if general:
        write_json(folder / GENERAL_CONFIG, general)


def write_tokenizer(folder: Path, tokenizer: PreTrainedTokenizerBase, max_seq_length: int, segments: bool) -> None:
    """Save a tokenizer so that transformers 4 and 5 both load it.

    Args:
        folder: Where to save it.
        tokenizer: The tokenizer, which is not changed.
        max_seq_length: The most tokens that the model reads.
        segments: Whether the model takes segment ids. Some tokenizers leave them out unless told.
    """
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.model_max_length = max_seq_length
    tokenizer.backend_tokenizer.no_truncation()
    inputs = ["input_ids", "token_type_ids", "attention_mask"] if segments else ["input_ids", "attention_mask"]
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = inputs
    tokenizer.save_pretrained(folder)

    path = folder / "tokenizer_config.json"
    config = without_paths(json.loads(path.read_bytes()))
    if config["tokenizer_class"] == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):  # transformers 4 takes a dict under that name
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    write_json(path, config)


def write_config(folder: Path, additions: Json) -> None:
    """Give the config.json in `folder` these `additions`, and what transformers 4 needs to build the same model."""
    path = folder / "config.json"
    config = without_paths(json.loads(path.read_bytes())) | additions
    if config["model_type"] == "modernbert":
        config |= _old_modernbert_settings(config)
    write_json(path, config)


def give_weights_the_usual_mode(folder: Path) -> None:
    """Let the weights in `folder` follow the umask, like its config.json. safetensors makes them private."""
    for weights in (*folder.glob("*.safetensors"), *folder.glob("[0-9]*_*/*.safetensors")):
        shutil.copymode(folder / "config.json", weights)


def _entry(index: int, kind: str, path: str) -> Json:
    return {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}


def _old_modernbert_settings(config: Json) -> Json:
    """transformers 4 has other names for these, and would silently use its defaults."""
    rope, layers = config["rope_parameters"], config["layer_types"]
    full = [depth for depth, kind in enumerate(layers) if kind == "full_attention"]
    return {
        "global_rope_theta": rope["full_attention"]["rope_theta"],
        "local_rope_theta": rope["sliding_attention"]["rope_theta"],
        "global_attn_every_n_layers": full[1] if len(full) > 1 else len(layers),
    }
