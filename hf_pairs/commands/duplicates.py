"""Find the rows of a file that mean the same."""

import logging
from argparse import Namespace

from hf_pairs.commands import matching
from hf_pairs.commands.inputs import open_table
from hf_pairs.data.texts import Texts
from hf_pairs.data.writing import write_rows
from hf_pairs.matching.duplicates import find_duplicates
from hf_pairs.matching.truth import read_truth

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:
    """Run the command."""
    table = open_table(flags)
    matching.check_no_answers_are_replaced(flags)
    texts = Texts.read(table, flags.text_columns, flags.id_column)
    truth = flags.truth and read_truth(flags.truth, texts)
    found = find_duplicates(matching.load_encoder(flags), texts, keep=flags.keep, **matching.shared_keywords(flags))
    matching.write_result(found, flags)
    if flags.groups:
        write_rows(found.groups(), flags.groups, found.group_columns)
    if flags.deduplicated:
        matching.write_own_rows(found.kept_rows(), flags.deduplicated, texts)
    logger.info("%s", found.summary())
    if truth:
        logger.info("Against %s: %s", flags.truth, found.score(truth))
