"""Training on half of a corpus's true groups, and scoring on the other half. Writes results/unseen_groups.json."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import MINILM, parser, read_rows, record, write_rows
from benchmarks.corpora import Corpus, grouped
from benchmarks.quality import headline, train
from hf_pairs import Encoder, find_duplicates

CORPORA = ("abt_buy", "amazon_google", "cora", "eclipse")
_SPLIT_SEED = 1000


def halves(corpus: Corpus, scored: int) -> tuple[Corpus, Corpus]:
    """The half of the groups to train on, and the one to score. The recipe was settled by scoring half 1."""
    sides = np.random.default_rng(_SPLIT_SEED).permutation(corpus.groups.max() + 1)[corpus.groups] % 2
    return corpus.take(np.flatnonzero(sides != scored)), corpus.take(np.flatnonzero(sides == scored))


def labelled_texts(corpus: Corpus) -> list[dict[str, str]]:
    """Each record's columns as one text, with its group."""
    texts = (" ".join(filter(None, cells.values())) for cells in corpus.records)
    return [{"text": text, "label": f"group {group}"} for text, group in zip(texts, corpus.groups, strict=True)]


def duplicates_f1(model: str, corpus: Corpus) -> float:
    """What the user gets in the end: the F1 of `duplicates` with this model."""
    found = find_duplicates(model, corpus.records, text_columns=list(corpus.records[0]))
    truth = [{"id": row, "group": group} for row, group in enumerate(corpus.groups.tolist(), 1)]
    return round(100 * found.score(truth).f1, 1)


def scores(model: str, unseen: Corpus, data: Path) -> dict[str, float]:
    """Same-group MAP and the F1 of `duplicates` on the unseen half, and STS-B."""
    encoder = Encoder(model, precision="bf16")
    return {
        "map": headline(encoder, labelled_texts(unseen)),
        "f1": duplicates_f1(model, unseen),
        "stsb": headline(encoder, read_rows(data / "stsb/test.jsonl")),
    }


def measure(data: Path, name: str, scored: int, flags: list[str]) -> dict[str, object]:
    """Train all-MiniLM-L6-v2 on one half's texts, without their groups."""
    seen, unseen = halves(grouped(data, name), scored)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        texts = write_rows(folder / "texts.jsonl", ({"text": row["text"]} for row in labelled_texts(seen)))
        trained = str(folder / "model")
        run = train(MINILM, texts, trained, *flags)
        return run | {"before": scores(MINILM, unseen, data), "after": scores(trained, unseen, data)}


if __name__ == "__main__":
    options = parser(f"{__doc__} Any other flags go to the training command.")
    options.add_argument("--corpora", nargs="+", default=CORPORA)
    options.add_argument("--scored_half", type=int, choices=(0, 1), default=0)
    args, others = options.parse_known_args()
    for name in args.corpora:
        title = ", ".join(filter(None, [name, f"half {args.scored_half}", " ".join(others)]))
        record("unseen_groups", title, measure(args.data, name, args.scored_half, others))
