"""A second look at pairs of long texts. A model reads only their start, where a shared banner can be all it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hf_pairs.batching.words import differing_parts
from hf_pairs.inference.batches import chunks
from hf_pairs.inference.classifier import Classifier, Pair
from hf_pairs.inference.encoder import Encoder

_ADDITION = 0.25  # the share by which a text can grow and still be the same text


@dataclass
class Rereader:
    texts: Sequence[str]
    encoder: Encoder
    classifier: Classifier | None
    threshold: float
    own_parts: dict[int, str] = field(default_factory=dict)  # by row: the most that set a text apart from a look-alike

    def confirm(self, pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The scores. That of an accepted pair with a long text is at most the score of the parts where they differ."""
        accepted, scores, slight = np.flatnonzero(scores >= self.threshold), scores.copy(), []
        models: list[Encoder | Classifier] = [self.encoder, self.classifier] if self.classifier else [self.encoder]
        long = [row for row in np.unique(pairs[accepted]) if any(model.may_cut(self.texts[row]) for model in models)]

        def lower(readings: dict[int, Pair]) -> None:
            scores[list(readings)] = np.minimum(scores[list(readings)], self._score([*readings.values()]))

        for batch in chunks(accepted[np.isin(pairs[accepted], long).any(1)]):
            differing, readings = {}, {}
            for at, (a, b) in zip(batch, pairs[batch], strict=True):
                ours, theirs = differing[at] = differing_parts(self.texts[a], self.texts[b])
                if (ours and theirs) or len(ours + theirs) > _ADDITION * min(len(self.texts[a]), len(self.texts[b])):
                    readings[at] = ours or self.texts[a], theirs or self.texts[b]
                else:
                    slight.append(at)
            lower(readings)
            for at in readings:
                for row, part in zip(pairs[at], differing[at], strict=True):
                    if scores[at] < self.threshold and len(part) > len(self.own_parts.get(row, "")):
                        self.own_parts[row] = part
        # A text with a line added is still that text, unless other pairs have shown that it is only a banner.
        for batch in chunks(at for at in slight if not self.own_parts.keys().isdisjoint(pairs[at])):
            lower({at: (self._own(pairs[at, 0]), self._own(pairs[at, 1])) for at in batch})
        return scores

    def _own(self, row: int) -> str:
        return self.own_parts.get(row, self.texts[row])

    def _score(self, pairs: list[Pair]) -> np.ndarray:
        if self.classifier:
            return self.classifier.similarities(pairs)
        first, second = (self.encoder.encode([pair[side] for pair in pairs], normalize=True) for side in (0, 1))
        return np.vecdot(first, second)
