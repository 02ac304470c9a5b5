import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, modules
from tiny import PAIRS, TEXTS, assert_same, save_tiny, tiny_tokenizer
from transformers import AutoModel, AutoModelForSequenceClassification

from hf_pairs import Classifier, Encoder, evaluate, find_duplicates
from hf_pairs.data.sample import TICKETS
from hf_pairs.inference import neighbours

FIRST, SECOND = ([row[name] for row in PAIRS[:80]] for name in ("sentence1", "sentence2"))
TEXT_PAIRS = list(zip(FIRST, SECOND, strict=True))


def unit_vectors(count, seed=0):
    return torch.nn.functional.normalize(torch.randn(count, 24, generator=torch.manual_seed(seed))).numpy()


def test_encode_writes_row_i_for_text_i(cli, encoder_folder):
    texts = [*TEXTS[:40], "", TEXTS[0], " ".join(TEXTS)]
    Path("a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    assert cli("encode", "--model", encoder_folder, "--input", "a.jsonl", "--output", "a.npy").status == 0
    assert_same(np.load("a.npy"), SentenceTransformer(encoder_folder).encode(texts))


def test_any_sentence_transformers_model_encodes(tiny):
    SentenceTransformer(modules=[modules.Transformer(tiny()), modules.Pooling(32, "weightedmean")]).save("weighted")
    for name in ("weighted", save_tiny("convbert", "convbert", embedding_size=32)):
        encoder = Encoder(name)
        assert_same(encoder.encode(TEXTS[:9]), SentenceTransformer(name).encode(TEXTS[:9]))
        assert encoder.fingerprint() != Encoder(tiny()).fingerprint()


@pytest.mark.parametrize("labels", [["LABEL_0"], ["duplicate", "not_duplicate"], ["a", "b", "c"]])
@pytest.mark.parametrize("model_type", ["bert", "convbert"])
def test_any_cross_encoder_predicts(model_type, labels):
    base = save_tiny(model_type, "base", embedding_size=32)
    AutoModelForSequenceClassification.from_pretrained(base, id2label=dict(enumerate(labels))).save_pretrained("cross")
    tiny_tokenizer(segments=len(labels) != 2).save_pretrained("cross")
    expected = CrossEncoder("cross").predict(TEXT_PAIRS, apply_softmax=len(labels) > 1).astype(float)
    assert_same(Classifier("cross").scores(TEXT_PAIRS), expected[:, 0] if len(labels) == 2 else expected)


def test_search_is_exact_and_its_cache_is_never_stale(cli, encoder_folder, classifier_folder):
    def search(*flags):
        return cli("search", "--model", "model", "--corpus", "corpus.txt", "--query", "where is my order", *flags)

    shutil.copytree(encoder_folder, "model")
    Path("corpus.txt").write_text("\n".join(TEXTS[:200]))
    first, stock = search("--top_k", 5), SentenceTransformer("model")
    best = stock.similarity(stock.encode(["where is my order"]), stock.encode(TEXTS[:200]))[0].topk(5)
    assert [(hit["id"], hit["text"]) for hit in first.rows] == [(row + 1, TEXTS[row]) for row in best.indices]
    assert [hit["score"] for hit in first.rows] == pytest.approx(best.values.tolist(), abs=1e-5)
    assert "Encoding 200" in first.err and "Encoding" not in search().err

    reranked = search("--classifier", classifier_folder).rows
    expected = Classifier(classifier_folder).scores([(hit["query"], hit["text"]) for hit in reranked])
    assert [hit["score"] for hit in reranked] == pytest.approx(sorted(expected, reverse=True), abs=1e-5)

    Path("corpus.txt").write_text("\n".join([*TEXTS[:199], "Where is my order"]))
    assert search().rows[0]["id"] == 200
    changed = AutoModel.from_pretrained("model")
    changed.embeddings.word_embeddings.weight.data[-1, 0] += 1
    changed.save_pretrained("model")
    assert "Encoding 200" in search().err


def test_exact_search_in_blocks_equals_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(neighbours, "_CORPUS_AT_ONCE", 33)
    monkeypatch.setattr(neighbours, "_QUERIES_AT_ONCE", 7)
    queries, corpus = unit_vectors(20), unit_vectors(100, 1)
    assert np.array_equal(neighbours.exact_neighbours(queries, corpus, 5)[1], np.argsort(-queries @ corpus.T)[:, :5])


def test_the_index_finds_planted_near_duplicates(monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_LIMIT", 100)
    monkeypatch.setattr(neighbours, "exact_neighbours", None)
    vectors = unit_vectors(5000)
    vectors[200:400] = (vectors[:200] + 0.3 * unit_vectors(200, 1)) / 1.09**0.5
    pairs, _ = neighbours.neighbour_pairs(vectors, 3)
    assert np.sum((pairs[:, 0] < 200) & (pairs[:, 1] == pairs[:, 0] + 200)) >= 190


def test_duplicates_form_groups_under_the_users_ids(cli, encoder_folder):
    texts = [*TEXTS[:20], *[TEXTS[0]] * 9, TEXTS[1].upper(), "", ""]
    Path("a.jsonl").write_text("\n".join(json.dumps({"id": f"T{n}", "text": text}) for n, text in enumerate(texts)))
    flags = ["--input", "a.jsonl", "--threshold", 0.99999, "--groups", "groups.jsonl"]
    pairs = cli("duplicates", "--model", encoder_folder, *flags).rows
    assert {(pair["id1"], pair["id2"], pair["group"]) for pair in pairs} == {
        ("T1", "T29", 2),
        *(("T0", f"T{n}", 1) for n in range(20, 29)),
    }
    groups = [json.loads(line) for line in Path("groups.jsonl").read_text().splitlines()]
    assert [row["text"] for row in groups if row["keep"]] == [*TEXTS[:20], "", ""] and groups[0]["size"] == 10


def test_a_classifier_decides_at_its_saved_threshold(encoder_folder, classifier_folder):
    classifier = Classifier(classifier_folder)
    found = find_duplicates(Encoder(encoder_folder), TEXTS, classifier)
    pairs = [(TEXTS[a], TEXTS[b]) for a, b in found.candidates]
    accepted = {pair for pair, row in zip(pairs, classifier.predict(pairs), strict=True) if row["prediction"] == "yes"}
    assert {(row["sentence1"], row["sentence2"]) for row in found.pairs()} == accepted and 0 < len(accepted) < len(
        pairs
    )


def test_pairs_to_label_lie_near_the_threshold_and_train_once_labelled(cli, tiny, encoder_folder):
    scores = find_duplicates(Encoder(encoder_folder), TEXTS).scores
    flags = ["--input", TICKETS, "--to_label", 40, "--threshold", np.median(scores), "--output", "label.csv"]
    cli("duplicates", "--model", encoder_folder, *flags)
    header, *rows = csv.reader(Path("label.csv").read_text("utf-8-sig").splitlines())
    distances = [float(row[-2]) - np.median(scores) for row in rows]
    assert len(rows) == 40 and min(distances) < 0 < max(distances) and np.abs(distances).max() < scores.std()
    with open("label.csv", "w") as file:
        csv.writer(file).writerows([header, *([*row[:-1], ("Yes", "no", "")[n % 3]] for n, row in enumerate(rows))])
    results = cli("pair-cls", "--model_name_or_path", tiny(), "--train_file", "label.csv", "--max_steps", 1).json
    assert (results["skipped_pairs"], results["positive_label"]) == (13, "Yes")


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


def test_evaluate_fits_its_measures_to_each_model(cli, files, encoder_folder, classifier_folder):
    both = cli("evaluate", "--model", encoder_folder, classifier_folder, "--input", files / "held.jsonl").json
    assert set(both[encoder_folder]) == {"average_precision", "roc_auc"}
    trained = json.loads(Path(classifier_folder, "all_results.json").read_text())
    assert both[classifier_folder] == pytest.approx({name: trained[f"test_{name}"] for name in both[classifier_folder]})
    assert set(cli("evaluate", "--model", encoder_folder, "--input", TICKETS).json) == {"map"}
    as_bits = [row | {"label": int(row["label"] == "yes")} for row in PAIRS[300:401]]
    assert evaluate(Classifier(classifier_folder), as_bits) == pytest.approx(both[classifier_folder])


def test_texts_stay_text(cli, tiny, classifier_folder):
    risky = ["<script>alert(1)</script>", "=SUM(A1)", "@cmd", "-2+3"]
    rows = [
        {"text_a": f"{risky[n % 4]} {n} <script>", "text_b": risky[n % 3], "label": ["<b>$x$", "$^"][n % 2]}
        for n in range(60)
    ]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = cli("predict", "--model", classifier_folder, "--input", "a.jsonl").rows
    assert [row["text_a"] for row in found] == [row["text_a"] for row in rows]
    cli("predict", "--model", classifier_folder, "--input", "a.jsonl", "--output", "a.csv")
    cells = [row[1] for row in csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines())]
    assert cells[1:4] == [risky[0], "'=SUM(A1)", "'@cmd"]
    for verb, plots, own in (("tsdae", 2, []), ("pair-cls", 6, ["--test_file", "a.jsonl"])):
        cli(
            verb,
            "--model_name_or_path",
            tiny(),
            "--train_file",
            "a.jsonl",
            "--max_steps",
            2,
            "--output_dir",
            verb,
            *own,
        )
        page = Path(verb, "report.html").read_text()
        assert (
            "&lt;script&gt;" in page
            and "<script" not in page
            and "<b>$" not in page
            and "//" not in page.partition("<img")[0]
        )
        assert page.count('src="data:image/svg+xml') == page.count("src=") == plots
