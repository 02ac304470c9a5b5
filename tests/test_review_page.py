"""The review page, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from sloppy import read_csv, tickets, write_csv

from hf_pairs.reports.review.marking import mark_differences

RISKY = ["<script>window.ran = 1</script>", '"><img src=x onerror="window.ran = 1">', "=SUM(A1)", "</article>{{ 7*7 }}"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("there is no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.mark.parametrize("width", [1280, 390])
def test_answers_go_from_the_page_back_into_the_command(browser, cli, encoder_folder, width):
    rows = [row | {"id": f"={row['id']}", "text": f"{RISKY[row['topic'] % 4]} {row['text']}"} for row in tickets(24)]
    command = ["duplicates", "--model", encoder_folder, "--input", write_csv("a.csv", rows)]
    assert cli(*command, "--report", "page.html").status == 0

    page, troubles = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: troubles.append(request.url) if not request.url.startswith("file:") else None)
    page.on("pageerror", troubles.append)
    page.goto(Path("page.html").resolve().as_uri())
    question = page.locator("#questions .pair:visible")

    def asked():
        return tuple(question.locator("small").all_inner_texts())

    expected = {}
    for key, label in (("y", "yes"), ("n", "no"), ("s", "unsure")):
        expected[asked()] = label
        page.keyboard.press(key)
    fourth = asked()
    page.keyboard.press("y")
    page.reload()
    assert "4 answered" in page.inner_text("#progress") and asked() not in {fourth, *expected}
    page.keyboard.press("u")
    assert asked() == fourth and question.locator("mark").count() and "spelling" in question.inner_text()
    question.get_by_role("button", name="Different").click()
    expected[fourth] = "no"
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("labels.csv")

    assert all(text in page.inner_text("body") for text in RISKY) and page.evaluate("window.ran") is None
    assert not troubles and page.evaluate("document.documentElement.scrollWidth") <= width
    saved = read_csv("labels.csv")
    assert {(row["id1"][1:], row["id2"][1:]): row["label"] for row in saved} == expected
    assert not any(cell.startswith("=") for row in saved for cell in row.values())
    found = {(row["id1"], row["id2"]) for row in cli(*command, "--labels", "labels.csv").rows}
    assert all((pair in found) == (label == "yes") for pair, label in expected.items() if label != "unsure")


@pytest.mark.parametrize("options", [[], ["--threshold", 0.9]])
def test_link_and_a_file_of_one_row_get_a_page_too(cli, encoder_folder, options):
    Path("a.txt").write_text("my card is late")
    for flags in (["link", "--left", "a.txt", "--right", "a.txt"], ["duplicates", "--input", "a.txt"]):
        assert cli(*flags, "--model", encoder_folder, "--report", "page.html", *options).status == 0
        assert "a.txt</h1>" in Path("page.html").read_text()


def test_a_difference_is_marked_and_shown_however_far_in_it_is():
    start = "the same words again " * 1000
    first, second = mark_differences(f"{start}Pay 15 euros.", f"{start}pay 98 euros.")
    assert [[span.text for span in spans if span.differs] for spans in (first, second)] == [["15"], ["98"]]
    assert sum(len(span.text) for span in first) < 400
