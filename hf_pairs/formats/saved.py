"""What a saved model is, read from its small files in a folder or on the Hub.

A checkpoint is the whole model as `save_pretrained` writes it. An export is the encoder in its stock format, with
our config in `hf_pairs.json` and our other weights in `hf_pairs.safetensors`.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from safetensors import SafetensorError
from transformers.utils import cached_file
from transformers.utils import logging as hf_logging

from hf_pairs.errors import InputError

FORMAT_VERSION = 1
EXPORT_CONFIG, EXPORT_WEIGHTS = "hf_pairs.json", "hf_pairs.safetensors"
_HUB_OPTIONS = ("token", "revision", "cache_dir", "local_files_only", "subfolder")


def hub_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _HUB_OPTIONS if name in options}


def pinned(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options with a Hub model's present commit, so that its files are of one version and need no request each."""
    asked = {key: value for key, value in hub_options(options).items() if key != "subfolder"}
    if os.path.exists(name):
        return options
    try:
        return options | {"revision": HfApi().resolve_revision(name, **asked)}
    except Exception:  # loading reports it, with a better message
        return options


@contextmanager
def loading(name: Any) -> Iterator[None]:
    """Turn a failure to load into one message, and keep back the report on heads that we know to be new."""
    level = hf_logging.get_verbosity()
    hf_logging.set_verbosity_error()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        hint = " Pass --trust_remote_code if you trust its code." if "trust_remote_code" in str(error) else ""
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Can't load the model {name}: expected a folder or a Hub id. {reason}{hint}") from error
    finally:
        hf_logging.set_verbosity(level)


def read_model_json(name: Any, file: str, **options: Any) -> Any:
    """A JSON file of a model in a folder or on the Hub, or None if it has no such file."""
    if os.path.isdir(name):
        path = Path(name, options.get("subfolder", ""), file)
    else:
        with loading(name):
            found = cached_file(name, file, _raise_exceptions_for_missing_entries=False, **hub_options(options))
        path = Path(found or os.devnull)
    with loading(name):
        return json.loads(path.read_bytes()) if path.is_file() else None


def saved_config(name: Any, **options: Any) -> dict[str, Any] | None:
    """Our own config, if `name` is one of our exports or checkpoints. Only a checkpoint's has an `encoder`."""
    config = read_model_json(name, "config.json", **options) or {}
    if "format_version" not in config:
        config = read_model_json(name, EXPORT_CONFIG, **options)
    if config and config["format_version"] > FORMAT_VERSION:
        version = config["format_version"]
        raise InputError(
            f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade."
        )
    return config


def is_classifier(name: Any, heads: tuple[str, ...] = ("ForSequenceClassification",), **options: Any) -> bool:
    """Whether a saved model, ours or anyone's, scores pairs. A bare `transformers` one does if it has such a head."""
    if saved := saved_config(name, **options):
        return saved["model_type"] == "pair_classifier"
    if read_model_json(name, "modules.json", **options):
        general = read_model_json(name, "config_sentence_transformers.json", **options) or {}
        return general.get("model_type") == "CrossEncoder"
    if (config := read_model_json(name, "config.json", **options)) is None:
        raise InputError(
            f"Can't load the model {name}: expected a finished model's folder or Hub id, with a config.json."
        )
    return any(kind.endswith(heads) for kind in config.get("architectures") or ())


def public_name(name: Any, **options: Any) -> str | None:
    """The Hub id that a model comes from. A folder's path is private, and is recorded nowhere."""
    if name and not os.path.exists(name):
        return str(name)
    return ((name and saved_config(name, **options)) or {}).get("base_model")
