"""What the objectives need beside a sentence's tokens, computed for one block of sentences at a time.

An objective names its targets. To add one, write a function here and list it in `TARGETS`. Only "lessons" is not
here, since the teacher gives those for the corpus as a whole.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow
import xxhash

from hf_pairs.batching.bags import bag_targets
from hf_pairs.inference.backends.packed import PackedEncoder
from hf_pairs.inference.progress import progress_bar
from hf_pairs.training.columns import list_column

Columns = dict[str, pyarrow.Array]


@dataclass(frozen=True)
class TargetSettings:
    """All that the targets depend on, beside the sentences.

    Attributes:
        names: The targets that the model's objectives need.
        token_weights: Each token's weight in a bag of words.
        neighbour_share: The share of a bag that comes from the sentence's neighbours.
        start: The starting model, if a target needs it.
        precision: What that model computes in.
        progress: Whether to show a bar while it does.
    """

    names: Collection[str]
    token_weights: np.ndarray
    neighbour_share: float
    start: PackedEncoder | None
    precision: str
    progress: bool

    @cached_property
    def key(self) -> object:
        """What the cache files the targets under."""
        weights = xxhash.xxh64_hexdigest(self.token_weights.tobytes())
        start = (self.start.fingerprint(), self.precision) if self.start else None
        return sorted(self.names), weights, self.neighbour_share, start


@dataclass(frozen=True)
class Block:
    """A table of tokenised `sentences`, and the `settings` for its targets."""

    sentences: pyarrow.Table
    settings: TargetSettings

    def column(self, name: str) -> list[np.ndarray]:
        """Return each sentence's array in the column `name`."""
        return list(self.sentences[name].to_numpy())

    @cached_property
    def start_vectors(self) -> np.ndarray | None:
        """The starting model's vector for each sentence, if a target needs that model."""
        if self.settings.start is None:
            return None
        with progress_bar(len(self.sentences), "anchors", self.settings.progress) as bar:
            return self.settings.start.embed_tokens(self.column("input_ids"), bar)

    def with_targets(self) -> pyarrow.Table:
        """Return the sentences with their targets' columns."""
        table = self.sentences
        for target in sorted(self.settings.names):
            for name, column in TARGETS[target].compute(self).items():
                table = table.append_column(name, column)
        return table


@dataclass(frozen=True)
class Target:
    """How to `compute` a target's columns, and whether that `needs_start`, the model that the run began with."""

    compute: Callable[[Block], Columns]
    needs_start: bool = False


def needs_start(names: Collection[str]) -> bool:
    """Return whether any of the targets with these `names` comes from the starting model."""
    return any(target.needs_start for name, target in TARGETS.items() if name in names)


def _bag(block: Block) -> Columns:
    bags = bag_targets(
        block.column("input_ids"),
        block.column("word_starts"),
        block.settings.token_weights,
        block.settings.neighbour_share,
        block.start_vectors,
    )
    return {
        "bag_ids": list_column(bags["bag_ids"], np.int32),
        "bag_weights": list_column(bags["bag_weights"], np.float32),
    }


def _anchor(block: Block) -> Columns:
    assert block.start_vectors is not None
    return {"anchor": list_column(list(block.start_vectors), np.float32)}


TARGETS = {
    "bag": Target(_bag),
    "anchor": Target(_anchor, needs_start=True),
}
