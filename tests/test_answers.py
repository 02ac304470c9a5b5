"""Questions, and what their answers do."""

from pathlib import Path

import numpy as np
import pytest
from sloppy import read_csv, tickets, write_csv
from tiny import TEXTS

from hf_pairs import Encoder, InputError, find_duplicates, find_links

ROWS = tickets(90)
TOPIC = {row["id"]: row["topic"] for row in ROWS}
TRUTH = [{"id": row["id"], "group": row["topic"]} for row in ROWS]


@pytest.fixture(scope="module")
def encoder(encoder_folder):
    return Encoder(encoder_folder)


@pytest.fixture
def duplicates(cli, encoder_folder):
    return lambda *flags: cli("duplicates", "--model", encoder_folder, "--input", write_csv("a.csv", ROWS), *flags)


def truthfully(questions):
    return [row | {"label": TOPIC[row["id1"]] == TOPIC[row["id2"]]} for row in questions]


def together(found, first, second):
    group = dict(zip(found.texts.ids, found.group_numbers, strict=True))
    return group[first] == group[second]


def test_answers_teach_what_this_user_means_by_the_same(encoder):
    """Here, tickets are the same if they name one order, whatever else they say."""
    rows = [{"id": n, "text": f"{text} Ref zq{n // 2 * 7919 + 1000}x"} for n, text in enumerate(TEXTS[::2])]
    truth = [{"id": n, "group": n // 2} for n in range(len(rows))]
    found, labels = find_duplicates(encoder, rows), []
    before = found.score(truth).f1
    for _ in range(2):
        labels += [row | {"label": row["id1"] // 2 == row["id2"] // 2} for row in found.to_label(20)]
        found = find_duplicates(encoder, rows, labels=labels)
    after = found.score(truth)
    assert after.f1 > 0.97 > before
    assert found.expected.precision.low <= after.precision <= found.expected.precision.high
    assert "From 40 answer(s)" in found.summary()


@pytest.mark.parametrize("labels", ["yes", "no", "unsure", "two wrong"])
def test_ten_poor_answers_still_give_a_sensible_result(encoder, labels):
    answers = truthfully(find_duplicates(encoder, ROWS).to_label(10))
    for number, row in enumerate(answers):
        row["label"] = row["label"] != (number < 2) if labels == "two wrong" else labels
    found = find_duplicates(encoder, ROWS, labels=answers)
    agreement = found.score(TRUTH)
    assert agreement.precision > 0.6 and np.bincount(found.group_numbers).max() <= 10
    assert agreement.recall > (0.1 if labels == "no" else 0.7)  # ten times no is a strict user, and plain copies stay
    assert (found.expected is None) == (labels == "unsure")


def test_nothing_but_yes_to_near_pairs_does_not_make_everything_the_same(encoder):
    answers = [row | {"label": "yes"} for row in find_duplicates(encoder, TEXTS).to_label(60)]
    assert find_duplicates(encoder, TEXTS, labels=answers).group_numbers.max() > 20


@pytest.mark.parametrize("options", [{}, {"threshold": 0.99}, {"min_probability": 1.0}])
def test_an_answered_pair_is_decided_as_answered(encoder, options):
    texts = [TEXTS[0], TEXTS[0], TEXTS[50], TEXTS[50].upper(), "Take 5 mg", "Take 50 mg", TEXTS[99], TEXTS[200]]
    labels = [(1, 2, "no"), (4, 3, "yes"), (3, 4, "no"), (5, 6, "yes"), (8, 7, "Y"), (7, 8, "unsure"), (1, 3, None)]
    labels = [dict(zip(("id1", "id2", "label"), row, strict=True)) for row in labels]
    found = find_duplicates(encoder, texts, labels=labels, **options)
    assert [together(found, n, n + 1) for n in (1, 3, 5, 7)] == [False, False, True, True]


def test_answers_can_say_that_a_number_makes_no_difference(encoder):
    texts = [f"{text} Ticket {2 * n + copy}" for n, text in enumerate(TEXTS[::8]) for copy in (100, 101)]
    assert find_duplicates(encoder, texts).group_numbers.max() == 60
    labels = [{"id1": n, "id2": n + 1, "label": 1} for n in (1, 3, 5, 7)]
    assert find_duplicates(encoder, texts, labels=labels).group_numbers.max() == 30


def test_answers_decide_links_too(encoder):
    labels = [{"id1": 1, "id2": 1, "label": "no"}, {"id1": 2, "id2": 3, "label": "yes"}]
    links = find_links(encoder, TEXTS[:30:10], TEXTS[:40:10], one_to_one=True, labels=labels, min_probability=0.5)
    found = [(pair["id1"], pair["id2"]) for pair in links.pairs()]
    assert (2, 3) in found and (1, 1) not in found and (2, 2) not in found


def test_a_classifier_is_one_more_piece_of_evidence(encoder, classifier_folder):
    labels = truthfully(find_duplicates(encoder, ROWS).to_label(30))
    alone, helped = (find_duplicates(encoder, ROWS, model, labels=labels) for model in (None, classifier_folder))
    assert helped.score(TRUTH).f1 > 0.8
    assert len(helped.matcher.scorer.weights) == len(alone.matcher.scorer.weights) + 1


def test_rounds_of_questions_through_the_command(duplicates, cli, tiny):
    assert duplicates("--to_label", 12, "--output", "round1.csv").status == 0
    first = read_csv("round1.csv")
    assert list(first[0]) == ["id1", "id2", "sentence1", "sentence2", "similarity", "label"]
    assert "holds no answer" in duplicates("--labels", "round1.csv").err
    assert duplicates("--to_label", 12, "--output", "round1.csv").status == 0  # nothing is lost yet

    write_csv("round1.csv", [*truthfully(first[:-1]), first[-1] | {"label": "unsure"}])
    result = duplicates("--labels", "round*.csv", "--to_label", 10**6)
    assert "expect precision" in result.err and len(result.rows) > 100
    assert not {(row["id1"], row["id2"]) for row in first} & {(row["id1"], row["id2"]) for row in result.rows}


@pytest.mark.parametrize("flags", [["--to_label", 5, "--output"], ["--output"], ["--groups"], ["--deduplicated"]])
@pytest.mark.parametrize("answers", ["id1,id2,label\nT1,T2,\nT1,T3,yes", 'id1,id2,label\nT1,T2,"yes\nT1,T3,no,x,y\n'])
def test_a_file_that_holds_answers_is_never_replaced(duplicates, flags, answers):
    Path("answers.csv").write_text(answers)
    result = duplicates(*flags, "answers.csv")
    assert result.status == 2 and "answer" in result.err and Path("answers.csv").read_text() == answers


@pytest.mark.parametrize(
    ("row", "message"),
    [({"label": "perhaps so"}, "row 1: the label is 'perhaps so'"), ({"label": 4}, "is 4"), ({"id2": "X"}, "'X'")],
)
def test_a_bad_answer_is_named(encoder, row, message):
    with pytest.raises(InputError, match=message):
        find_duplicates(encoder, ROWS, labels=[{"id1": "T1", "id2": "T2", "label": "yes"} | row])


def test_answers_about_rows_that_have_since_moved_are_refused(encoder):
    answers = [row | {"label": "no"} for row in find_duplicates(encoder, TEXTS).to_label(10)]
    with pytest.raises(InputError, match="about other rows"):
        find_duplicates(encoder, TEXTS[::-1], labels=answers)
