"""The recipes for a sentence encoder. docs/benchmarks.md has the measurements behind them."""

from dataclasses import dataclass, replace
from enum import StrEnum

from transformers import SchedulerType

from hf_pairs.training.recipes import Recipe

_MOST_EPOCHS = 10


class Focus(StrEnum):
    """What an encoder is trained for: to tell the same thing from a similar one, or to group texts that are alike."""

    DUPLICATES = "duplicates"
    TOPICS = "topics"


@dataclass(frozen=True, kw_only=True)
class TsdaeRecipe(Recipe):
    """A value for each of `TsdaeOptions`' open flags, and two values that are no flags.

    Attributes:
        frozen_share: The share of layers, from the lowest, that stays as it is, along with the embeddings.
        length: Scales the length of training, which follows the corpus. With None, `num_train_epochs` sets it.
    """

    recipe: str
    decoder: float
    bag: float
    neighbours: float
    idf: bool
    anchor: float
    pairs: float
    blend: float
    pooling: str
    noise_ratio: float
    word_boundaries: str
    dropout: float | None
    head_lr_scale: float
    frozen_share: float | None
    length: float | None


DEFAULT = TsdaeRecipe(
    recipe="default",
    decoder=1.0,
    bag=1.0,
    neighbours=0.6,
    idf=False,
    anchor=0.0,
    pairs=0.0,
    blend=1.0,
    pooling="mean",
    noise_ratio=0.6,
    word_boundaries="plain",
    dropout=None,
    frozen_share=None,
    length=1.0,
    num_train_epochs=1,
    per_device_train_batch_size=64,
    learning_rate=1e-4,
    head_lr_scale=1.0,
    lr_scheduler_type=SchedulerType.LINEAR,
    warmup_steps=0.05,
    weight_decay=0.0,
)
FAST = replace(
    DEFAULT,
    recipe="fast",
    decoder=0.0,
    blend=0.8,
    dropout=0.0,
    frozen_share=0.5,
    learning_rate=2.5e-4,
)
PAPER = replace(
    DEFAULT,
    recipe="paper",
    bag=0.0,
    neighbours=0.0,
    pooling="cls",
    word_boundaries="treebank",
    length=None,
    per_device_train_batch_size=8,
    learning_rate=3e-5,
    lr_scheduler_type=SchedulerType.CONSTANT,
    warmup_steps=0,
)
RECIPES = {recipe.recipe: recipe for recipe in (DEFAULT, FAST, PAPER)}


def choose_recipe(name: str | None, tuned_embedder: bool, focus: Focus = Focus.TOPICS) -> TsdaeRecipe:
    """Return the recipe for a run.

    Args:
        name: One of `RECIPES`, or None for the usual one.
        tuned_embedder: Whether the starting model is a sentence-transformers model.
        focus: What the encoder is for.
    """
    usual = FAST if tuned_embedder else DEFAULT
    recipe = RECIPES[name] if name else usual
    if recipe is PAPER:
        return recipe
    if not tuned_embedder:
        return replace(recipe, neighbours=0.0) if focus is Focus.DUPLICATES else recipe
    if focus is Focus.DUPLICATES:
        return replace(
            recipe,
            bag=0.0,
            neighbours=0.0,
            pairs=1.0,
            blend=0.5,
            noise_ratio=0.0,
            dropout=0.0,
            frozen_share=0.0,
            length=0.09,
            per_device_train_batch_size=16,
            learning_rate=1e-4,
        )
    return replace(
        recipe,
        anchor=1.0,
        blend=1.0,
        neighbours=0.8,
        idf=True,
        noise_ratio=0.5,
        dropout=0.0,
        frozen_share=0.0,
        length=0.6,
        learning_rate=1e-4,
        head_lr_scale=10.0,
    )


def epochs_for(sentences: int, length: float = 1.0) -> float:
    """Return the passes over this many `sentences`: 5.8 for 3,000, 1.2 for 20,000, and 0.016 for 3 million.

    `length` scales them.
    """
    examples = length * 17_500 * (sentences / 3000) ** 0.15
    epochs = min(_MOST_EPOCHS, examples / sentences)
    return float(f"{epochs:.2g}")
