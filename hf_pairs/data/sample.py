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
    """The tickets, each with its topic as `label`."""
    logger.info("No training data was given: using the built-in sample, which is model-written and model-labelled.")
    return read_table(TICKETS)


def pairs() -> Table:
    """Each ticket with another on its topic (`same`), and with one on a topic near it in the file (`different`)."""
    by_topic = defaultdict(list)
    for row in tickets():
        by_topic[row.text("label")].append(row.text("text"))
    topics = list(by_topic.values())
    generator = random.Random(0)
    rows = []
    for number, texts in enumerate(topics):
        for index, text in enumerate(texts):
            near_topic = topics[number - generator.randint(1, 3)]
            rows.append({"sentence1": text, "sentence2": texts[index - 1], "label": "same"})
            rows.append({"sentence1": text, "sentence2": generator.choice(near_topic), "label": "different"})
    return read_table(rows)
