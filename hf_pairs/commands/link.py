"""Find which rows of one file match rows of another."""

import logging
from argparse import Namespace

from hf_pairs.commands import matching
from hf_pairs.commands.inputs import check_outputs, open_files
from hf_pairs.matching.links import find_links, read_both
from hf_pairs.matching.truth import read_true_pairs

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:
    """Run the command."""
    check_outputs(flags)
    matching.check_no_answers_are_replaced(flags)
    left, right = read_both(
        open_files(flags.left, flags, flags.text_columns),
        open_files(flags.right, flags, flags.right_columns or flags.text_columns),
        flags.text_columns,
        flags.right_columns,
        flags.id_column,
    )
    truth = flags.truth and read_true_pairs(flags.truth, [left, right])
    encoder = matching.load_encoder(flags)
    found = find_links(encoder, left, right, one_to_one=flags.one_to_one, **matching.shared_keywords(flags))
    matching.write_result(found, flags)
    if flags.unmatched:
        matching.write_own_rows(found.unmatched_rows(), flags.unmatched, left)
    logger.info("%s", found.summary())
    if truth:
        logger.info("Against %s: %s", flags.truth, found.score(truth))
