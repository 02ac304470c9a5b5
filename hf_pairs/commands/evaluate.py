"""Score a model on labelled data, or several side by side."""

import logging
from argparse import Namespace
from collections.abc import Mapping

from hf_pairs.commands.inputs import model_options, open_table, read_options
from hf_pairs.data.pairs import IdTables
from hf_pairs.data.writing import to_json, write_json
from hf_pairs.evaluation.similarity import load_model
from hf_pairs.evaluation.tasks import read_task
from hf_pairs.metrics.scores import Scores

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:
    """Read the data once, and score each model on it."""
    table = open_table(flags)
    left, right = IdTables.read(flags, read_options(flags))
    task = read_task(
        table, flags.text_columns, flags.label_column, positive_label=flags.positive_label, left=left, right=right
    )
    options = model_options(flags)
    scores = {name: task.score(load_model(name, task.is_about_pairs, **options)) for name in flags.model}
    if len(scores) > 1:
        logger.info("%s", _side_by_side(scores))
    result = scores if len(scores) > 1 else scores[flags.model[0]]
    if flags.output:
        write_json(flags.output, result)
    else:
        print(to_json(result))


def _side_by_side(scores: Mapping[str, Scores]) -> str:
    """A table with a row for each measure and a column for each model."""
    measures = dict.fromkeys(measure for found in scores.values() for measure in found)
    rows = [["", *scores]]
    for measure in measures:
        cells = [f"{found[measure]:.4f}" if measure in found else "" for found in scores.values()]
        rows.append([measure, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
