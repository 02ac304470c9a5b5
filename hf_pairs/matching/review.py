"""A result's pairs as the review page shows them, each with the reasons for its score."""

from collections.abc import Iterator

import numpy as np
import xxhash

from hf_pairs.data.ids import id_key
from hf_pairs.matching.edits import Contrast
from hf_pairs.matching.matcher import Matcher
from hf_pairs.matching.pairs import ScoredPairs
from hf_pairs.reports.review.page import ShownPair

_RARE = 0.6
_LARGE_QUANTITY_GAP = 0.1  # above the usual one


def shown_pairs(matcher: Matcher, pairs: ScoredPairs, is_found: np.ndarray) -> list[ShownPair]:
    """Pairs of items, each as its first rows.

    Args:
        matcher: What scored them.
        pairs: The pairs.
        is_found: Which of them the result takes to be the same.
    """
    shown = []
    records = matcher.records(matcher.as_rows(pairs))
    for record, score, found, reasons in zip(records, pairs.scores, is_found, _reasons(matcher, pairs), strict=True):
        ids = id_key(record["id1"]), id_key(record["id2"])
        shown.append(ShownPair(*ids, str(record["sentence1"]), str(record["sentence2"]), score, bool(found), reasons))
    return shown


def data_digest(matcher: Matcher) -> str:
    """A hash of the input's ids and texts."""
    digest = xxhash.xxh3_64()
    for table in matcher.tables:
        digest.update("\0".join(map(id_key, table.ids)).encode())
        digest.update("\0".join(table.texts).encode())
    return digest.hexdigest()


def _reasons(matcher: Matcher, pairs: ScoredPairs) -> Iterator[list[str]]:
    if not len(pairs):
        return
    contrasts = matcher.contrasts_of(pairs)
    if matcher.uses_head:
        features = matcher.evidence.features(pairs)
        each = ({name: values[place] for name, values in features.items()} for place in range(len(pairs)))
        measured = [list(_in_words(evidence)) for evidence in each]
    else:
        measured = [[f"cosine {cosine:.2f}"] for cosine in matcher.comparison.cosines(pairs)]
    for contrast, reasons in zip(contrasts, measured, strict=True):
        yield [Contrast(contrast).reason, *reasons] if contrast else reasons


def _in_words(evidence: dict[str, float]) -> Iterator[str]:
    yield f"meaning {evidence['meaning']:.2f}"
    yield f"spelling {evidence['spelling']:.2f}"
    if evidence["lead_low"] > 0:
        yield "each is the other's nearest"
    elif evidence["lead_high"] < 0:
        yield "each is nearer to another row"
    if evidence["rarest_shared_code"] > _RARE:
        yield "they share a rare number or code"
    if evidence["rarest_own_code_low"] > _RARE:
        yield "each has a rare number or code of its own"
    if evidence["quantity_gap"] > _LARGE_QUANTITY_GAP:
        yield "their amounts are far apart"
