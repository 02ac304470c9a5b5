"""Keeping this machine's paths out of a model's settings."""

from hf_pairs.formats.files import Json
from hf_pairs.formats.saved import as_hub_id


def without_paths(config: Json) -> Json:
    """A config without the settings in which the libraries note where they loaded a model from."""
    return {
        key: without_paths(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _is_path(key, value)
    }


def _is_path(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    if key == "base_model":
        return as_hub_id(value) is None
    return key.endswith(("name_or_path", "_file", "cache_dir"))
