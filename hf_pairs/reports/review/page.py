"""One HTML file that needs no network and no server."""

import base64
import csv
import hashlib
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import numpy as np

from hf_pairs.data.cells import guard_formula
from hf_pairs.reports.review.marking import mark_differences

_BARS = 40
_CHARACTERS_SAVED = 500


@dataclass(frozen=True)
class ShownPair:
    """Two rows, with their score and what speaks for or against them."""

    id1: str
    id2: str
    text1: str
    text2: str
    score: float
    is_found: bool
    reasons: list[str]


@dataclass(frozen=True)
class ShownRow:
    """A row of a group, with the id of the row that it goes for, if it goes."""

    id: str
    text: str
    duplicate_of: str | None


@dataclass(frozen=True)
class ShownGroup:
    """A group's number and size, and its first rows."""

    number: int
    size: int
    rows: list[ShownRow]


@dataclass(frozen=True)
class Review:
    """All that the page shows. It holds samples, so that the page is as quick for a million rows as for a hundred.

    Attributes:
        title: The page's heading.
        summary: Its first lines.
        data_digest: Tells this input from another, so that the browser keeps their answers apart.
        score_name: What a score is, such as "probability".
        scores: Those of all the pairs that were scored.
        threshold: The cut.
        questions: The pairs to answer.
        weakest: The matches with the lowest scores.
        surest: Some with the highest.
        groups: The largest groups.
    """

    title: str
    summary: list[str]
    data_digest: str
    score_name: str
    scores: np.ndarray
    threshold: float
    questions: list[ShownPair]
    weakest: list[ShownPair]
    surest: list[ShownPair]
    groups: list[ShownGroup]


@dataclass(frozen=True)
class Histogram:
    """Bars of equal width between two scores, and where the cut is between them, from 0 to 1."""

    low: float
    high: float
    cut: float
    counts: list[int]

    @classmethod
    def of(cls, scores: np.ndarray, threshold: float) -> "Histogram":
        """Over 0 to 1, or more if the scores need it."""
        scores = scores[np.isfinite(scores)]
        low = min(float(scores.min(initial=0)), threshold)
        high = max(float(scores.max(initial=1)), threshold)
        counts, _ = np.histogram(scores, _BARS, (low, high))
        return cls(low, high, (threshold - low) / (high - low), counts.tolist())

    def height(self, count: int) -> float:
        """From 0 to 1, on a log scale: nearly all pairs are in the first bar."""
        return math.log1p(count) / math.log1p(max(1, *self.counts))


def render_review(review: Review) -> str:
    """The page's HTML. Users' texts are escaped, and the page's policy lets no script but its own run."""
    assets = files(__package__)
    script = assets.joinpath("review.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(assets.joinpath("review.html.jinja").read_text(encoding="utf-8"))
    return template.render(
        review=review,
        histogram=Histogram.of(review.scores, review.threshold),
        mark_differences=mark_differences,
        labels_line=labels_line,
        style=assets.joinpath("review.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def labels_line(pair: ShownPair) -> str:
    """A pair's cells in a labels file, for the page to put the answer after."""
    texts = [" ".join(text[:_CHARACTERS_SAVED].split()) for text in (pair.text1, pair.text2)]
    return _csv_line([pair.id1, pair.id2, *texts])


def _csv_line(cells: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(map(guard_formula, cells))
    return line.getvalue()
