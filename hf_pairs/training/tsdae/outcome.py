"""How much of training's change to the weights is kept, and what the user is told of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

import numpy as np

from hf_pairs.metrics.scores import Scores

_LEAST_CHANGE = 0.01
_SLIGHT_LOSS = 0.02  # about two standard errors of a large check
_CAUTIOUS_BLEND = 0.5
_ENOUGH_TO_RULE_OUT_HARM = 100  # texts


class Effect(StrEnum):
    """What training did to the encoder, as far as the check can tell."""

    BETTER = "better"
    LEVEL = "not measurably better or worse"
    WORSE = "worse"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Outcome:
    """A `blend` of the weights, with the check's precisions `before` training and `after`. Both may be empty."""

    blend: float
    before: Sequence[float]
    after: Sequence[float]

    @property
    def effect(self) -> Effect:
        """A gain counts from one standard error, and a loss from two, since the teacher favours the start."""
        if not self.before:
            return Effect.UNKNOWN
        gains = np.subtract(self.after, self.before)
        error = gains.std() / np.sqrt(len(gains))
        if gains.mean() > max(error, _LEAST_CHANGE):
            return Effect.BETTER
        return Effect.WORSE if -gains.mean() > max(2 * error, _LEAST_CHANGE) else Effect.LEVEL

    @property
    def is_surely_harmless(self) -> bool:
        """Whether the check shows a gain, or is large and shows next to no loss."""
        is_large = len(self.before) >= _ENOUGH_TO_RULE_OUT_HARM
        return self.effect is Effect.BETTER or (is_large and fmean(self.before) - fmean(self.after) < _SLIGHT_LOSS)

    @property
    def scores(self) -> Scores:
        """The figures that go into the results."""
        if not self.before:
            return {"blend": self.blend}
        before, after = fmean(self.before), fmean(self.after)
        return {"blend": self.blend, "before_agreement": before, "eval_agreement": after}

    @property
    def verdict(self) -> str:
        """Whether training helped, in plain words."""
        if not self.blend:
            return "Training didn't help to find duplicates, so the starting weights are kept."
        kept = f" The model keeps {self.blend:.0%} of training's change." if self.blend < 1 else ""
        if self.effect is Effect.UNKNOWN:
            return f"Too few duplicates are known to tell whether training helped.{kept}"
        checked = f"in a check on {len(self.before)} texts"
        return f"Training made the encoder {self.effect} at finding duplicates, {checked}.{kept}"


def safest_outcome(most: float, try_blend: Callable[[float], Outcome]) -> Outcome:
    """Return the outcome of the last blend that `try_blend` is given, starting from the `most` that may be kept.

    More than half is kept only where that is surely harmless, and nothing that is clearly worse.
    """
    if most > _CAUTIOUS_BLEND and (outcome := try_blend(most)).is_surely_harmless:
        return outcome
    cautious = min(most, _CAUTIOUS_BLEND)
    for blend in (cautious, cautious / 2):
        if (outcome := try_blend(blend)).effect is not Effect.WORSE:
            return outcome
    return try_blend(0.0)
