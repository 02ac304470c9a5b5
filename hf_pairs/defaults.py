"""The models that are used when none is named."""

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
