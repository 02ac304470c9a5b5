"""The built-in sample: support tickets for a made-up shop. They are model-written, and their topics model-labelled."""

import logging
import random
from collections import defaultdict
from pathlib import Path

from hf_pairs.data.reading import read_table
from hf_pairs.data.table import Table

logger = logging.getLogger(__name__)

TICKETS = Path(__file__).with_name("sample_tickets.tsv")


def tickets() -> Table:
    logger.info("No training data was given: using the built-in sample, which is model-written and model-labelled.")
    return read_table(TICKETS)


def pairs() -> Table:
    """Each ticket with another on its topic (`same`), and with one on a topic near it in the file (`different`)."""
    topics = defaultdict(list)
    for row in tickets():
        topics[row.text("label")].append(row.text("text"))
    groups, generator, rows = list(topics.values()), random.Random(0), []
    for number, texts in enumerate(groups):
        for index, text in enumerate(texts):
            other = generator.choice(groups[number - generator.randint(1, 3)])
            rows += [(text, texts[index - 1], "same"), (text, other, "different")]
    return read_table([dict(zip(("sentence1", "sentence2", "label"), row, strict=True)) for row in rows])
