"""Score a model on labelled data, or several side by side."""

import logging
from argparse import Namespace

from hf_pairs.commands.inputs import model_options, open_table
from hf_pairs.data.writing import to_json, write_json
from hf_pairs.evaluation.tasks import load_model, read_task

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:

    table = open_table(flags)

    task = read_task(table, flags.text_columns, flags.label_column)
    scores = {name: task.score(load_model(name, **model_options(flags))) for name in flags.model}
    if len(scores) > 1:
        logger.info(_side_by_side(scores))
    result = scores if len(scores) > 1 else scores[flags.model[0]]
    if flags.output:
        write_json(flags.output, result)
    else:
        print(to_json(result))


def _side_by_side(scores: dict[str, dict[str, float]]) -> str:
    measures = dict.fromkeys(measure for found in scores.values() for measure in found)
    rows = [["", *scores], *([m, *(f"{s[m]:.4f}" if m in s else "" for s in scores.values())] for m in measures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
