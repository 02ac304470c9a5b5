import json
import random
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sloppy import read_csv, tickets, write_csv
from tiny import PAIRS, TEXTS, assert_same

from hf_pairs import Classifier, Duplicates, Encoder, InputError, find_duplicates, read_table
from hf_pairs.matching import candidates, index, meaning
from hf_pairs.matching.comparison import Comparison

BANNER = " ".join(text for text in TEXTS[100:160] if text.endswith("?"))


@pytest.fixture(scope="module")
def encoder(encoder_folder):
    return Encoder(encoder_folder)


@pytest.fixture
def duplicates(cli, encoder_folder):
    return lambda *flags: cli("duplicates", "--model", encoder_folder, *flags)


def partition(found):
    groups = defaultdict(set)
    for row in found.groups():
        groups[row["group"]].add(row["id"])
    return set(map(frozenset, groups.values()))


def test_sloppy_copies_are_found_and_nothing_else(encoder):
    rows = tickets(90)
    agreement = find_duplicates(encoder, rows).score([{"id": row["id"], "group": row["topic"]} for row in rows])
    assert agreement.precision > 0.95 and agreement.recall > 0.85


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 999),
    count=st.integers(1, 40),
    keep=st.sampled_from(["first", "last", "longest"]),
    cut=st.sampled_from([{}, {"min_probability": 0.02}, {"threshold": 0.9}]),
)
def test_what_holds_of_every_result(encoder, seed, count, keep, cut):
    rows = tickets(count, seed)
    rows += [rows[0] | {"id": "copy"}, rows[0] | {"id": "empty", "text": ""}]
    found = find_duplicates(encoder, rows, keep=keep, **cut)
    assert partition(find_duplicates(encoder, random.Random(seed).sample(rows, len(rows)), **cut)) == partition(found)

    groups = {row["id"]: row for row in found.groups()}
    scores = {frozenset((pair["id1"], pair["id2"])): pair["score"] for pair in found.pairs()}
    dropped = [row for row in groups.values() if not row["keep"]]
    for row in dropped:
        kept = groups[row["duplicate_of"]]
        assert kept["keep"] and kept["group"] == row["group"]
        assert scores[frozenset((row["id"], kept["id"]))] == row["score"] >= found.threshold
    assert dropped and groups["empty"]["keep"]
    assert list(found.kept_rows()) == [row for row in rows if groups[row["id"]]["keep"]]


def test_a_threshold_decides_by_the_plain_cosine(encoder):
    texts = ["Cancel order 12.", "Cancel order 13.", *TEXTS[:40]]
    vectors = encoder.encode(texts, normalize=True)
    threshold = float(vectors[0] @ vectors[1]) - 1e-4
    pairs = list(find_duplicates(encoder, texts, threshold=threshold).pairs())
    assert [pair["score"] for pair in pairs] == pytest.approx(
        [vectors[p["id1"] - 1] @ vectors[p["id2"] - 1] for p in pairs]
    )
    assert (1, 2) in [(pair["id1"], pair["id2"]) for pair in pairs]
    assert find_duplicates(encoder, texts, min_probability=0.001).group_numbers[:2].tolist() == [1, 2]


@pytest.mark.parametrize("options", [{}, {"threshold": 0.999, "top_k": 2}])
def test_crowded_groups_do_not_hide_each_other(encoder, options):
    """Each text comes in thirty spellings with one vector, which fill each other's lists of neighbours."""
    texts = [text.replace(" ", " " * gap, 1) for gap in range(1, 31) for text in TEXTS[:60:10]]
    assert np.sum(find_duplicates(encoder, texts, **options).duplicate_of == -1) == 6


@pytest.mark.parametrize("pooling", ["mean", "weightedmean"])  # the second runs in sentence-transformers
@pytest.mark.parametrize("options", [{}, {"threshold": 0.99999}])
def test_texts_behind_a_banner_group_as_they_do_alone(tiny, pooling, options):
    SentenceTransformer(modules=[modules.Transformer(tiny()), modules.Pooling(32, pooling)]).save("model")
    encoder, texts = Encoder("model"), [*TEXTS[:100:5], *(text.upper() for text in TEXTS[:30:5])]
    behind = find_duplicates(encoder, [f"{BANNER} {text}" for text in texts], **options)
    assert behind.group_numbers.tolist() == [*range(1, 21), *range(1, 7)]


def test_texts_that_are_left_alike_by_two_boilerplates_stay_apart(encoder):
    other = " ".join(TEXTS[200:204])
    texts = [f"{passage} {name}" for passage in (BANNER, other) for name in ("Anna", "Bob", "Carl", "Dora")]
    assert find_duplicates(encoder, texts).group_numbers.max() == 8


@pytest.mark.parametrize("fast", [False, True])
def test_a_mistyped_copy_is_found_among_many_similar_texts(encoder_folder, fast):
    things, places = ("order", "card", "refund", "email", "link", "item", "page"), ("late", "lost", "wrong", "stuck")
    texts = [f"My {a} and my {b} are {place} again" for a in things for b in things for place in places]
    found = find_duplicates(encoder_folder, [*texts, "My oredr and my card are late again"], fast=fast)
    assert found.duplicate_of[-1] == texts.index("My order and my card are late again")


def test_fast_imports_no_torch_and_finds_sloppy_copies(encoder_folder):
    write_csv("truth.csv", [{"id": row["id"], "group": row["topic"]} for row in tickets()])
    argv = ["duplicates", "--fast", "--model", encoder_folder, "--input", write_csv("a.csv", tickets())]
    argv += ["--truth", "truth.csv", "--output", "b.csv", "--report", "a.html"]
    script = f"import sys, hf_pairs.cli; print(hf_pairs.cli.main({argv}), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "0 False\n" and float(done.stderr.split()[-1]) > 0.8


def test_a_rough_search_finds_the_copies_too(encoder_folder, monkeypatch):
    rough = candidates.QUICK._replace(most_exact=50)
    monkeypatch.setattr(candidates, "QUICK", rough)
    monkeypatch.setattr(index, "QUICK", rough)
    monkeypatch.setattr(meaning, "_MOST_IN_FULL_PRECISION", 50)
    rows = tickets(120)
    found = find_duplicates(encoder_folder, rows, fast=True)
    assert found.score([{"id": row["id"], "group": row["topic"]} for row in rows]).recall > 0.8
    assert partition(find_duplicates(encoder_folder, rows[::-1], fast=True)) == partition(found)


def test_a_long_wait_is_announced_with_the_way_around_it(duplicates, files, monkeypatch):
    monkeypatch.setattr(Encoder, "estimate_seconds", lambda *_: 1800)
    assert "about 30 minutes. With --fast" in duplicates("--input", files / "texts.txt").err


def test_a_classifier_that_was_no_better_than_chance_drops_nothing(duplicates, cli, tiny, files):
    noise = [row | {"label": random.Random(row["id"]).randrange(2)} for row in PAIRS[:200]]
    flags = ["--model_name_or_path", tiny(), "--architecture", "cross", "--max_steps", 1, "--output_dir", "guess"]
    assert cli("pair-cls", "--train_file", write_csv("noise.csv", noise), *flags).status == 0
    result = duplicates("--input", files / "texts.txt", "--classifier", "guess", "--deduplicated", "kept.csv")
    assert result.status == 2 and "no better than chance" in result.err and not Path("kept.csv").exists()


def test_a_long_text_is_read_to_its_end(encoder, caplog):
    texts = [f"{BANNER} {ending}" for ending in (" ".join(TEXTS[:9]), " ".join(TEXTS[200:209]))]
    (pair,) = find_duplicates(encoder, texts, threshold=0).pairs()
    assert_same(*encoder.encode(texts))
    assert pair["score"] < 0.9999 and "read in windows" in caplog.text


def test_text_that_the_encoder_cannot_read_is_compared_by_spelling(encoder, caplog):
    texts = ["Где моя посылка сейчас", "Верните деньги за заказ", "Забыл пароль от сайта", "Где моя посылка сейчас?!"]
    for options in ({}, {"threshold": 0.85}):
        assert find_duplicates(encoder, texts, **options).group_numbers.tolist() == [1, 2, 3, 1]
    assert "can't read 4 text(s)" in caplog.text and "multilingual" in caplog.text


def test_rows_that_differ_in_just_a_quantity_stay_apart(encoder):
    rows = [{"name": "Aspirin tablets", "dose": dose} for dose in ("0.5", "5.0", "0.50")]
    assert find_duplicates(encoder, rows, text_columns=["name", "dose"]).group_numbers.tolist() == [1, 2, 1]


@pytest.mark.parametrize("count", [1, 3])
def test_one_distinct_text_is_one_group(encoder, classifier_folder, count):
    for classifier in (None, classifier_folder):
        found = find_duplicates(encoder, ["hello"] * count, classifier)
        assert found.group_numbers.tolist() == [1] * count and len(list(found.pairs())) == count - 1
        assert found.to_label(5) == [] and "No pair is in doubt" in found.summary()


def test_a_classifier_reads_both_orders_and_decides_at_its_threshold(encoder, classifier_folder):
    classifier = Classifier(classifier_folder)
    found = find_duplicates(encoder, TEXTS[:80], classifier)
    texts = [(pair["sentence1"], pair["sentence2"]) for pair in found.pairs()]
    both = (classifier.scores(texts) + classifier.scores([pair[::-1] for pair in texts])) / 2
    assert [pair["score"] for pair in found.pairs()] == pytest.approx(both.tolist(), abs=1e-5)
    assert found.threshold == classifier.threshold <= both.min()


@pytest.mark.parametrize(("keep", "kept"), [("first", "a"), ("last", "c"), ("longest", "b")])
def test_keep_picks_the_survivor(duplicates, keep, kept):
    Path("a.csv").write_text("id,text\na,my card is late\nb,My card is late!!\nc,my card is late.")
    duplicates("--input", "a.csv", "--keep", keep, "--deduplicated", "kept.csv")
    assert [row["id"] for row in read_csv("kept.csv")] == [kept]


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet", "jsonl"])
def test_the_table_comes_back_with_every_column(duplicates, ending):
    rows = [{"key": "007", "text": TEXTS[0], "note": "=SUM(A1)", "score": "a"}]
    rows += [rows[0] | {"key": "008", "note": "gone"}, {"key": "009", "text": TEXTS[99], "note": "é", "score": "b"}]
    flags = ["--id_column", "key", "--deduplicated", f"kept.{ending}", "--groups", "groups.jsonl"]
    result = duplicates("--input", write_csv("a.csv", rows), *flags)
    assert [row.cells for row in read_table(f"kept.{ending}")] == [rows[0], rows[2]]
    assert json.loads(Path("groups.jsonl").read_text().splitlines()[1]) == {
        "id": "008",
        "text": TEXTS[0],
        "group": 1,
        "size": 2,
        "keep": False,
        "duplicate_of": "007",
        "score": 1.0,
        "key": "008",
        "note": "gone",
        "input_score": "a",
    }
    assert "Of 3 row(s), compared by text, 1 would go" in result.err and "has 2 rows" in result.err


def test_same_compares_only_rows_that_agree(duplicates):
    Path("a.csv").write_text("text,brand\nusb stick,Sony\nusb stick,Canon\nUSB stick,sony \nusb stick,\n")
    assert [(row["id1"], row["id2"]) for row in duplicates("--input", "a.csv", "--same", "brand").rows] == [(1, 3)]
    assert "no column 'make'" in duplicates("--input", "a.csv", "--same", "make").err


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ("id,group\n1,a\n2,a\n3,a\n4,b\n5,c", "precision 0.500, recall 0.333, F1 0.400"),
        ("id1,id2\n1,2\n2,3", "precision 0.500, recall 0.333, F1 0.400"),
        ("id1,id2,label\n1,2,yes\n3,1,yes\n3,4,no", "precision 1.000, recall 0.500, F1 0.667"),
        ("id,group\n9,a", "'9' is not an id"),
    ],
)
def test_truth_scores_the_result(duplicates, truth, expected):
    Path("a.txt").write_text("\n".join([TEXTS[0], TEXTS[0], TEXTS[90], TEXTS[200], TEXTS[200]]))
    Path("truth.csv").write_text(truth)
    assert expected in duplicates("--input", "a.txt", "--truth", "truth.csv").err


def test_a_frame_comes_back_under_its_index_and_is_cut_again_without_encoding(encoder_folder):
    frame = pandas.DataFrame(tickets()).drop(columns="id").set_axis(range(500, 500 + len(tickets())))
    found = find_duplicates(encoder_folder, frame)
    groups = found.groups_frame()
    pandas.testing.assert_frame_equal(found.deduplicated(), frame.loc[groups.id[groups.keep]])
    assert frame.loc[found.pairs_frame().id2].text.tolist() == found.pairs_frame().sentence2.tolist()
    assert {type(kept) for kept in groups.duplicate_of} == {int, type(None)}
    with patch.object(Encoder, "encode_chunks", None):
        assert len(found.at(0.999).deduplicated()) > len(found.deduplicated()) > len(found.at(1e-4).deduplicated())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 2}, "`threshold` is 2"),
        ({"min_probability": 0}, "`min_probability` is 0"),
        ({"min_probability": 0.5, "threshold": 0.5}, "Keep one"),
        ({"top_k": 10**12}, "`top_k` is"),
        ({"keep": "best"}, "`keep` is 'best'"),
    ],
)
def test_a_bad_setting_is_named(encoder, options, message):
    with pytest.raises(InputError, match=message):
        find_duplicates(encoder, TEXTS[:3], **options)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("phase", ["Comparison.similarities", "Duplicates.kept_rows"])
def test_a_signal_leaves_the_earlier_output_and_no_partial_one(duplicates, monkeypatch, number, phase):
    def rows_until_the_signal(*_):
        yield {"id": "T0", "text": "private"}
        signal.raise_signal(number)

    if phase == "Duplicates.kept_rows":
        monkeypatch.setattr(Duplicates, "kept_rows", rows_until_the_signal)
    else:
        monkeypatch.setattr(Comparison, "similarities", lambda *_: signal.raise_signal(number))
    Path("kept.csv").write_text("earlier")
    assert duplicates("--input", write_csv("a.csv", tickets()), "--deduplicated", "kept.csv").status == 130
    assert sorted(map(str, Path().iterdir())) == ["a.csv", "kept.csv"] and Path("kept.csv").read_text() == "earlier"


def test_no_output_replaces_a_file_of_a_model(duplicates, encoder_folder, files):
    for name in ("config.json", "README.md", "1_Pooling/config.json"):
        result = duplicates("--input", files / "texts.txt", "--output", Path(encoder_folder, name))
        assert result.status == 2 and "is a file of the model" in result.err


def test_duplicates_imports_neither_evaluate_nor_datasets(encoder_folder, files):
    argv = ["duplicates", "--model", encoder_folder, "--input", str(files / "texts.txt"), "--output", "a.csv"]
    script = (
        f"import sys, hf_pairs.cli; print(hf_pairs.cli.main({argv}), {{'evaluate', 'datasets'}} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0 set()\n"
