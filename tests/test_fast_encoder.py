import json
import math
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from hub_server import TOKEN, Hub
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, UNSPACED, assert_same, tiny_tokenizer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoModel, AutoTokenizer

import hf_pairs
from hf_pairs import Encoder, InputError
from hf_pairs.inference.backends import fast
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.inference.token_counts import TokenCounter

CORPUS = [*TEXTS[:40], *UNSPACED, "", " ".join(TEXTS)]
FORMATS = Path(__file__).parent / "formats" / "1"


def plain_vectors(table, tokenizer, texts=CORPUS):
    def ids(text):
        return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    held = [set(ids(text)) for text in CORPUS]
    vectors = torch.zeros(len(texts), table.shape[1])
    for vector, text in zip(vectors, texts, strict=True):
        for token in ids(text):
            holders = sum(token in tokens for tokens in held)
            vector += math.log((len(CORPUS) + 1) / (holders + 0.5)) * table[token].detach().float()
    return torch.nn.functional.normalize(vectors).numpy()


def stock_vectors(folder, texts=CORPUS):
    table = AutoModel.from_pretrained(folder).get_input_embeddings().weight
    return plain_vectors(table, AutoTokenizer.from_pretrained(folder), texts)


def test_a_vector_is_the_weighted_sum_of_all_token_embeddings(each_type):
    assert_same(Encoder(each_type, fast=True).fit(CORPUS), stock_vectors(each_type))


def test_queries_take_the_weights_of_the_corpus_and_nothing_is_cached(tiny):
    encoder = Encoder(tiny(), fast=True)
    unfitted = encoder.fingerprint()
    encoder.fit(CORPUS)
    assert_same(cached_vectors(encoder, TEXTS[30:60], "query"), stock_vectors(tiny(), TEXTS[30:60]))
    assert (encoder.is_fast, encoder.room(), encoder.device, encoder.dim) == (True, math.inf, "cpu", 32)
    assert encoder.fingerprint() != unfitted
    assert list(Path(constants.HF_ASSETS_CACHE).iterdir()) == []
    assert encoder.fit([]).shape == (0, 32)


def test_vectors_depend_on_no_order_and_no_chunk(tiny, monkeypatch):
    encoder = Encoder(tiny(), fast=True)
    expected = encoder.fit(CORPUS)
    monkeypatch.setattr(fast, "_TEXTS_AT_ONCE", 1)
    assert np.array_equal(encoder.fit(CORPUS[::-1])[::-1], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_weights_in_half_precision_are_read(tiny, dtype):
    AutoModel.from_pretrained(tiny()).to(dtype).save_pretrained("model", max_shard_size="10KB")
    tiny_tokenizer().save_pretrained("model")
    assert Path("model/model.safetensors.index.json").exists()
    assert_same(Encoder("model", fast=True).fit(CORPUS), stock_vectors("model"))


@pytest.mark.parametrize("name", ["encoder-export", "encoder-checkpoint", "classifier-export", "classifier-checkpoint"])
def test_our_own_models_are_read(name):
    model_class = hf_pairs.TsdaeModel if name.startswith("encoder") else hf_pairs.PairClassifier
    table = model_class.from_pretrained(FORMATS / name).get_input_embeddings().weight
    expected = plain_vectors(table, AutoTokenizer.from_pretrained(FORMATS / name))
    assert_same(Encoder(FORMATS / name, fast=True).fit(CORPUS), expected)


def test_a_static_model_is_read():
    static = modules.StaticEmbedding(tiny_tokenizer(), embedding_dim=8)
    SentenceTransformer(modules=[static]).save("model")
    assert_same(Encoder("model", fast=True).fit(CORPUS), plain_vectors(static.embedding.weight, tiny_tokenizer()))


def test_a_model_with_only_a_vocabulary_is_read(tiny):
    shutil.copytree(tiny(), "model", ignore=shutil.ignore_patterns("tokenizer*"))
    tiny_tokenizer().backend_tokenizer.model.save("model")
    assert_same(Encoder("model", fast=True).fit(CORPUS), stock_vectors("model"))
    Path("model/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertJapaneseTokenizer"}))
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        Encoder("model", fast=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "no weights in the safetensors format"),
        (lambda path: os.truncate(path, 9000), "Can't load the model"),
        (lambda path: Path(path).write_text("not weights at all"), "Can't load the model"),
        (lambda path: save_file({"other": torch.ones(2, 2)}, path), "no token embeddings"),
        (lambda path: save_file({n: w[:9].clone() for n, w in load_file(path).items()}, path), "fewer token"),
        (lambda path: Path("model/tokenizer.json").write_text("{"), "its tokenizer can't be read"),
    ],
)
def test_a_model_that_cant_be_read_is_refused(tiny, damage, message):
    shutil.copytree(tiny(), "model")
    damage("model/model.safetensors")
    with pytest.raises(InputError, match=message):
        Encoder("model", fast=True)


def trained(normalizer, *splitters, added=()):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Sequence(list(splitters))
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False))
    tokenizer.add_tokens(list(added))
    return tokenizer


SPACES = pre_tokenizers.WhitespaceSplit()
TOKENIZERS = [
    (tiny_tokenizer().backend_tokenizer, True),
    (trained(normalizers.NFKC(), SPACES, pre_tokenizers.Metaspace()), True),
    (trained(normalizers.NFKC(), SPACES, pre_tokenizers.Metaspace(prepend_scheme="first")), False),
    (trained(normalizers.NFC(), pre_tokenizers.ByteLevel(add_prefix_space=False)), False),
    (trained(normalizers.Replace("y c", "x"), SPACES), False),
    (trained(normalizers.NFC(), SPACES, added=["my card"]), False),
]
PIECES = st.sampled_from(["my", "card", "my card", " ", "  ", "\n", "\u0301", "\xa0", "\0", "[SEP]", "我", "?", "É"])


@pytest.mark.parametrize(("tokenizer", "by_word"), TOKENIZERS)
@given(st.lists(st.lists(PIECES).map("".join), min_size=1))
def test_words_are_tokenised_alone_only_where_that_is_exact(tokenizer, by_word, texts):
    size = tokenizer.get_vocab_size()
    counter = TokenCounter(tokenizer, size)
    expected = [np.bincount(tokenizer.encode(text, add_special_tokens=False).ids, minlength=size) for text in texts]
    assert counter.by_word == by_word
    parts = counter([texts, texts[::-1], ["my new card"], texts])  # the words of one part serve the next
    first, second, _, last = (counts.toarray() for counts in parts)
    assert np.array_equal([first, second[::-1], last], [expected] * 3)


def test_it_imports_neither_torch_nor_transformers(tiny):
    script = f"""
import sys, hf_pairs.inference.cache
hf_pairs.Encoder({tiny()!r}, fast=True).fit(["my card"])
sys.exit(" ".join({{"torch", "transformers"}} & set(sys.modules)) or None)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""


def test_a_hub_model_is_downloaded_once_and_then_needs_no_request(tiny):
    script = "import numpy, hf_pairs; numpy.save('a.npy', hf_pairs.Encoder('me/model', fast=True).encode('my card'))"
    requests = []
    with Hub() as hub:
        hub.files["me/model"] = {path.name: path.read_bytes() for path in Path(tiny()).iterdir()}
        hub.private["me/model"] = True
        hub.verify_request = lambda *request: requests.append(request) is None
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        online = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": TOKEN, "HF_HOME": str(Path.cwd())}
        online["HF_HUB_DISABLE_TELEMETRY"] = "1"  # or the library makes a request of its own
        for is_first in (True, False):
            requests.clear()
            subprocess.run([sys.executable, "-c", script], env=os.environ | online, check=True)
            assert bool(requests) == is_first
            assert_same(np.load("a.npy"), Encoder(tiny(), fast=True).encode("my card"))
        hub.shutdown()
