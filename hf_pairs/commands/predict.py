"""Classify pairs: one output row for each input row, in order, with its other columns kept."""

from collections.abc import Sequence

from hf_pairs.commands.parsing import Parser


def run(parser: Parser, argv: Sequence[str]) -> None:
    parser.add_model()
    parser.add_table("--input", "the pairs")
    parser.add_output()
    parser.add_argument("--threshold", type=float, help="in place of the one saved with the model")
    flags = parser.parse(argv)

    from hf_pairs.commands.inputs import model_options, open_table

    table = open_table(flags)
    columns = table.text_columns(flags.text_columns, 2)

    from hf_pairs import Classifier

    Classifier(flags.model, threshold=flags.threshold, **model_options(flags)).write(table, flags.output, columns)
