"""Classify pairs: one output row for each input row, in order, with its other columns kept."""

from argparse import Namespace

from hf_pairs.commands.inputs import model_options, open_table
from hf_pairs.inference.classifier import Classifier


def run(flags: Namespace) -> None:
    """Run the command with its parsed `flags`."""
    table = open_table(flags)
    columns = table.text_columns(flags.text_columns, 2)
    classifier = Classifier(flags.model, threshold=flags.threshold, **model_options(flags))
    classifier.write(table, flags.output, columns)
