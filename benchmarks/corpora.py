"""Corpora whose duplicates are known, as the head is fitted on them. docs/benchmarks.md credits each."""

import csv
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy import sparse

from benchmarks.common import read_rows
from hf_pairs import read_table
from hf_pairs.data.sample import TICKETS

GROUPED = ("cora", "eclipse", "mrpc", "abt_buy", "amazon_google", "abt_only", "seamonkey")
LINKED = ("abt_buy", "amazon_google")
# Each one's files, the least label of a duplicate, and how many of its pairs are used.
PAIRED = {
    "stsb": (("stsb/validation.jsonl", "stsb/test.jsonl"), 4, None),
    "parade": (("parade/test.jsonl",), 1, None),
    "pit2015": (("pit2015/train.jsonl",), 1, None),
    "twitter_url": (("twitter_url/test.jsonl",), 1, 3000),
    "lcqmc": (("lcqmc/train.jsonl",), 1, None),
}
_ORIGINALS = 700
_GREETING = "[External] Dear support team,"
_LONG_GREETING = "Hello, I am writing to you about the following matter:"

Record = dict[str, str]


@dataclass(frozen=True)
class Corpus:
    """Records with their true groups.

    Attributes:
        family: Corpora of one family share records, so they are left out together.
        records: The text columns of each record.
        groups: Each one's true group.
        sides: For two tables, 0 for a record of the left one and 1 for one of the right.
    """

    family: str
    records: list[Record]
    groups: np.ndarray
    sides: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        """Some of the records."""
        sides = None if self.sides is None else self.sides[rows]
        return replace(self, records=[self.records[row] for row in rows], groups=self.groups[rows], sides=sides)


def all_corpora(data: Path) -> Iterator[Corpus]:
    """The real corpora, and three that are made of real texts with made-up slips."""
    yield from (grouped(data, name) for name in GROUPED)
    yield from (_linked(data, name) for name in LINKED)
    yield from (_paired(data, name) for name in PAIRED)
    titles = (data / "stackoverflow/sentences.txt").read_text(encoding="utf-8").splitlines()
    news = list({row["sentence1"]: None for row in read_rows(data / "mrpc/test.jsonl")})
    yield _with_sloppy_copies("titles", titles, seed=0)
    yield _with_sloppy_copies("titles", titles, seed=1, greeting=_GREETING)
    yield _with_sloppy_copies("mrpc", news, seed=2)


def small_files(count: int) -> Iterator[Corpus]:
    """Files of a few of the built-in tickets, each on another topic: alike in tone, and no duplicates but by a slip."""
    topics: dict[str, list[str]] = {}
    for row in read_table(TICKETS):
        topics.setdefault(row.text("label"), []).append(row.text("text"))
    generator = random.Random(0)
    for _ in range(count):
        texts = list(map(generator.choice, generator.sample(list(topics.values()), generator.randint(2, len(topics)))))
        groups = list(range(len(texts)))
        if generator.random() < 0.5:
            texts.append(_sloppy_copy(texts[0], generator))
            groups.append(0)
        greeting = generator.choice(["", "", "", _GREETING, _LONG_GREETING])
        corpus = Corpus("tickets", [{"text": f"{greeting} {text}".strip()} for text in texts], np.array(groups))
        yield replace(corpus, sides=np.arange(len(texts)) > len(texts) // 3) if generator.random() < 0.25 else corpus


def read_csv(path: Path) -> list[Record]:
    """The rows of a clean CSV file."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def family_of(name: str) -> str:
    """The corpora that share records with this one."""
    return "abt_buy" if name == "abt_only" else name


def grouped(data: Path, name: str) -> Corpus:
    records = read_csv(data / "duplicates" / name / "records.csv")
    truth = {row["id"]: row["group"] for row in read_csv(data / "duplicates" / name / "truth.csv")}
    groups = np.unique([truth[record.pop("id")] for record in records], return_inverse=True)[1]
    return Corpus(family_of(name), records, groups)


def _linked(data: Path, name: str) -> Corpus:
    left, right, matches = (read_csv(data / "linking" / name / f"{part}.csv") for part in ("left", "right", "matches"))
    left_rows = {record.pop("id"): row for row, record in enumerate(left)}
    right_rows = {record.pop("id"): row for row, record in enumerate(right, len(left))}
    pairs = [(left_rows[match["id1"]], right_rows[match["id2"]]) for match in matches]
    sides = np.repeat([0, 1], [len(left), len(right)])
    return Corpus(name, left + right, _components(len(sides), pairs), sides)


def _paired(data: Path, name: str) -> Corpus:
    """A pair that nobody judged counts as no match, which errs on the side of keeping rows."""
    files, least, count = PAIRED[name]
    rows = [row for file in files for row in read_rows(data / file)][:count]
    texts = [(row["sentence1"].strip(), row["sentence2"].strip()) for row in rows]
    numbers = {text: None for pair in texts for text in pair}
    places = {text: place for place, text in enumerate(numbers)}
    same = [(places[a], places[b]) for (a, b), row in zip(texts, rows, strict=True) if row["label"] >= least]
    records = [{"text": text} for text in places]
    return Corpus(name, records, _components(len(places), same))


def _components(count: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(pairs)), np.array(pairs).T), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _with_sloppy_copies(family: str, texts: list[str], seed: int, greeting: str = "") -> Corpus:
    """Three texts in ten get copies: most of them one or two, and a few up to forty."""
    generator = random.Random(seed)
    records, groups = [], []
    for group, text in enumerate(generator.sample(texts, _ORIGINALS)):
        copies = min(40, int(generator.paretovariate(0.9))) if generator.random() < 0.3 else 0
        for version in [text, *(_sloppy_copy(text, generator) for _ in range(copies))]:
            records.append({"text": f"{greeting} {version}".strip()})
            groups.append(group)
    return Corpus(family, records, np.array(groups))


def _sloppy_copy(text: str, generator: random.Random) -> str:
    words = text.split()
    for _ in range(generator.choice([1, 1, 2, 3]) * (1 + len(words) // 15)):
        words = generator.choice(_SLIPS)(words, generator.randrange(len(words)))
    return " ".join(words)


def _mistype(words: list[str], at: int) -> list[str]:
    word = words[at]
    middle = len(word) // 2
    mistyped = word[:middle] + word[middle + 1 :] if word.isalpha() and len(word) > 3 else word
    return [*words[:at], mistyped, *words[at + 1 :]]


def _abbreviate(words: list[str], at: int) -> list[str]:
    word = words[at]
    short = f"{word[:4]}." if word.isalpha() and len(word) > 6 else word
    return [*words[:at], short, *words[at + 1 :]]


def _omit(words: list[str], at: int) -> list[str]:
    return words[:at] + words[at + 1 :] if len(words) > 6 else words


def _cut_short(words: list[str], at: int) -> list[str]:
    return words[: max(at, 7, 2 * len(words) // 3)]


def _rotate(words: list[str], at: int) -> list[str]:
    return words[at:] + words[:at] if len(words) > 8 else words


def _add_courtesy(words: list[str], at: int) -> list[str]:
    return [["Hi,", *words], [*words, "Thanks"], ["Re:", *words], [*words, "Any", "ideas?"]][at % 4]


def _lower(words: list[str], at: int) -> list[str]:
    return [word.lower().strip(".,?!") or word for word in words]


_SLIPS: list[Callable[[list[str], int], list[str]]] = [
    *(_mistype, _mistype, _mistype, _omit, _omit),
    *(_abbreviate, _cut_short, _rotate, _add_courtesy, _lower),
]
