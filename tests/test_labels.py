from pathlib import Path

import pandas
import pytest

from hf_pairs import InputError, Texts
from hf_pairs.data.labels import LabelSet, TaskKind
from hf_pairs.data.pairs import Pairs

CASES = Path(__file__).parent / "cases" / "files"


def labelled(labels, column="label"):
    return Pairs.read([{"text_a": "a", "text_b": "b", column: label} for label in labels])


def targets_of(labels, pairs):
    return [None if target != target else target for target in labels.encode(pairs)]


@pytest.mark.parametrize(
    ("labels", "classes", "targets"),
    [
        ([1, 0, 1], (0, 1), [1, 0, 1]),
        (["2", "１"], (1, 2), [1, 0]),
        ([0.0, "1,0"], (0, 1), [0, 1]),
        ([True, "FALSE", "true"], (False, True), [1, 0, 1]),
        (["Yes", "no", "yes", "y", "yes", "N"], ("no", "yes"), [1, 0, 1, 1, 1, 0]),
        (["same", "not_same", "Not same"], ("not_same", "same"), [1, 0, 0]),
        (["yes", "-", "no", "?"], ("no", "yes"), [1, None, 0, None]),
        (["+", "-"], ("-", "+"), [1, 0]),
        ([0, "N/A", 1], (0, 1), [0, None, 1]),
        ([-1, 1], (-1, 1), [0, 1]),
        ([-1] + [0, 1] * 10, (0, 1), [None] + [0, 1] * 10),
        (["b", "c", "a", -1], ("a", "b", "c"), [1, 2, 0, None]),
        ([0.5, 1, 4.5, -1], (), [0.5, 1, 4.5, None]),
        ([-0.5, 1, 0.5, -1], (), [-0.5, 1, 0.5, -1]),
    ],
)
def test_labels_as_users_have_them(labels, classes, targets):
    found = LabelSet.infer(labelled(labels))
    assert repr(found.classes) == repr(classes)
    assert targets_of(found, labelled(labels)) == targets


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        ("incorrect", "correct"),
        ("not_entailment", "entailment"),
        ("non-duplicate", "duplicate"),
        ("NotDuplicate", "Duplicate"),
        ("mismatch", "match"),
        ("unrelated", "similar"),
        ("not spam", "spam"),
        ("novel", "paraphrase"),
        ("different", "alike"),
        ("Nein", "Ja"),
        ("01", "02"),
    ],
)
def test_the_names_say_which_label_is_yes_whichever_is_rarer(no, yes):
    assert LabelSet.infer(labelled([no, yes, yes])).classes == (no, yes)
    assert LabelSet.infer(labelled([yes, no, no])).classes == (no, yes)


@pytest.mark.parametrize("names", [("keep", "merge"), ("discount", "postal"), ("duplicate", "related")])
def test_names_that_do_not_say_are_asked_about(names):
    pairs = labelled([*names, names[0]])
    with pytest.raises(InputError, match=f"Say which means yes, with `positive_label='{names[0]}'` or"):
        LabelSet.infer(pairs)
    assert LabelSet.infer(pairs, positive=names[0]).classes == names[::-1]


def test_a_common_minus_one_is_asked_about_and_each_answer_works():
    pairs = Pairs.read(CASES / "labels-minus-one-zero-one.csv")
    with pytest.raises(InputError, match=r"20 of 60 labels are -1.*task='classification'.*positive_label='1'"):
        LabelSet.infer(pairs)
    assert targets_of(LabelSet.infer(pairs, task="classification"), pairs)[:3] == [0, 1, 2]
    assert targets_of(LabelSet.infer(pairs, task="regression"), pairs)[:3] == [-1, 0, 1]
    assert targets_of(LabelSet.infer(pairs, positive="1"), pairs)[:3] == [None, 0, 1]


def test_a_slip_is_not_a_class():
    assert LabelSet.infer(Pairs.read(CASES / "labels-one-y-among-yes.csv")).classes == ("no", "yes")
    assert len(LabelSet.infer(Pairs.read(CASES / "dash-label.jsonl")).classes) == 3
    with pytest.raises(InputError, match="row 21: with 'yse', one label is neither"):
        LabelSet.infer(labelled(["yes", "no"] * 10 + ["yse"]))
    with pytest.raises(InputError, match="row 3: with 'unsure', the labels mix"):
        LabelSet.infer(labelled([0, 1, "unsure"]))
    with pytest.raises(InputError, match="row 2: the label 'maybe'"):
        LabelSet(("no", "yes")).encode(labelled(["yes", "maybe"]))


def test_labels_can_be_told_what_they_are():
    assert LabelSet.infer(labelled([0, 1]), positive="0").classes == (1, 0)
    assert LabelSet.infer(labelled([True, False]), positive=False).classes == (True, False)
    assert LabelSet.infer(labelled([0, 1])).kind is TaskKind.BINARY
    assert LabelSet.infer(labelled([1, 2, 3], "score")).kind is TaskKind.REGRESSION
    assert LabelSet.infer(labelled([1, 2, 3], "score"), task="classification").kind is TaskKind.MULTICLASS


LEFT = [{"id": 7, "name": "usb key", "description": "8 GB"}, {"id": 8, "name": "lens", "description": None}]
RIGHT = [{"id": "s1", "title": "usb stick"}, {"id": "7", "title": "tv"}]


@pytest.mark.parametrize("header", ["id1,id2,label\n", "ltable_id,rtable_id,label\n", "idAbt,idBuy,label\n", ""])
def test_pairs_of_ids_read_as_their_texts(header):
    Path("pairs.csv").write_text(header + "7,s1,1\n8.0,7,0")
    pairs = Pairs.read("pairs.csv", left=LEFT, right=RIGHT)
    assert (pairs.first, pairs.second, pairs.labels) == (["usb key 8 GB", "lens"], ["usb stick", "tv"], [1, 0])
    with pytest.raises(InputError, match=r"pairs.csv holds pairs of ids .* with `left` and `right`"):
        Pairs.read("pairs.csv")


def test_one_table_serves_both_sides():
    ids = pandas.DataFrame({"id1": [7.0], "id2": [8], "label": [0]})
    assert Pairs.read(ids, left=LEFT).second == Pairs.read(ids, right=LEFT).second == ["lens"]
    assert Pairs.read(ids, left=Texts.read(LEFT, ["description"])).first == ["8 GB"]
    with pytest.raises(InputError, match=r"row 1: 'id2' is '8', which is not an id .* 's1', '7'"):
        Pairs.read(ids, left=LEFT, right=RIGHT)
