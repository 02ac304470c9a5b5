import json
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation
from tiny import PAIRS, TEXTS

from hf_pairs import Classifier, Encoder, evaluate
from hf_pairs.data.sample import TICKETS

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
