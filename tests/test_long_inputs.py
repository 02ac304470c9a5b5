"""Texts and pairs that are over a model's limit."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from test_noise_and_packing import trained_tokenizer
from tiny import TEXTS, UNSPACED, assert_same, tiny_tokenizer
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer

from hf_pairs import Classifier, Encoder
from hf_pairs.batching import tokenizing
from hf_pairs.inference.long_pairs import PairFitter

TOKENIZER = tiny_tokenizer()
BANNER, MIDDLE, FOOTER = (" ".join(TEXTS[start : start + 12]) for start in (0, 12, 24))
DIFFERING = {
    "the end": (f"{BANNER} My card is late.", f"{BANNER} Send a refund."),
    "the middle": (f"{BANNER} My card is late. {FOOTER}", f"{BANNER} Send a refund. {FOOTER}"),
    "a number": (f"{BANNER} Send 5 to me. {FOOTER}", f"{BANNER} Send 7 to me. {FOOTER}"),
    "an addition": (BANNER, f"{BANNER} Send a refund."),
    "the order": (f"{BANNER} {MIDDLE} {FOOTER}", f"{BANNER} {FOOTER} {MIDDLE}"),
    "swapped answers": (f"{BANNER} Yes. {BANNER} No. {BANNER}", f"{BANNER} No. {BANNER} Yes. {BANNER}"),
    "no spaces": (UNSPACED[0] * 9 + "。我的银行卡", UNSPACED[0] * 9 + "。请帮我查"),
}


def read(pair, limit=66):
    """The tokens of each text that reach the model."""
    encoding = TOKENIZER(*PairFitter(TOKENIZER, limit).fit(pair), truncation=True, max_length=limit).encodings[0]
    tokens = list(zip(encoding.tokens, encoding.sequence_ids, strict=True))
    return [[token for token, side in tokens if side == own] for own in (0, 1)]


@pytest.mark.parametrize("difference", DIFFERING)
def test_a_difference_anywhere_changes_the_score(classifier_folder, difference):
    first, second = DIFFERING[difference]
    ours, theirs = read((first, second))
    assert ours and theirs and ours != theirs
    same, different = Classifier(classifier_folder).logits([(first, first), (first, second)])
    assert abs(same - different) > 1e-4


def test_only_the_sentences_that_differ_are_read():
    assert PairFitter(TOKENIZER, 128).fit(DIFFERING["the middle"]) == ("My card is late.", "Send a refund.")
    assert PairFitter(TOKENIZER, 128).fit(DIFFERING["a number"]) == ("Send 5 to me.", "Send 7 to me.")


@given(st.sets(st.integers(0, 299), min_size=1, max_size=8), st.integers(0, 99))
def test_every_one_of_a_few_changed_words_is_read(places, seed):
    words = random.Random(seed).choices(["my", "order", "is", "late", "card", "late."], k=300)
    marks = dict(zip(sorted(places), "23456789", strict=False))
    changed = [marks.get(place, word) for place, word in enumerate(words)]
    assert set(marks.values()) <= set(read((" ".join(words), " ".join(changed)))[1])


@given(st.text(max_size=200), st.text(max_size=200), st.integers(5, 40))
def test_a_pair_is_counted_and_changed_only_if_it_is_too_long(first, second, limit):
    fitter = PairFitter(TOKENIZER, limit)
    fitted = fitter.fit((first, second))
    fits = len(TOKENIZER([first], [second])["input_ids"][0]) <= limit
    assert fitter.cut == (not fits)
    assert fitted == (first, second) or not fits


def test_a_short_query_and_texts_that_share_nothing_are_cut_as_cross_encoder_cuts_them(classifier_folder):
    pairs = [(TEXTS[0], BANNER), ("my order " * 50, "is late " * 50)]
    assert_same(
        Classifier(classifier_folder).scores(pairs), CrossEncoder(classifier_folder).predict(pairs).astype(float)
    )


def test_predict_counts_the_pairs_that_it_cut(cli, classifier_folder):
    pairs = [(BANNER, BANNER), DIFFERING["the end"], ("my order", "my card"), DIFFERING["the end"]]
    Path("a.jsonl").write_text("\n".join(json.dumps({"sentence1": a, "sentence2": b}) for a, b in pairs))
    result = cli("predict", "--model", classifier_folder, "--input", "a.jsonl")
    assert result.err.count("3 pair(s) are over the model's 66 tokens") == 1
    assert [(row["sentence1"], row["sentence2"]) for row in result.rows] == pairs
    assert [row["probability"] for row in result.rows] == pytest.approx(Classifier(classifier_folder).scores(pairs))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", [None, ByteLevelBPETokenizer, SentencePieceBPETokenizer])
def test_clipping_changes_no_token_that_is_kept(kind, side):
    tokenizer = trained_tokenizer(kind) if kind else tiny_tokenizer()
    tokenizer.truncation_side = side
    texts = [" ".join(TEXTS), "".join(UNSPACED) * 100, "a" * 5000, " " * 3000 + BANNER * 9, ("x" * 150 + " ") * 99, ""]
    found, _ = tokenizing.tokenize_cut(tokenizer, texts, 20)
    assert [ids.tolist() for ids in found] == tokenizer(texts, truncation=True, max_length=20)["input_ids"]


def test_the_tokenizer_holds_a_bounded_part_of_long_texts(encoder_folder, monkeypatch):
    monkeypatch.setattr(tokenizing, "_CHARACTERS_AT_ONCE", 50_000)
    texts = [" ".join(TEXTS[start:] + TEXTS * 3)[:23_000] for start in range(40)]
    encoder, held = Encoder(encoder_folder), []
    tokenize = type(encoder.tokenizer).__call__

    def counting(self, batch, **options):
        held.append(len("".join(batch)))
        return tokenize(self, batch, **options)

    with monkeypatch.context() as patch:
        patch.setattr(type(encoder.tokenizer), "__call__", counting)
        vectors = encoder.encode(texts)
    assert np.max(held) < 5000
    assert_same(vectors, SentenceTransformer(encoder_folder).encode(texts))


@pytest.mark.parametrize("pooling", ["mean", "weightedmean"])
def test_room_is_the_number_of_a_texts_own_tokens_that_are_read(tiny, pooling):
    parts = [modules.Transformer(tiny()), modules.Pooling(32, pooling)]
    SentenceTransformer(modules=parts, prompts={"query": "my order: "}).save("model")
    encoder = Encoder("model")
    assert (encoder.room(), encoder.room("query")) == (64, 61)
    texts = ["my " * count + word for count in (60, 61) for word in ("card", "late")]
    vectors = encoder.encode(texts, role="query")
    assert [np.allclose(*vectors[at : at + 2], atol=1e-6) for at in (0, 2)] == [False, True]
    assert len(encoder.plain_tokenizer.encode("my " * 100, add_special_tokens=False)) == 100
