import json
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation
from tiny import PAIRS, TEXTS

from hf_pairs import Classifier, Encoder, Texts, evaluate
from hf_pairs.data.sample import TICKETS
from hf_pairs.data.writing import write_rows

FIRST, SECOND = ([row[name] for row in PAIRS[:80]] for name in ("sentence1", "sentence2"))
TEXT_PAIRS = list(zip(FIRST, SECOND, strict=True))


def test_evaluate_agrees_with_sentence_transformers(encoder_folder):
    ours, stock, generator = Encoder(encoder_folder), SentenceTransformer(encoder_folder), np.random.default_rng(0)
    scores, bits = (5 * generator.random(80)).tolist(), generator.integers(2, size=80).tolist()
    expected = evaluation.EmbeddingSimilarityEvaluator(FIRST, SECOND, scores)(stock)
    found = evaluate(ours, list(zip(FIRST, SECOND, scores, strict=True)))
    assert found == pytest.approx({name: expected[f"{name}_cosine"] for name in ("spearman", "pearson")}, abs=1e-4)
    expected = evaluation.BinaryClassificationEvaluator(FIRST, SECOND, bits)(stock)
    assert evaluate(ours, list(zip(FIRST, SECOND, bits, strict=True)))["average_precision"] == pytest.approx(
        expected["cosine_ap"]
    )
    queries = [
        {"query": TEXTS[n], "positive": TEXTS[n + 1 : n + 3], "negative": TEXTS[n + 20 : n + 40]}
        for n in range(0, 200, 10)
    ]
    expected = evaluation.RerankingEvaluator(queries)(stock)
    assert evaluate(ours, queries) == pytest.approx(
        {"map": expected["map"], "mrr": expected["mrr@10"], "ndcg": expected["ndcg@10"]}
    )


def test_lists_of_texts_in_a_csv_cell_are_not_scored_as_one_text(cli, encoder_folder):
    Dataset.from_list([{"query": TEXTS[0], "positive": TEXTS[1:3], "negative": TEXTS[20:30]}]).to_csv("queries.csv")
    result = cli("evaluate", "--model", encoder_folder, "--input", "queries.csv")
    assert result.status == 2 and "'positive' is a list printed as text" in result.err


def test_evaluate_fits_its_measures_to_each_model(cli, files, encoder_folder, classifier_folder):
    both = cli("evaluate", "--model", encoder_folder, classifier_folder, "--input", files / "held.jsonl").json
    assert set(both[encoder_folder]) == {"average_precision", "roc_auc"}
    trained = json.loads(Path(classifier_folder, "all_results.json").read_text())
    assert both[classifier_folder] == pytest.approx({name: trained[f"test_{name}"] for name in both[classifier_folder]})
    assert set(cli("evaluate", "--model", encoder_folder, "--input", TICKETS).json) == {"map"}
    as_bits = [row | {"label": int(row["label"] == "yes")} for row in PAIRS[300:401]]
    assert evaluate(Classifier(classifier_folder), as_bits) == pytest.approx(both[classifier_folder])


def test_a_model_may_be_named(encoder_folder, classifier_folder):
    assert evaluate(encoder_folder, PAIRS[:40]) == evaluate(Encoder(encoder_folder), PAIRS[:40])
    assert evaluate(Path(classifier_folder), PAIRS[:40]) == evaluate(Classifier(classifier_folder), PAIRS[:40])


def test_which_label_means_yes_is_never_settled_by_rarity(cli, encoder_folder):
    encoder = Encoder(encoder_folder)

    def rows(yes, no):
        return [(first, first, yes) if n % 4 else (first, second, no) for n, (first, second) in enumerate(TEXT_PAIRS)]

    expected = evaluate(encoder, rows(1, 0))
    assert expected["roc_auc"] > 0.9
    assert evaluate(encoder, rows("correct", "incorrect")) == expected
    assert evaluate(encoder, rows(0, 1), positive_label=0) == expected
    Path("pairs.json").write_text(json.dumps(rows("merge", "keep")))
    command = ["evaluate", "--model", encoder_folder, "--input", "pairs.json"]
    asked = cli(*command)
    assert asked.status == 2 and "--positive_label keep or --positive_label merge" in asked.err
    assert cli(*command, "--positive_label", "merge").json == pytest.approx(expected)


def test_minus_one_zero_and_one_are_three_grades(encoder_folder):
    encoder = Encoder(encoder_folder)
    graded = [(*pair, n % 3) for n, pair in enumerate(TEXT_PAIRS)]
    signed = [(first, second, grade - 1) for first, second, grade in graded]
    assert evaluate(encoder, signed) == pytest.approx(evaluate(encoder, graded))
    assert evaluate(encoder, signed, positive_label=1) == evaluate(encoder, [row for row in signed if row[2] >= 0])


def test_a_title_and_a_body_are_one_text_and_not_a_pair(encoder_folder):
    split = [{"title": title, "body": body, "label": n % 4} for n, (title, body) in enumerate(TEXT_PAIRS)]
    joined = [{"text": f"{row['title']} {row['body']}", "label": row["label"]} for row in split]
    assert evaluate(encoder_folder, split) == evaluate(encoder_folder, joined)


def test_pairs_of_ids_score_as_their_texts(cli, encoder_folder):
    write_rows([{"key": n, "title": text} for n, text in enumerate(FIRST)], "left.csv", ["key", "title"])
    write_rows([{"key": f"r{n}", "what": text} for n, text in enumerate(SECOND)], "right.xlsx", ["key", "what"])
    ids = [{"id1": n, "id2": f"r{n}", "label": row["label"]} for n, row in enumerate(PAIRS[:80])]
    write_rows(ids, "ids.csv", ["id1", "id2", "label"])
    expected = evaluate(encoder_folder, PAIRS[:80])
    left, right = (Texts.read(name, id_column="key") for name in ("left.csv", "right.xlsx"))
    assert evaluate(encoder_folder, ids, left=left, right=right) == expected

    command = ["evaluate", "--model", encoder_folder, "--input", "ids.csv"]
    alone = cli(*command)
    assert alone.status == 2 and "with --left and --right" in alone.err
    tables = ["--left", "left.csv", "--right", "right.xlsx", "--right_columns", "what", "--id_column", "key"]
    assert cli(*command, *tables).json == pytest.approx(expected)
