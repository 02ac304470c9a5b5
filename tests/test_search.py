import shutil
from pathlib import Path

import pandas
import pytest
from sentence_transformers import SentenceTransformer
from tiny import TEXTS
from transformers import AutoModel

from hf_pairs import Classifier, Encoder, search
from hf_pairs.matching.windows import split_windows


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


def test_a_query_file_has_its_ids_and_the_corpus_columns(cli, encoder_folder):
    Path("corpus.csv").write_text("id,what,note\na,my card,zebra crossing\nb,late order,red fox")
    Path("queries.csv").write_text("id,note,what\nq7,zebra crossing,late order")
    flags = ["search", "--model", encoder_folder, "--corpus", "corpus.csv", "--text_columns", "what"]
    hits = cli(*flags, "--query_file", "queries.csv", "--top_k", 10**30).rows
    assert [(hit["query_id"], hit["id"]) for hit in hits] == [("q7", "b"), ("q7", "a")]
    hits = cli(*flags, "--query", "no such thing", "my card", "--threshold", 0.9999).rows
    assert [(hit["query_id"], hit["id"]) for hit in hits] == [(2, "a")]


def test_frames_are_searched_by_their_rows_and_named_by_their_index(encoder_folder):
    corpus = pandas.DataFrame({"text": TEXTS[:20]}, index=range(100, 120))
    hits = search(encoder_folder, corpus, corpus.loc[[105, 111]], top_k=1)
    assert [(hit["query_id"], hit["id"]) for hit in hits] == [(105, 105), (111, 111)]


def test_long_texts_are_searched_whole_and_behind_their_banner(encoder_folder):
    encoder, banner = Encoder(encoder_folder), " ".join(TEXTS[100:130])
    corpus = [f"{banner} {text}" for text in TEXTS[:40:10]] + [" ".join(TEXTS[200:230])]
    last_window = split_windows(encoder, corpus)[4][-1]
    hits = list(search(encoder, corpus, [TEXTS[20], corpus[1], corpus[4], last_window], top_k=5))
    assert [hit["id"] for hit in hits[::5]] == [3, 2, 5, 5] and sorted(hit["id"] for hit in hits[:5]) == [1, 2, 3, 4, 5]
    assert [hit["score"] for hit in hits[::5]] == pytest.approx([1] * 4, abs=1e-5)


@pytest.mark.parametrize("text", [" ".join(TEXTS), "我的银行卡还没有到" * 50, "a-" * 400], ids=len)
def test_windows_fit_the_encoder_and_lose_nothing(encoder_folder, text):
    encoder = Encoder(encoder_folder)
    windows = split_windows(encoder, ["short", text])[1]
    assert "".join(windows).replace(" ", "") == text.replace(" ", "")
    assert max(map(len, encoder.tokenizer(windows)["input_ids"])) <= encoder.max_seq_length
