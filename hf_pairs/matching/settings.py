"""What a user can say about how pairs are found and decided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hf_pairs.errors import InputError, setting
from hf_pairs.inference.classifier import Classifier

# A classifier has seen only pairs that look alike, and can say yes to anything else.
CANDIDATE_COSINE = 0.6
MOST_NEIGHBOURS = 1000


@dataclass(frozen=True)
class Settings:
    """The keywords that `find_duplicates` and `find_links` share, which describe each of them."""

    classifier: Classifier | None = None
    threshold: float | None = None
    min_probability: float | None = None
    top_k: int | None = None
    min_cosine: float = CANDIDATE_COSINE
    same: Sequence[str] = ()
    one_to_one: bool = False

    def __post_init__(self) -> None:
        if self.top_k is not None and not 1 <= self.top_k <= MOST_NEIGHBOURS:
            raise InputError(f"{setting('top_k')} is {self.top_k}. Expected 1 to {MOST_NEIGHBOURS}.")
        if not -1 <= self.min_cosine <= 1:
            raise InputError(f"{setting('min_cosine')} is {self.min_cosine}. A cosine is from -1 to 1.")
        if self.classifier:
            self.classifier.check_ranks()
        if self.threshold is None:
            self._check_probability()
        else:
            self._check_threshold(self.threshold)

    def _check_probability(self) -> None:
        if self.min_probability is not None and not 0 < self.min_probability <= 1:
            found = f"{setting('min_probability')} is {self.min_probability}"
            raise InputError(f"{found}. Expected a number above 0, and 1 at most.")
        if self.classifier and not self.classifier.classes:
            raise InputError(f"The classifier predicts scores and has no saved threshold. Give {setting('threshold')}.")

    def _check_threshold(self, threshold: float) -> None:
        if self.min_probability is not None:
            raise InputError(f"Both {setting('threshold')} and {setting('min_probability')} are given. Keep one.")
        found = f"{setting('threshold')} is {threshold}"
        if not math.isfinite(threshold):
            raise InputError(f"{found}. Expected a number.")
        if not self.classifier and not -1 <= threshold <= 1:
            raise InputError(f"{found}. A cosine is from -1 to 1.")
        if self.classifier and self.classifier.classes and not 0 <= threshold <= 1:
            raise InputError(f"{found}. A probability is from 0 to 1.")
