import random
from pathlib import Path

import pandas
import pytest
from sloppy import read_csv, sloppy_copy, write_csv
from tiny import TEXTS

from hf_pairs import Encoder, find_links

EARLIER = [{"id": f"E{number}", "question": text} for number, text in enumerate(TEXTS[:200:10])]
TODAY = [sloppy_copy(text, random.Random(0)) for text in TEXTS[:200:40]] + TEXTS[200:240:10]


@pytest.fixture(scope="module")
def encoder(encoder_folder):
    return Encoder(encoder_folder)


def ids(links):
    return sorted((pair["id1"], pair["id2"]) for pair in links.pairs())


def test_new_rows_are_linked_to_earlier_ones_and_the_rest_are_written(cli, encoder_folder):
    rows = [{"id": str(number), "subject": text, "owner": "ann"} for number, text in enumerate(TODAY)]
    Path("truth.csv").write_text("id1,id2\n0,E0\n1,E4\n2,E8\n3,E12\n4,E16\n5,E1")
    files = ["--left", write_csv("today.csv", rows), "--right", write_csv("earlier.csv", EARLIER)]
    result = cli("link", "--model", encoder_folder, *files, "--unmatched", "new.csv", "--truth", "truth.csv")
    assert sorted((row["id1"], row["id2"]) for row in result.rows) == [(str(n), f"E{4 * n}") for n in range(5)]
    assert list(result.rows[0]) == ["id1", "id2", "sentence1", "sentence2", "score"]
    assert read_csv("new.csv") == rows[5:]
    assert "Of 9 left row(s), compared by subject, 5 have a match" in result.err
    assert "precision 1.000, recall 0.833" in result.err


def test_links_do_not_depend_on_the_order_of_the_rows(encoder):
    left = [{"id": number, "text": text} for number, text in enumerate(TODAY)]
    for one_to_one in (False, True):
        forward = find_links(encoder, left, EARLIER, one_to_one=one_to_one, min_probability=0.01)
        assert ids(find_links(encoder, left[::-1], EARLIER[::-1], one_to_one=one_to_one).at(0.01)) == ids(forward)


def test_one_to_one_gives_each_copy_one_partner(encoder):
    left, right = [TEXTS[0]] * 3 + [TEXTS[99]], [TEXTS[0], TEXTS[0].upper(), TEXTS[200]]
    assert ids(find_links(encoder, left, right)) == [(a, b) for a in (1, 2, 3) for b in (1, 2)]
    links = find_links(encoder, left, right, one_to_one=True)
    assert [sorted(side) for side in zip(*ids(links), strict=True)] == [[1, 2], [1, 2]]
    assert links.is_matched.tolist() == [True, True, False, False]


def test_many_copies_all_get_a_link_but_not_every_link(encoder):
    found = ids(find_links(encoder, ["no comment"] * 300, ["no comment"] * 300))
    assert [len(set(side)) for side in zip(*found, strict=True)] == [300, 300] and len(found) < 4000


def test_columns_may_differ_between_the_tables(encoder):
    left = pandas.DataFrame({"title": ["usb stick", "zoom lens"], "brand": ["sony", "canon"]}, index=["a", "b"])
    right = [{"brand": "sony", "name": "USB stick", "x": "zoom lens canon"}, {"brand": "hp", "name": "ink", "x": "pen"}]
    links = find_links(encoder, left, right, text_columns=["title", "brand"])
    assert list(links.right.columns) == ["name", "brand"] and ids(links) == [("a", 1)]
    pandas.testing.assert_frame_equal(links.unmatched(), left.loc[["b"]])
    assert ids(find_links(encoder, left, right, text_columns=["title", "brand"], right_columns=["x"])) == [("b", 1)]
    assert ids(find_links(encoder, left, right, right_columns=["x"], same=["brand"])) == []


def test_a_right_table_without_texts_names_its_own_flag(cli, encoder_folder):
    Path("a.csv").write_text("title\nusb stick")
    Path("b.csv").write_text("what,where\nusb stick,top shelf\nzoom lens,back room")
    result = cli("link", "--model", encoder_folder, "--left", "a.csv", "--right", "b.csv")
    assert result.status == 2 and "b.csv" in result.err and "--right_columns" in result.err
