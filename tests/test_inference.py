import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from huggingface_hub import constants
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, modules
from tiny import PAIRS, TEXTS, assert_same, save_tiny, tiny_config, tiny_tokenizer
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.utils import logging as hf_logging

from hf_pairs import Classifier, Encoder, InputError, evaluate, find_duplicates, search
from hf_pairs.inference import cache
from hf_pairs.inference.backends.packed import PackedEncoder
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.inference.progress import CHUNK, progress_bar

FIRST, SECOND = ([row[name] for row in PAIRS[:80]] for name in ("sentence1", "sentence2"))
TEXT_PAIRS = list(zip(FIRST, SECOND, strict=True))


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


def test_a_language_model_that_answers_yes_or_no_predicts():
    tokenizer = tiny_tokenizer(segments=False)
    tokenizer.add_tokens(["yes", "no"])
    config = tiny_config("qwen3", vocab_size=len(tokenizer), num_key_value_heads=2, max_position_embeddings=128)
    for part in (AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained("judge")
    expected = CrossEncoder("judge").predict(TEXT_PAIRS[:1]).astype(float)
    assert_same(Classifier("judge").scores(TEXT_PAIRS[:1]), expected)


def test_cached_vectors_are_right_whatever_was_cached_before(encoder_folder, caplog):
    encoder, generator = Encoder(encoder_folder), np.random.default_rng(0)
    expected = encoder.encode(TEXTS, normalize=True)
    for size in (30, 30, 5, 60, 9, 9, 9, 9, 9, 9, 9, 9, 9, 100):
        rows = generator.permutation(len(TEXTS))[:size]
        assert_same(cached_vectors(encoder, [TEXTS[row] for row in rows]), expected[rows])
        assert len(list(Path(constants.HF_ASSETS_CACHE).rglob("*.npy"))) <= 8
    cached_vectors(encoder, TEXTS)
    (only,) = Path(constants.HF_ASSETS_CACHE).rglob("*.npy")
    only.write_bytes(only.read_bytes()[:1000])
    assert_same(cached_vectors(encoder, TEXTS), expected)
    shutil.rmtree(constants.HF_ASSETS_CACHE)
    Path(constants.HF_ASSETS_CACHE).touch()
    assert_same(cached_vectors(encoder, TEXTS), expected)
    assert "can't be cached" in caplog.text


def test_a_stopped_search_keeps_the_vectors_that_it_has(cli, encoder_folder):
    Path("a.txt").write_text("\n".join(f"order {n}" for n in range(CHUNK + 10)))
    flags, encode = ["search", "--model", encoder_folder, "--corpus", "a.txt", "--query", "order"], PackedEncoder.embed

    def stop_at_the_end(self, texts, *rest):
        if len(texts) == 10:
            raise KeyboardInterrupt
        return encode(self, texts, *rest)

    with patch.object(PackedEncoder, "embed", stop_at_the_end):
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


def cache_files():
    return list(Path(constants.HF_ASSETS_CACHE).rglob("*.npy"))


def test_the_cache_is_private_and_bounded_in_bytes(encoder_folder, monkeypatch):
    entry, header = 16 + 32 * 4, 256
    monkeypatch.setattr(cache, "VECTORS", replace(cache.VECTORS, most_bytes=50 * entry))
    encoder = Encoder(encoder_folder)
    for texts in (TEXTS[:20], TEXTS[20:40], TEXTS[40:60], TEXTS, TEXTS[:3] * 2, []):
        assert_same(cached_vectors(encoder, texts), encoder.encode(texts, normalize=True))
        assert 0 < sum(path.stat().st_size for path in cache_files()) <= 50 * entry + header
        assert all(path.stat().st_mode & 0o077 == 0 for file in cache_files() for path in (file, file.parent))


@pytest.mark.parametrize("place", [0, 20, 60, 300, -5])
def test_a_cache_with_a_changed_byte_is_rebuilt(encoder_folder, place):
    encoder = Encoder(encoder_folder)
    expected = cached_vectors(encoder, TEXTS[:20])
    (path,) = cache_files()
    sound = path.read_bytes()
    damaged = bytearray(sound)
    damaged[place] ^= 0x55
    path.write_bytes(damaged)
    assert_same(cached_vectors(encoder, TEXTS[:20]), expected)
    assert [path.read_bytes() for path in cache_files()] == [sound]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_bar_shows_only_in_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with progress_bar(9, "texts", shown=True) as bar:
        bar.refresh()
    assert ("texts" in stream.getvalue()) == is_terminal


def test_loading_a_model_writes_no_bar(encoder_folder, classifier_folder, capfd):
    hook = hf_logging.set_tqdm_hook(None)
    capfd.readouterr()
    Encoder(encoder_folder), Classifier(classifier_folder)
    hf_logging.set_tqdm_hook(hook)
    assert capfd.readouterr().err == ""


def test_what_a_backend_without_torch_needs_imports_no_torch():
    script = (
        "import sys, hf_pairs.inference.cache; sys.exit(' '.join({'torch', 'transformers'} & {*sys.modules}) or None)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize(
    "wrap",
    [
        lambda texts: pd.DataFrame({"id": [7, 8, 9], "text": texts}, index=[5, 3, 1]),
        lambda texts: pd.Series(texts, index=[5, 3, 1]),
        lambda texts: Dataset.from_dict({"text": texts}),
        lambda texts: DatasetDict(train=Dataset.from_dict({"text": texts})),
        lambda texts: {"text": texts},
        lambda texts: np.array(texts, dtype=object),
        lambda texts: [float("nan") if text is None else text for text in texts],
        iter,
    ],
)
def test_encode_takes_what_notebooks_hold(encoder_folder, wrap):
    encoder = Encoder(encoder_folder)
    assert_same(encoder.encode(wrap([TEXTS[0], None, TEXTS[1]])), encoder.encode([TEXTS[0], "", TEXTS[1]]))


@pytest.mark.parametrize(
    "wrap", [pd.DataFrame, Dataset.from_dict, dict, lambda table: zip(*table.values(), strict=True)]
)
def test_scores_takes_what_notebooks_hold(classifier_folder, wrap):
    classifier = Classifier(classifier_folder)
    assert_same(classifier.scores(wrap({"sentence1": FIRST, "sentence2": SECOND})), classifier.scores(TEXT_PAIRS))
    with pytest.raises(InputError, match="2 lacks a text"):
        classifier.scores(wrap({"sentence1": FIRST[:3], "sentence2": ["a", None, "b"]}))


@pytest.mark.parametrize("texts", [["ab", "cd"], ("my order", "my card"), pd.DataFrame({"text": TEXTS[:3]})])
def test_single_texts_are_not_taken_for_pairs(classifier_folder, texts):
    with pytest.raises(InputError):
        Classifier(classifier_folder).scores(texts)


def test_the_commands_predict_true_and_false_for_such_labels(cli, tiny):
    Path("a.jsonl").write_text("\n".join(json.dumps(row | {"label": row["label"] == "yes"}) for row in PAIRS[:60]))
    flags = ["--model_name_or_path", tiny(), "--train_file", "a.jsonl", "--max_steps", 1, "--output_dir", "out"]
    assert cli("pair-cls", *flags).status == 0
    assert {type(row["prediction"]) for row in cli("predict", "--model", "out", "--input", "a.jsonl").rows} == {bool}


def test_results_that_are_not_finite_are_refused(encoder_folder, classifier_folder):
    encoder, classifier = Encoder(encoder_folder), Classifier(classifier_folder)
    for runner in (encoder, classifier):
        runner.backend.model.get_input_embeddings().weight.data[0] = float("nan")
    with pytest.raises(InputError, match="vectors that aren't finite"):
        cached_vectors(encoder, TEXTS[:3])
    with pytest.raises(InputError, match="scores that aren't finite"):
        classifier.scores(TEXT_PAIRS)
    assert cache_files() == []


def test_models_of_sentence_transformers_in_memory_run_and_others_are_refused(encoder_folder, classifier_folder):
    assert_same(Encoder(SentenceTransformer(encoder_folder)).encode(FIRST), Encoder(encoder_folder).encode(FIRST))
    expected = Classifier(classifier_folder).scores(TEXT_PAIRS)
    assert_same(Classifier(CrossEncoder(classifier_folder)).scores(TEXT_PAIRS), expected)
    for runner in (Encoder, Classifier):
        with pytest.raises(InputError, match="not NoneType"):
            runner(None)
