"""Find the texts that mean the same, as pairs and as the groups that those form."""

import logging
from argparse import Namespace

from hf_pairs import Classifier, Encoder
from hf_pairs.commands.inputs import model_options, open_table
from hf_pairs.data.texts import Texts
from hf_pairs.data.writing import write_rows
from hf_pairs.matching.duplicates import GROUP_COLUMNS, LABEL_COLUMNS, PAIR_COLUMNS, find_duplicates

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:

    texts = Texts.read(open_table(flags), flags.text_columns, flags.id_column)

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
