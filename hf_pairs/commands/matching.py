"""What `duplicates` and `link` share: their models, their labels files, and what they write."""

from argparse import Namespace
from collections.abc import Iterable
from typing import TypedDict

from hf_pairs.commands.inputs import model_options
from hf_pairs.data.texts import Texts
from hf_pairs.data.writing import needs_columns, write_rows
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.answers import check_holds_no_answers
from hf_pairs.matching.frames import own_columns
from hf_pairs.matching.matcher import Record
from hf_pairs.matching.result import Result


class SharedKeywords(TypedDict):
    """Keywords that `find_duplicates` describes."""

    classifier: Classifier | None
    threshold: float | None
    top_k: int | None
    min_cosine: float
    min_probability: float | None
    same: list[str] | None
    labels: list[str] | None


def check_no_answers_are_replaced(flags: Namespace) -> None:
    """Refuse any output that would replace a filled-in file of questions."""
    for flag in ("output", "groups", "deduplicated", "unmatched"):
        if path := getattr(flags, flag, None):
            check_holds_no_answers(path)


def load_encoder(flags: Namespace) -> Encoder:
    """The `--model`."""
    return Encoder(flags.model, fast=flags.fast, **model_options(flags))


def load_classifier(flags: Namespace) -> Classifier | None:
    """The `--classifier`, if there is one."""
    return Classifier(flags.classifier, **model_options(flags)) if flags.classifier else None


def shared_keywords(flags: Namespace) -> SharedKeywords:
    """What the flags say to both `find_duplicates` and `find_links`."""
    return SharedKeywords(
        classifier=load_classifier(flags),
        threshold=flags.threshold,
        top_k=flags.top_k,
        min_cosine=flags.min_cosine,
        min_probability=flags.min_probability,
        same=flags.same,
        labels=flags.labels,
    )


def write_result(result: Result, flags: Namespace) -> None:
    """Write the `--output`, which holds the pairs or the questions, and any `--report`."""
    if flags.to_label:
        result.write_questions(flags.output, flags.to_label, flags.seed)
    else:
        write_rows(result.pairs(), flags.output, result.pair_columns)
    if flags.report:
        result.write_report(flags.report, flags.seed)


def write_own_rows(rows: Iterable[Record], path: str, texts: Texts) -> None:
    """Write some of the user's rows back, with every column."""
    write_rows(rows, path, own_columns(texts) if needs_columns(path) else ())
