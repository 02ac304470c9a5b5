import csv
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from datasets import Dataset
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, modules
from sklearn.preprocessing import normalize
from tiny import PAIRS, TEXTS, assert_same, save_tiny, tiny_config, tiny_tokenizer
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from hf_pairs import Classifier, Encoder, evaluate, find_duplicates, search
from hf_pairs.data.sample import TICKETS
from hf_pairs.inference import neighbours
from hf_pairs.inference.batches import CHUNK
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.reports.plots import _pair_figures

FIRST, SECOND = ([row[name] for row in PAIRS[:80]] for name in ("sentence1", "sentence2"))
TEXT_PAIRS = list(zip(FIRST, SECOND, strict=True))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")


def unit_vectors(count, seed=0, size=24):
    return torch.nn.functional.normalize(torch.randn(count, size, generator=torch.manual_seed(seed))).numpy()


def test_encode_writes_row_i_for_text_i(cli, encoder_folder):
    texts = [*TEXTS[:40], "", TEXTS[0], " ".join(TEXTS)]
    Path("a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    result = cli("encode", "--model", encoder_folder, "--input", "a.jsonl", "--output", "a.npy")
    assert result.status == 0 and "1 text(s) are over" in result.err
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
    classifier = Classifier("cross")
    assert_same(classifier.scores(TEXT_PAIRS), expected[:, 0] if len(labels) == 2 else expected)
    assert [classifier.may_cut("my " * count) for count in (31, 32)] == [False, True]  # of 66 tokens, 3 special


def test_a_language_model_that_answers_yes_or_no_predicts():
    tokenizer = tiny_tokenizer(segments=False)
    tokenizer.add_tokens(["yes", "no"])
    config = tiny_config("qwen3", vocab_size=len(tokenizer), num_key_value_heads=2, max_position_embeddings=128)
    for part in (AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained("judge")
    expected = CrossEncoder("judge").predict(TEXT_PAIRS[:1]).astype(float)
    assert_same(Classifier("judge").scores(TEXT_PAIRS[:1]), expected)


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
    edited = search()
    assert edited.rows[0]["id"] == 200 and "Encoding 1 texts; 199 more are cached" in edited.err
    changed = AutoModel.from_pretrained("model")
    changed.embeddings.word_embeddings.weight.data[-1, 0] += 1
    changed.save_pretrained("model")
    assert "Encoding 200" in search().err


def test_search_gives_each_row_of_a_repeated_text_and_skips_empty_queries(cli, encoder_folder):
    Path("corpus.csv").write_text("id,text\na,my card\nb,late order\nc,\nd,late order\ne,late order")
    Path("queries.csv").write_text("asked,by\nlate order,x\n,y\nmy card,z")
    flags = ["search", "--model", encoder_folder, "--corpus", "corpus.csv", "--top_k", 2]
    assert "--query_columns" in cli(*flags, "--query_file", "queries.csv").err
    hits = cli(*flags, "--query_file", "queries.csv", "--query_columns", "asked").rows
    assert [(hit["rank"], hit["id"]) for hit in hits] == [(1, "b"), (2, "d"), (1, "a"), (2, "b")]
    assert "query is empty" in cli(*flags, "--query", " ").err


def test_cached_vectors_are_right_whatever_was_cached_before(encoder_folder, caplog):
    encoder, generator = Encoder(encoder_folder), np.random.default_rng(0)
    expected = encoder.encode(TEXTS, normalize=True)
    for size in (30, 30, 5, 60, 9, 9, 9, 9, 9, 9, 9, 9, 9, 100):
        rows = generator.permutation(len(TEXTS))[:size]
        assert_same(cached_vectors(encoder, [TEXTS[row] for row in rows]), expected[rows])
        assert len(list(Path("cache").rglob("*.npy"))) <= 8
    cached_vectors(encoder, TEXTS)
    (only,) = Path("cache").rglob("*.npy")
    only.write_bytes(only.read_bytes()[:1000])
    assert_same(cached_vectors(encoder, TEXTS), expected)
    shutil.rmtree("cache")
    Path("cache").touch()
    assert_same(cached_vectors(encoder, TEXTS), expected)
    assert "can't be cached" in caplog.text


def test_a_stopped_search_keeps_the_vectors_that_it_has(cli, encoder_folder):
    Path("a.txt").write_text("\n".join(f"order {n}" for n in range(CHUNK + 10)))
    flags, encode = ["search", "--model", encoder_folder, "--corpus", "a.txt", "--query", "order"], Encoder._encode

    def stop_at_the_end(self, texts, *rest):
        if len(texts) == 10:
            raise KeyboardInterrupt
        return encode(self, texts, *rest)

    with patch.object(Encoder, "_encode", stop_at_the_end):
        assert cli(*flags).status == 130
    assert f"Encoding 10 texts; {CHUNK} more are cached" in cli(*flags).err


@pytest.mark.parametrize("kind", ["prompts", "prompts left out of the pooling", "lengths", "routes", "static"])
def test_queries_and_documents_are_encoded_as_the_model_asks(tiny, kind):
    def stack(mode="mean", include_prompt=True, **settings):
        return [modules.Transformer(tiny(), **settings), modules.Pooling(32, mode, include_prompt=include_prompt)]

    parts = {
        "prompts": stack,
        "prompts left out of the pooling": lambda: stack(include_prompt=False),
        "lengths": lambda: stack(query_length=7),
        "routes": lambda: [modules.Router.for_query_document(stack("cls"), stack())],
        "static": lambda: [modules.StaticEmbedding(tiny_tokenizer(), embedding_dim=8)],
    }[kind]()
    SentenceTransformer(modules=parts, prompts={"query": "find it: ", "document": "a note: "}).save("model")
    ours, stock = Encoder("model"), SentenceTransformer("model")
    assert_same(ours.encode(TEXTS[:9]), stock.encode(TEXTS[:9]))
    find_duplicates(ours, TEXTS[1:50])  # whose cached vectors have no prompt
    best = stock.similarity(stock.encode_query(TEXTS[:1]), stock.encode_document(TEXTS[1:50]))[0].topk(10).values
    assert [hit["score"] for hit in search(ours, TEXTS[1:50], TEXTS[0])] == pytest.approx(best.tolist(), abs=1e-5)
    queries = [{"query": TEXTS[n], "positive": TEXTS[n + 1 : n + 3], "negative": TEXTS[90:110]} for n in range(20)]
    assert evaluate(ours, queries)["map"] == pytest.approx(evaluation.RerankingEvaluator(queries)(stock)["map"])


@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 80), st.booleans())
def test_exact_search_in_tiles_equals_the_whole_matrix(side, size, k, mirrored):
    corpus = unit_vectors(size, 1)
    queries = corpus if mirrored else unit_vectors(20)
    with patch.dict(neighbours._TILE, cpu=side):
        cosines, rows = neighbours.exact_neighbours(queries, corpus, k)
    assert_same(cosines, -np.sort(-queries @ corpus.T)[:, :k])
    assert_same(np.take_along_axis(queries @ corpus.T, rows, 1), cosines)
    assert all(len(set(row)) == len(row) for row in rows.tolist())


@pytest.mark.parametrize(("size", "common"), [(24, 0), (24, 3), (27, 0)])
def test_the_index_finds_planted_near_duplicates(monkeypatch, size, common):
    """With a large `common` part, all of the vectors point much the same way."""
    monkeypatch.setattr(neighbours, "EXACT_LIMIT", 100)
    monkeypatch.setattr(neighbours, "exact_neighbours", None)
    vectors = unit_vectors(10_000, size=size)
    vectors[200:400] = (vectors[:200] + 0.3 * unit_vectors(200, 1, size)) / 1.09**0.5
    vectors = normalize(vectors + common * unit_vectors(1, 2, size))
    pairs, cosines = neighbours.neighbour_pairs(vectors, 3)
    assert np.sum((pairs[:, 0] < 200) & (pairs[:, 1] == pairs[:, 0] + 200)) >= 190
    assert_same(cosines, np.vecdot(*vectors[pairs.T]))


@pytest.mark.parametrize("top_k", [1, 2, 5])
@pytest.mark.parametrize("share", [0.5, 0.9, 0.99])
def test_no_two_kept_rows_are_duplicates(encoder_folder, top_k, share):
    """Each text comes in seven spellings with one vector, which fill each other's lists of neighbours."""
    texts = [text.replace(" ", " " * gap, 1) for gap in range(1, 8) for text in TEXTS[:60]]
    encoder = Encoder(encoder_folder)
    vectors = encoder.encode(texts, normalize=True)
    threshold = np.quantile((vectors[:60] @ vectors[:60].T)[np.triu_indices(60, 1)], share) + 1e-5
    found = find_duplicates(encoder, texts, threshold=threshold, top_k=top_k)
    kept = vectors[[row["keep"] for row in found.groups()]]
    assert np.triu(kept @ kept.T, 1).max() < threshold
    assert np.vecdot(*vectors[found.accepted[0].T]).min() > threshold - 1e-6
    assert len(np.unique(found.candidates, axis=0)) == len(found.candidates)


BANNER = " ".join(text for text in TEXTS[100:160] if text.endswith("?"))


@pytest.mark.parametrize("pooling", ["mean", "weightedmean"])  # the second runs in sentence-transformers
@pytest.mark.parametrize("copies", [1, 8])
def test_long_texts_that_begin_alike_are_duplicates_only_if_the_rest_is(tiny, pooling, copies):
    """The tokenizer ignores case, so each message has a twin, or so many that they fill each other's lists."""
    SentenceTransformer(modules=[modules.Transformer(tiny()), modules.Pooling(32, pooling)]).save("model")
    encoder = Encoder("model")
    messages = [text[:n].swapcase() + text[n:] for n in range(copies + 1) for text in TEXTS[:20]]
    messages = list(dict.fromkeys(["", *messages]))
    found = find_duplicates(encoder, [f"{BANNER} {message}" for message in messages], threshold=0.99999)
    expected = list(dict.fromkeys(map(str.lower, messages)))
    assert found.group_numbers.tolist() == [expected.index(message.lower()) + 1 for message in messages]


def test_a_classifier_reads_where_long_texts_differ(encoder_folder, classifier_folder):
    classifier, texts = Classifier(classifier_folder), [f"{BANNER} {text}" for text in TEXTS[:12]]
    found = find_duplicates(Encoder(encoder_folder), texts, classifier, threshold=0, top_k=11)
    starts, messages = (classifier.scores([(t[a], t[b]) for a, b in found.candidates]) for t in (texts, TEXTS))
    assert_same(found.scores, np.minimum(starts, messages))
    assert len(starts) == 66 and (messages < starts - 0.01).any()
    copies = (BANNER, f"{BANNER} Any news?")
    assert_same(find_duplicates(Encoder(encoder_folder), copies, classifier, 0).scores, classifier.scores([copies]))


@pytest.mark.parametrize(
    ("endings", "groups"),
    [
        (["", "Any news?"], [1, 1]),
        (["Ticket 12.", "Ticket 345."], [1, 1]),
        (["", " ".join(TEXTS[:10])], [1, 2]),
        (["", "Card stolen", "Need a refund"], [1, 2, 3]),
    ],
)
def test_a_long_text_keeps_its_near_copies_unless_it_is_a_banner(tiny, endings, groups):
    found = find_duplicates(Encoder(tiny()), [f"{BANNER} {ending}" for ending in endings], threshold=0.99999)
    assert found.group_numbers.tolist() == groups


@pytest.mark.parametrize("count", [1, 3])
def test_one_distinct_text_is_one_group(encoder_folder, classifier_folder, count):
    found = find_duplicates(Encoder(encoder_folder), ["hello"] * count, Classifier(classifier_folder))
    assert [row["group"] for row in found.groups()] == [1] * count and len(list(found.pairs())) == count - 1
    assert found.to_label(5) == []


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


@pytest.mark.parametrize(("threshold", "point"), [(0.21, [[0.5, 1.0]]), (0.89, [[0.0, 0.5]]), (0.95, [])])
def test_the_report_marks_the_point_that_the_threshold_gives(threshold, point):
    scored = {"predictions": [0.9, 0.88, 0.87, 0.2, 0.19, 0.88], "targets": [1, 0, 1, 0, 0, 0]}
    run = {"scored": scored, "settings": {"classes": [0, 1]}, "results": {"threshold": threshold}}
    assert dict(_pair_figures(run))["ROC curve"].lines[1].get_xydata().tolist() == point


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
