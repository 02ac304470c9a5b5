"""A user's answers about rows of the training file, as answers about the corpus's texts."""

from typing import NamedTuple

import numpy as np

from hf_pairs.data.table import Table
from hf_pairs.data.texts import Texts
from hf_pairs.matching.answers import Answer, read_answers
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.tsdae.corpus import text_keys


class TextAnswer(NamedTuple):
    """Whether the texts with the keys `first` and `second` are the same."""

    first: int
    second: int
    is_same: bool


def read_text_answers(args: TsdaeArguments, table: Table, known: np.ndarray) -> list[TextAnswer]:
    """Return the yes and no answers that `args` name about rows of `table`, where both texts' keys are `known`."""
    texts = Texts.read(table, args.text_columns, args.id_column)
    answers = read_answers(args.labels, [texts])
    first, second = (text_keys([texts.texts[row] for row in rows]) for rows in (answers.left, answers.right))
    counts = (answers.values != Answer.UNSURE) & (first != second) & np.isin(first, known) & np.isin(second, known)
    are_same = answers.values == Answer.YES
    return sorted(map(TextAnswer, first[counts].tolist(), second[counts].tolist(), are_same[counts].tolist()))
