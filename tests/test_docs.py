"""Runs each page's `hf-pairs` commands and Python snippets in order, with tiny models in place of the Hub's."""

import json
import re
import shlex
from pathlib import Path

import pytest
from sloppy import read_csv, write_csv
from tiny import PAIRS, TEXTS

from hf_pairs import read_table
from hf_pairs.commands import parsers, tsdae
from hf_pairs.data.sample import TICKETS
from hf_pairs.matching import loading
from hf_pairs.training.pairs import architectures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_THE_HUB = re.compile(r"push|--dataset_name")


def steps(page):
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        commands = re.findall(r"hf-pairs (.*)", block.replace("\\\n", ""))
        found = [block] if language == "python" else commands
        yield from ((language, step) for step in found if not NEEDS_THE_HUB.search(step))


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda page: page.name)
def test_the_page_runs(page, cli, tiny, encoder_folder, classifier_folder, monkeypatch):
    monkeypatch.setattr(tsdae, "DEFAULT_MODEL", tiny())
    monkeypatch.setattr(architectures, "DEFAULT_MODELS", {"cross": tiny(), "siamese": encoder_folder})
    for module in (parsers, loading):
        monkeypatch.setattr(module, "DEFAULT_ENCODER", encoder_folder)
    tickets = [row.cells for row in read_table(TICKETS)]
    write_csv("tickets.csv", tickets[:120])
    write_csv("today.csv", tickets[110:130])
    Path("hf_pairs").symlink_to(ROOT / "hf_pairs")
    Path("tickets.txt").write_text("\n".join(TEXTS[::4]))
    for name, rows in (("pairs", PAIRS[:100]), ("test", PAIRS[100:140])):
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    names = {"my-encoder": encoder_folder, "my-classifier": classifier_folder}
    names |= dict.fromkeys(("google-bert/bert-base-uncased", "albert/albert-base-v2"), tiny())
    names |= {"sentence-transformers/all-MiniLM-L6-v2": encoder_folder}

    variables = {}
    for language, step in steps(page):
        for name, folder in names.items():
            step = step.replace(name, folder)
        if language == "python":
            exec(step, variables)
            continue
        result = cli(*shlex.split(step, comments=True))
        assert result.status == 0, (step, result.err)
        if "--to_label" in step:  # a person's part
            answer_by_topic(shlex.split(step)[-1], {row["id"]: row["label"] for row in tickets})


def answer_by_topic(file, topics):
    questions = read_csv(file)
    write_csv(file, [row | {"label": "yes" if topics[row["id1"]] == topics[row["id2"]] else "no"} for row in questions])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_a_heading_find_it(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
