"""The model card. It holds settings and scores, and never a text from the data or a path on this machine."""

import json
import os
from collections.abc import Mapping

import jinja2
import yaml

from hf_pairs.formats.saved import as_hub_id
from hf_pairs.models.base import PackedConfig
from hf_pairs.models.sentence_encoder import SentenceEncoderConfig
from hf_pairs.publishing.hub import MODEL_PLACEHOLDER

_KINDS = {"tsdae": "tsdae", "pair_classifier": "cross-encoder", "siamese": "siamese"}
_SCORES = ("before_", "baseline_", "beats_", "eval_", "test_")
_FILE_SETTINGS = ("_file", "_dir", "_path", "_checkpoint")


def model_card(
    config: PackedConfig, settings: Mapping[str, object], results: Mapping[str, object], hub_id: str | None = None
) -> str:
    """A model's README.md.

    Args:
        config: The model's config.
        settings: The recipe that trained it.
        results: The run's figures, of which the scores are shown.
        hub_id: The id under which it will be uploaded, if that is known.
    """
    is_encoder = isinstance(config, SentenceEncoderConfig)
    kind = _KINDS[config.model_type]
    base_model = as_hub_id(config.base_model)
    metadata = {
        "library_name": "sentence-transformers",
        "pipeline_tag": "sentence-similarity" if is_encoder else "text-classification",
        "tags": ["hf-pairs", "sentence-transformers", kind],
    }
    if base_model:
        metadata["base_model"] = base_model
    has_owner = "/" in (as_hub_id(hub_id) or "")
    return _template().render(
        metadata=yaml.safe_dump(metadata, sort_keys=False),
        model=json.dumps(hub_id) if has_owner else MODEL_PLACEHOLDER,
        kind=kind,
        config=config,
        results=results,
        base_model=base_model,
        needs=_needs(config),
        settings={name: value for name, value in settings.items() if not _names_a_file(name, value)},
        scores={name: value for name, value in results.items() if name.startswith(_SCORES)},
    )


def _needs(config: PackedConfig) -> list[str]:
    """What the model needs beyond sentence-transformers 3 with transformers 4, each as a sentence."""
    needs = []
    if isinstance(config, SentenceEncoderConfig):
        if (config.embedder or {}).get("truncate_dim"):
            needs.append("It needs sentence-transformers 6 or later: older releases don't shorten its vectors.")
    elif config.pooling != "native":
        needs.append(
            "It needs sentence-transformers 6 or later. Older releases, and `pipeline`, "
            "load it with a random head and give wrong scores."
        )
    if (config.encoder or {}).get("model_type") == "modernbert":
        needs.append("It needs transformers 4.48 or later.")
    return needs


def _names_a_file(name: str, value: object) -> bool:
    is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value))
    return is_path or name.endswith(_FILE_SETTINGS)


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"cell": _cell, "python": repr}
    return environment.get_template("card.md.jinja")


def _cell(value: object) -> str:
    """A value as code in a table, so that a label can't become markup."""
    text = f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False).strip('"')
    return "`" + text.replace("`", "'").replace("|", "\\|") + "`"
