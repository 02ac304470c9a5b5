"""Find which texts mean the same: TSDAE sentence encoders and sentence-pair classifiers for `Trainer`."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, since torch and transformers take seconds that `hf-pairs --help` should not.
_HOMES = {
    "data.collators": ("DataCollatorForDenoising", "DataCollatorForPairs"),
    "data.reading": ("read_table",),
    "data.texts": ("Texts",),
    "errors": ("InputError",),
    "inference.classifier": ("Classifier",),
    "inference.duplicates": ("find_duplicates",),
    "inference.encoder": ("Encoder",),
    "inference.evaluation": ("evaluate",),
    "inference.search": ("search",),
    "models.pair_classifier": ("PairClassifier", "PairClassifierConfig"),
    "models.tsdae": ("TsdaeConfig", "TsdaeModel"),
    "publishing.hub": ("push",),
    "training.arguments": ("PairArguments", "TsdaeArguments"),
    "training.pairs": ("PairTrainer",),
    "training.tsdae": ("TsdaeTrainer",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
