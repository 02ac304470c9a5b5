"""Recipes: the values of the flags that a user leaves out. docs/benchmarks.md has the measurements behind them."""

from typing import Any

Recipe = dict[str, Any]

_SHARED: Recipe = {
    "pooling": "mean",
    "word_boundaries": "plain",
    "anchor": 0.0,
    "head_lr_scale": 1.0,
    "per_device_train_batch_size": 64,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0.05,
    "weight_decay": 0.0,
}

# `frozen_share` is the share of layers, from the lowest, that stays as it is. With no `num_train_epochs`, the length
# of training follows the corpus.
TSDAE_RECIPES: dict[str, Recipe] = {
    "default": _SHARED | {"decoder": 1.0, "bag": 1.0, "neighbours": 0.8, "noise_ratio": 0.6, "learning_rate": 1e-4},
    "fast": _SHARED
    | {
        "decoder": 0.0,
        "bag": 1.0,
        "neighbours": 0.8,
        "noise_ratio": 0.7,
        "learning_rate": 2.5e-4,
        "dropout": 0.0,
        "frozen_share": 0.5,
    },
    "paper": _SHARED
    | {
        "decoder": 1.0,
        "bag": 0.0,
        "neighbours": 0.0,
        "noise_ratio": 0.6,
        "word_boundaries": "treebank",
        "pooling": "cls",
        "per_device_train_batch_size": 8,
        "learning_rate": 3e-5,
        "lr_scheduler_type": "constant",
        "warmup_steps": 0,
        "num_train_epochs": 1,
    },
}

# Laid over `default` or `fast` when the starting model is a sentence-transformers model.
TUNED_EMBEDDER: Recipe = {
    "anchor": 1.0,
    "noise_ratio": 0.5,
    "learning_rate": 1e-4,
    "head_lr_scale": 10.0,
    "frozen_share": 0.0,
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


def epochs_for(sentences: int) -> float:
    """Passes over a corpus: about 6 for 3,000 sentences, 2 for 20,000, and a tenth of one for 3 million."""
    seen = 18_000 * (sentences / 3000) ** 0.35
    return float(f"{min(_MOST_EPOCHS, seen / sentences):.2g}")
