"""Classify pairs: one output row for each input row, in order, with its other columns kept."""

from argparse import Namespace

from hf_pairs import Classifier
from hf_pairs.commands.inputs import model_options, open_table


def run(flags: Namespace) -> None:

    table = open_table(flags)
    columns = table.text_columns(flags.text_columns, 2)

    Classifier(flags.model, threshold=flags.threshold, **model_options(flags)).write(table, flags.output, columns)
