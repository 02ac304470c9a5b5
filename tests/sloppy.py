"""Tickets with sloppy copies, which even a tiny random encoder can be made to find."""

import csv
import random
from pathlib import Path

from tiny import TEXTS


def sloppy_copy(text, generator):
    words = text.split()
    longest = max(range(len(words)), key=lambda at: len(words[at]))
    words[longest] = words[longest][:3] + words[longest][4:] if len(words[longest]) > 6 else words[longest].upper()
    return generator.choice(["Hi, ", "Please: ", "", ""]) + " ".join(words) + generator.choice([" Thanks", "!", ""])


def tickets(count=40, seed=0):
    """Rows with an `id`, a `text` and their true `topic`. Every third ticket has one to three copies."""
    generator, rows = random.Random(seed), []
    for topic, text in enumerate(generator.sample(TEXTS, count)):
        copies = [sloppy_copy(text, generator) for _ in range(generator.randint(1, 3))] if topic % 3 == 0 else []
        rows += [{"text": version, "topic": topic} for version in (text, *copies)]
    generator.shuffle(rows)
    return [{"id": f"T{number}"} | row for number, row in enumerate(rows)]


def write_csv(name, rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return name


def read_csv(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
