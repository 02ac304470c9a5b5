"""The model card. It holds settings and scores, and never a text from the data."""

import json
from typing import Any

import jinja2
import yaml

MODEL_PLACEHOLDER = '"path/to/this/model"'


def model_card(config: Any, settings: dict[str, Any], results: dict[str, Any], hub_id: str | None = None) -> str:
    is_encoder = config.model_type == "tsdae"
    metadata = {
        "library_name": "sentence-transformers",
        "pipeline_tag": "sentence-similarity" if is_encoder else "text-classification",
        "tags": ["hf-pairs", "sentence-transformers", "tsdae" if is_encoder else "cross-encoder"],
        **({"base_model": config.base_model} if config.base_model else {}),
    }
    scores = {name: value for name, value in results.items() if name.startswith(("before_", "eval_", "test_"))}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"cell": _cell, "python": repr}
    return environment.get_template("card.md.jinja").render(
        metadata=yaml.safe_dump(metadata, sort_keys=False),
        model=json.dumps(hub_id) if hub_id and "/" in hub_id else MODEL_PLACEHOLDER,
        is_encoder=is_encoder,
        config=config,
        settings=settings,
        scores=scores,
    )


def _cell(value: Any) -> str:
    """A value as code in a table, so that a label can't become markup."""
    text = f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False).strip('"')
    return "`" + text.replace("`", "'").replace("|", "\\|") + "`"
