"""Finding the texts that mean the same: the encoder proposes, and a classifier or a cosine threshold decides."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.neighbours import neighbour_pairs
from hf_pairs.matching.rereading import Rereader

COSINE_THRESHOLD = 0.85
# A classifier has seen only pairs that look alike, and can say yes to anything else.
CANDIDATE_COSINE = 0.6

_PAIR_COLUMNS = ("id1", "id2", "sentence1", "sentence2")
PAIR_COLUMNS, LABEL_COLUMNS = (*_PAIR_COLUMNS, "score", "group"), (*_PAIR_COLUMNS, "similarity", "label")
GROUP_COLUMNS = ("id", "text", "group", "size", "keep")


@dataclass
class Duplicates:
    """Candidate pairs with their scores, of which those at or above `threshold` are duplicates."""

    texts: Texts
    candidates: np.ndarray  # [pairs, 2] row indices, of distinct texts
    scores: np.ndarray
    copies: np.ndarray  # [pairs, 2]: a text's first row, and a later row with the very same text
    threshold: float

    @cached_property
    def accepted(self) -> tuple[np.ndarray, np.ndarray]:
        passed = self.scores >= self.threshold
        copy_scores = np.full(len(self.copies), max(1.0, self.scores.max(initial=0)))
        return np.concatenate([self.copies, self.candidates[passed]]), np.append(copy_scores, self.scores[passed])

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """Each row's group, from 1: rows are in one group if a chain of duplicate pairs joins them."""
        rows, size = self.accepted[0], len(self.texts.texts)
        graph = sparse.coo_array((np.ones(len(rows)), rows.T), (size, size))
        return sparse.csgraph.connected_components(graph, directed=False)[1] + 1

    def pairs(self) -> Iterator[dict[str, Any]]:
        """The duplicate pairs, surest first."""
        rows, scores = self.accepted
        for at in np.argsort(-scores, kind="stable"):
            yield self._pair(rows[at]) | {"score": float(scores[at]), "group": int(self.group_numbers[rows[at, 0]])}

    def groups(self) -> Iterator[dict[str, Any]]:
        """Every input row with its group. The rows with `keep`, each the first of its group, hold no duplicates."""
        sizes, seen = np.bincount(self.group_numbers), set()
        for id, text, group in zip(self.texts.ids, self.texts.texts, self.group_numbers.tolist(), strict=True):
            yield {"id": id, "text": text, "group": group, "size": int(sizes[group]), "keep": group not in seen}
            seen.add(group)

    def to_label(self, count: int) -> list[dict[str, Any]]:
        """The candidates most worth a label: those nearest the threshold, on both sides of it, over many texts."""
        if count < 1:
            raise InputError(f"--to_label is {count}. Expected 1 or more.")
        order = np.argsort(np.abs(self.scores - self.threshold), kind="stable")
        above = self.scores[order] >= self.threshold
        turns = np.where(above, np.cumsum(above), np.cumsum(~above))  # the two sides take turns
        fresh: list[int] = []
        repeats: list[int] = []
        used: set[int] = set()
        for at in order[np.argsort(turns, kind="stable")][: 20 * count].tolist():
            if used.isdisjoint(self.candidates[at]):
                used.update(self.candidates[at])
                fresh.append(at)
            else:
                repeats.append(at)
        chosen = (fresh + repeats)[:count]
        return [
            self._pair(self.candidates[at]) | {"similarity": float(self.scores[at]), "label": None} for at in chosen
        ]

    def has_scored(self, pairs: np.ndarray) -> np.ndarray:
        as_one_number = np.array([len(self.texts.texts), 1])
        return np.isin(pairs @ as_one_number, self.candidates @ as_one_number)

    def with_scores(self, pairs: np.ndarray, scores: np.ndarray) -> "Duplicates":
        return replace(self, candidates=np.vstack([self.candidates, pairs]), scores=np.append(self.scores, scores))

    def _pair(self, rows: np.ndarray) -> dict[str, Any]:
        cells = [column[row] for column in (self.texts.ids, self.texts.texts) for row in rows]
        return dict(zip(_PAIR_COLUMNS, cells, strict=True))


def find_duplicates(
    encoder: Encoder,
    source: Any,
    classifier: Classifier | None = None,
    threshold: float | None = None,
    top_k: int = 5,
    min_cosine: float = CANDIDATE_COSINE,
) -> Duplicates:
    """Score each text against its `top_k` nearest neighbours. Identical texts are always duplicates.

    The threshold is the classifier's saved one, or a cosine of 0.85. A classifier sees the candidates whose cosine is
    at least `min_cosine`. Texts that are too long for the models must also pass on the parts where they differ.
    """
    if top_k < 1:
        raise InputError(f"--top_k is {top_k}. Expected 1 or more.")
    if not -1 <= min_cosine <= 1:
        raise InputError(f"--min_cosine is {min_cosine}. A cosine is from -1 to 1.")
    threshold = _threshold(threshold, classifier)
    texts = Texts.read(source)
    places = texts.places()
    distinct = np.array([own[0] for own in places.values()])
    copies = np.array([(own[0], row) for own in places.values() for row in own[1:]], np.int64).reshape(-1, 2)
    starts = cached_vectors(encoder, list(places))
    rereader = Rereader(texts.texts, encoder, classifier, threshold)

    def score(pairs: np.ndarray) -> np.ndarray:
        if classifier:
            return classifier.similarities([(texts.texts[a], texts.texts[b]) for a, b in pairs.tolist()])
        batches = np.array_split(np.searchsorted(distinct, pairs), len(pairs) // 1024 + 1)
        return np.concatenate([np.vecdot(*starts[batch.T]) for batch in batches]).clip(-1, 1)

    def link(found: Duplicates, rows: np.ndarray, vectors: np.ndarray) -> Duplicates:
        while len(rows) > 1:
            pairs, cosines = neighbour_pairs(vectors, top_k, encoder.progress)
            candidates = rows[pairs[~found.has_scored(rows[pairs]) & (cosines >= (min_cosine if classifier else -1))]]
            scores = rereader.confirm(candidates, score(candidates))
            found = found.with_scores(candidates, scores)
            if not np.any(scores >= threshold):
                break
            # In a group of more than `top_k`, every text's neighbours can be in that group, which hides the group
            # next to it. So one text of each such group is searched again, among the others.
            groups = found.group_numbers
            _, firsts = np.unique(groups[rows], return_index=True)
            crowded = np.sort(firsts[np.bincount(groups[distinct])[groups[rows[firsts]]] > top_k])
            vectors, rows = vectors[crowded], rows[crowded]
        return found

    found = link(Duplicates(texts, copies[:0], np.empty(0), copies, threshold), distinct, starts)
    # Long texts that only looked alike have filled each other's lists, so they are searched again by their own parts.
    rows = sorted(rereader.own_parts)
    return link(found, np.array(rows), encoder.encode([rereader.own_parts[row] for row in rows], normalize=True))


def _threshold(given: float | None, classifier: Classifier | None) -> float:
    if classifier:
        classifier.check_ranks()
    if classifier and not classifier.classes:
        if given is None or not math.isfinite(given):
            raise InputError("The classifier predicts scores and has no saved threshold. Give one with --threshold.")
        return given
    if given is None:
        return classifier.threshold if classifier else COSINE_THRESHOLD
    kind, least = ("probability", 0) if classifier else ("cosine", -1)
    if not least <= given <= 1:
        raise InputError(f"--threshold is {given}. A {kind} is from {least} to 1.")
    return given
