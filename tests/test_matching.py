import csv
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.preprocessing import normalize
from tiny import TEXTS, assert_same
from transformers import AutoModel

from hf_pairs import Classifier, Encoder, find_duplicates
from hf_pairs.data.sample import TICKETS
from hf_pairs.matching import neighbours


def unit_vectors(count, seed=0, size=24):
    return torch.nn.functional.normalize(torch.randn(count, size, generator=torch.manual_seed(seed))).numpy()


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
