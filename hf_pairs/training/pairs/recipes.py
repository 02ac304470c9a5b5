"""The recipes for pair models. docs/benchmarks.md and docs/pairs.md have the measurements behind them."""

from dataclasses import dataclass, replace

from transformers import SchedulerType

from hf_pairs.training.recipes import Recipe


@dataclass(frozen=True, kw_only=True)
class PairRecipe(Recipe):
    """A value for each of `PairOptions`' open flags."""

    average_decay: float
    freeze_layers: int | None = None


CROSS = PairRecipe(
    per_device_train_batch_size=32,
    learning_rate=2e-5,
    num_train_epochs=4,
    lr_scheduler_type=SchedulerType.LINEAR,
    warmup_steps=0.1,
    weight_decay=0.01,
    average_decay=0.99,
)
# A few hundred pairs hold few of the words, so the embeddings stay as they are.
SIAMESE = replace(
    CROSS, per_device_train_batch_size=16, learning_rate=5e-5, num_train_epochs=3, average_decay=0.0, freeze_layers=0
)


def choose_recipe(architecture: str | None, frozen_encoder: bool, keeps_best: bool) -> PairRecipe:
    """Return the recipe for a run.

    Args:
        architecture: "cross" or "siamese", or None while that is open.
        frozen_encoder: Whether the head trains alone.
        keeps_best: Whether the run ends on the checkpoint with the best score.
    """
    recipe = SIAMESE if architecture == "siamese" else CROSS
    if frozen_encoder:  # a head has few weights, all of them new
        recipe = replace(recipe, learning_rate=1e-3)
    if keeps_best:  # choosing a checkpoint by its score means keeping those very weights
        recipe = replace(recipe, average_decay=0.0)
    return recipe
