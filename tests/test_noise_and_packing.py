import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import TEXTS, UNSPACED, tiny_tokenizer
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer, processors
from transformers import PreTrainedTokenizerFast

from hf_pairs import DataCollatorForDenoising
from hf_pairs.batching.bags import bag_targets
from hf_pairs.batching.noise import NOISES
from hf_pairs.batching.packing import pack, round_up_size, token_batches
from hf_pairs.batching.words import FIXED, START, split_sentences

TOKENIZER = tiny_tokenizer()
WORDS = ["my", "password", "subscription", "order", "is", "delivery", "late", "can't"]
LENGTHS = st.lists(st.integers(1, 300), min_size=1, max_size=80).map(np.array)


def trained_tokenizer(kind):
    backend = kind()
    backend.train_from_iterator(TEXTS + UNSPACED, vocab_size=400, min_frequency=1, special_tokens=["<s>", "</s>"])
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="module", params=[None, ByteLevelBPETokenizer, SentencePieceBPETokenizer])
def tokenizer(request):
    return trained_tokenizer(request.param) if request.param else TOKENIZER


def damaged(texts, epoch=0, tokenizer=TOKENIZER, **settings):
    found = DataCollatorForDenoising(tokenizer, **settings).damage([{"text": text, "epoch": epoch} for text in texts])
    return [tokenizer.decode(ids[1:-1]).replace(" ' ", "'").strip() for ids in found]


@given(LENGTHS, st.booleans())
def test_packing_keeps_every_token_in_order(lengths, static):
    tokens = np.arange(1, lengths.sum() + 1)
    rows = pack(lengths, static, input_ids=tokens)
    flat, width = {name: tensor.flatten().numpy() for name, tensor in rows.items()}, rows["input_ids"].shape[1]
    for index, (start, sentence) in enumerate(zip(flat["starts"], np.split(tokens, np.cumsum(lengths)), strict=False)):
        span = slice(start, start + len(sentence))
        assert start % width + len(sentence) <= width
        assert flat["input_ids"][span].tolist() == sentence.tolist()
        assert flat["position_ids"][span].tolist() == list(range(len(sentence)))
        assert set(flat["sentence_ids"][span]) == {index}
    assert (flat["sentence_ids"] < len(lengths)).sum() == len(tokens)


@pytest.mark.parametrize(("batch", "mean", "fill"), [(8, 15, 0.88), (64, 15, 0.96), (32, 53, 0.92)])
def test_rows_are_nearly_full_and_static_shapes_are_few(batch, mean, fill):
    batches = np.random.default_rng(0).gamma(9, mean / 9, (200, batch)).astype(int) + 1
    assert batches.sum() / sum(pack(lengths)["position_ids"].numel() for lengths in batches) > fill
    assert len({pack(lengths, static=True)["position_ids"].shape for lengths in batches}) <= 8


@given(st.integers(1, 10**6))
def test_rounding_a_size_up_adds_an_eighth_at_most(size):
    assert size <= round_up_size(size) <= size * 9 / 8


@given(LENGTHS)
def test_token_batches_hold_each_input_once(lengths):
    batches = list(token_batches(lengths, 200))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths))) and all(map(len, batches))


@pytest.mark.parametrize("ratio", [0.0, 0.3, 0.6, 0.8])
def test_the_deletion_rate_is_the_setting(tokenizer, ratio):
    texts = [" ".join(np.random.default_rng(seed).choice(WORDS, 25)) for seed in range(600)]
    kept = [word for text in damaged(texts, tokenizer=tokenizer, noise_ratio=ratio) for word in text.split()]
    assert 1 - len(kept) / (25 * 600) == pytest.approx(ratio, abs=0.012)
    assert set(kept) == set(WORDS)  # whole words only


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12), st.floats(0, 0.999), st.integers(0, 99))
def test_deletion_keeps_one_word_or_more_in_order(words, ratio, epoch):
    kept, remaining = damaged([" ".join(words)], epoch, noise_ratio=ratio)[0].split(), iter(words)
    assert kept and all(word in remaining for word in kept)


@given(st.lists(st.text(max_size=60), min_size=1, max_size=5), st.sampled_from(NOISES), st.booleans())
def test_any_text_keeps_its_frame_and_its_limit(texts, noise, treebank):
    collator = DataCollatorForDenoising(TOKENIZER, noise, max_length=16, treebank=treebank)
    assert all(ids[0] == 0 and ids[-1] == 2 and len(ids) <= 16 for ids in collator.damage(texts))
    assert len(collator(texts)["starts"]) == len(texts)


def test_the_other_noises():
    words = "my order is late and the delivery of this subscription never came to our old address".split()
    text = " ".join(words)
    found = {noise: [damaged([text], epoch, noise=noise)[0].split() for epoch in range(200)] for noise in NOISES}
    assert all(sorted(swapped) == sorted(words) for swapped in found["swap"]) and words not in found["swap"][:20]
    assert np.mean(np.array(found["mask"]) == "[MASK]") == pytest.approx(0.6, abs=0.03)
    assert np.mean(np.array(found["replace"]) != words) == pytest.approx(0.6, abs=0.03)
    assert np.mean([len(added) / len(words) - 1 for added in found["add"]]) == pytest.approx(0.6, abs=0.03)
    remaining = iter(found["add"][0])
    assert all(word in remaining for word in words)


@pytest.mark.parametrize("treebank", [False, True])
@pytest.mark.parametrize("text", UNSPACED)
def test_scripts_without_spaces_get_noise(tokenizer, text, treebank):
    found = [damaged([text], epoch, tokenizer, treebank=treebank)[0].replace(" ", "") for epoch in range(60)]
    assert np.mean([len(part.replace("#", "")) for part in found]) / len(text) == pytest.approx(0.42, abs=0.1)
    assert "\ufffd" not in "".join(found)  # no character loses some of its bytes


def test_noise_follows_the_seed_and_epoch_but_not_the_batch():
    first = damaged(TEXTS[:20])
    assert first == damaged(TEXTS[:20]) == damaged(TEXTS[:7]) + damaged(TEXTS[7:20])
    assert first != damaged(TEXTS[:20], epoch=1) and first != damaged(TEXTS[:20], seed=1)


def test_without_an_epoch_a_new_batch_brings_new_noise():
    collator = DataCollatorForDenoising(TOKENIZER)
    assert len({tuple(collator.damage([TEXTS[0], other])[0]) for other in TEXTS[1:20]}) > 10


@pytest.mark.parametrize(("treebank", "words"), [(False, 8), (True, 5)])
def test_word_boundaries(treebank, words):
    starts = DataCollatorForDenoising(TOKENIZER, treebank=treebank).tokenize(["I can't mix-up 3.5"])["word_starts"][0]
    assert (starts == START).sum() == words and starts[0] == starts[-1] == FIXED


def test_a_prompt_is_never_damaged():
    assert all(text.startswith("my order : ") for text in damaged(TEXTS[:30], prompt="my order: "))


def test_splitting_sentences():
    document = "Dr. Lee paid $3.50 for\nit. Was it late? Yes!\n\nNo full stop\n\n卡没到。请查一下！"
    expected = ["Dr. Lee paid $3.50 for it.", "Was it late?", "Yes!", "No full stop", "卡没到。", "请查一下！"]
    assert split_sentences(document) == expected


def test_a_bag_mixes_in_its_nearest_neighbours_tokens():
    ids = [[0, 5, 6, 2], [0, 5, 7, 2], [0, 8, 9, 2], [0, 2]]
    starts = [[FIXED, *[START] * (len(row) - 2), FIXED] for row in ids]

    def bags(*vectors):
        found = bag_targets(ids, starts, np.ones(10), 0.5, *vectors)
        return [dict(zip(*row, strict=True)) for row in zip(found["bag_ids"], found["bag_weights"], strict=True)]

    assert bags()[0] == pytest.approx({5: 0.5, 6: 0.25, 7: 0.25})
    assert set(bags()[2]) == {8, 9} and bags()[3] == {}
    assert set(bags(np.array([[1.0, 0], [0, 1], [1, 0.1], [0, 1]]))[0]) == {5, 6, 8, 9}
