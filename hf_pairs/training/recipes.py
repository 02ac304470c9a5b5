"""Recipes: the values of the flags that a user leaves out. docs/benchmarks.md has the measurements behind them."""

from typing import Any

Recipe = dict[str, Any]

# `length` scales the length of training, which follows the corpus. `frozen_share` is the share of layers, from the
# lowest, that stays as it is, along with the embeddings.
_DEFAULT: Recipe = {
    "decoder": 1.0,
    "bag": 1.0,
    "neighbours": 0.6,
    "idf": False,
    "anchor": 0.0,
    "pooling": "mean",
    "noise_ratio": 0.6,
    "word_boundaries": "plain",
    "dropout": None,
    "frozen_share": None,
    "length": 1.0,
    "num_train_epochs": 1,
    "per_device_train_batch_size": 64,
    "learning_rate": 1e-4,
    "head_lr_scale": 1.0,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0.05,
    "weight_decay": 0.0,
}

TSDAE_RECIPES: dict[str, Recipe] = {
    "default": _DEFAULT,
    "fast": _DEFAULT | {"decoder": 0.0, "dropout": 0.0, "frozen_share": 0.5, "learning_rate": 2.5e-4},
    "paper": _DEFAULT
    | {
        "bag": 0.0,
        "neighbours": 0.0,
        "pooling": "cls",
        "word_boundaries": "treebank",
        "length": None,
        "per_device_train_batch_size": 8,
        "learning_rate": 3e-5,
        "lr_scheduler_type": "constant",
        "warmup_steps": 0,
    },
}

# Laid over `default` or `fast` when the starting model is a sentence-transformers model.
TUNED_EMBEDDER: Recipe = {
    "anchor": 1.0,
    "neighbours": 0.8,
    "idf": True,
    "noise_ratio": 0.5,
    "dropout": 0.0,
    "frozen_share": 0.0,
    "length": 0.6,
    "learning_rate": 1e-4,
    "head_lr_scale": 10.0,
}

PAIR_RECIPE: Recipe = {
    "per_device_train_batch_size": 32,
    "learning_rate": 2e-5,
    "num_train_epochs": 4,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0.1,
    "weight_decay": 0.01,
    "average_decay": 0.99,
}

# A head alone has few weights, all of them new.
FROZEN_ENCODER: Recipe = {"learning_rate": 1e-3}

_MOST_EPOCHS = 10


def epochs_for(sentences: int, length: float = 1.0) -> float:
    """Passes over a corpus: 5.8 for 3,000 sentences, 1.2 for 20,000, and 0.016 for 3 million."""
    seen = length * 17_500 * (sentences / 3000) ** 0.15
    return float(f"{min(_MOST_EPOCHS, seen / sentences):.2g}")
