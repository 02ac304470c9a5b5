"""Find the texts that mean the same, as pairs and as the groups that those form."""

import logging
from collections.abc import Sequence

from hf_pairs.commands.parsing import Parser, count

logger = logging.getLogger(__name__)


def run(parser: Parser, argv: Sequence[str]) -> None:
    parser.add_model()
    parser.add_table("--input", "the texts")
    parser.add_argument("--id_column", help="the column of ids (default: `id`, or else row numbers)")
    parser.add_argument("--classifier", help="a pair classifier that decides on the encoder's candidates")
    parser.add_argument("--threshold", type=float, help="default: the classifier's saved one, or a cosine of 0.85")
    parser.add_argument("--top_k", type=count, default=5, help="neighbours proposed for each text (default: 5)")
    parser.add_argument("--min_cosine", type=float, default=0.6, help="of a pair that a classifier sees (default: 0.6)")
    parser.add_argument("--to_label", type=count, metavar="N", help="write the N candidates most worth a label instead")
    parser.add_argument("--groups", help="a file for every input row with its group, and whether to keep it")
    parser.add_output()
    flags = parser.parse(argv)

    from hf_pairs.commands.inputs import model_options, open_table
    from hf_pairs.data.texts import Texts
    from hf_pairs.data.writing import write_rows

    texts = Texts.read(open_table(flags), flags.text_columns, flags.id_column)

    from hf_pairs import Classifier, Encoder
    from hf_pairs.inference.duplicates import GROUP_COLUMNS, LABEL_COLUMNS, PAIR_COLUMNS, find_duplicates

    options = model_options(flags)
    classifier = Classifier(flags.classifier, **options) if flags.classifier else None
    found = find_duplicates(
        Encoder(flags.model, **options), texts, classifier, flags.threshold, flags.top_k, flags.min_cosine
    )
    if flags.to_label is None:
        write_rows(found.pairs(), flags.output, PAIR_COLUMNS)
    else:
        write_rows(found.to_label(flags.to_label), flags.output, LABEL_COLUMNS)
    if flags.groups:
        write_rows(found.groups(), flags.groups, GROUP_COLUMNS)
    counts = (len(found.accepted[0]), found.threshold, len(texts.texts), found.group_numbers.max())
    logger.info("%d duplicate pair(s) at a threshold of %.3g; the %d texts form %d groups", *counts)
