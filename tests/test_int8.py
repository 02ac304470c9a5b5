import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import PAIRS, TEXTS, UNSPACED, assert_same, save_tiny, tiny_tokenizer
from transformers import AutoModel, AutoModelForSequenceClassification

from hf_pairs import Classifier, Encoder, InputError, PairClassifier, TsdaeModel
from hf_pairs.inference.backends import converted
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.inference.converted import runner, session
from hf_pairs.inference.converted.network import MODEL_TYPES

LONG = " ".join(TEXTS)
MIXED = [*TEXTS[:60], *UNSPACED, "", LONG]
TEXT_PAIRS = [(row["sentence1"], row["sentence2"]) for row in PAIRS[:60]] + [(LONG, LONG + " no"), ("a", LONG)]


def kept(name):
    return sorted(Path(constants.HF_ASSETS_CACHE, "hf_pairs", name).glob("*"))


def assert_near(rough, exact):
    assert 1e-5 < np.abs(rough - exact).mean() < 0.03 * np.abs(exact).mean()


@pytest.fixture
def lenient(monkeypatch):
    """The logits of a model with random weights are too small to pass the check."""
    monkeypatch.setattr(converted, "_LOGIT_ERROR", 1)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_a_converted_encoder_is_exact_in_fp32_and_near_in_int8(tiny, model_type, monkeypatch):
    monkeypatch.setattr(converted, "_COSINE_ERROR", 1)
    exact = Encoder(tiny(model_type)).encode(MIXED)
    auto = Encoder(tiny(model_type), precision="auto")
    assert isinstance(auto.backend, converted.ConvertedEncoder)
    assert_same(auto.encode(MIXED), exact)
    assert_near(Encoder(tiny(model_type), precision="int8").encode(MIXED), exact)


@pytest.mark.parametrize("pooling", ["cls", "max"])
def test_prompts_pooling_and_dense_layers_are_converted(tiny, pooling):
    parts = [modules.Transformer(tiny(), max_seq_length=20), modules.Pooling(32, pooling), modules.Dense(32, 16)]
    stock = SentenceTransformer(modules=[*parts, modules.Normalize()], prompts={"query": "find: "}, truncate_dim=8)
    stock.save("model")
    encoder = Encoder("model", precision="auto")
    assert isinstance(encoder.backend, converted.ConvertedEncoder)
    assert_same(encoder.encode(MIXED), stock.encode(MIXED))
    assert_same(encoder.encode(MIXED, role="query"), stock.encode_query(MIXED))


@pytest.mark.parametrize(
    ("model_type", "pooling"), [*((name, "native") for name in MODEL_TYPES), ("bert", "mean"), ("bert", "layers")]
)
def test_a_converted_classifier_is_exact_in_fp32_and_near_in_int8(tiny, lenient, model_type, pooling):
    model = PairClassifier.from_encoder(tiny(model_type), ["a", "b", "c"], pooling, symmetric=model_type == "bert")
    model.save_pretrained("model")
    tiny_tokenizer().save_pretrained("model")
    exact = Classifier("model").logits(TEXT_PAIRS)
    auto = Classifier("model", precision="auto")
    assert isinstance(auto.backend, converted.ConvertedClassifier) and auto.classes == ["a", "b", "c"]
    assert_same(auto.logits(TEXT_PAIRS), exact)
    assert_near(Classifier("model", precision="int8").logits(TEXT_PAIRS), exact)


def test_anyones_cross_encoder_keeps_its_classes_when_it_comes_from_the_cache(tiny):
    labels = {0: "duplicate", 1: "not_duplicate"}
    AutoModelForSequenceClassification.from_pretrained(tiny(), id2label=labels).save_pretrained("cross")
    tiny_tokenizer(segments=False).save_pretrained("cross")
    expected = Classifier("cross")
    for _ in range(2):
        found = Classifier("cross", precision="auto")
        assert found.classes == expected.classes
        assert_same(found.scores(TEXT_PAIRS), expected.scores(TEXT_PAIRS))


def test_a_result_in_int8_depends_on_no_other_input_and_no_thread(tiny, classifier_folder, lenient, monkeypatch):
    encoder, classifier = Encoder(tiny(), precision="int8"), Classifier(classifier_folder, precision="int8")
    vectors, logits = encoder.encode(MIXED), classifier.logits(TEXT_PAIRS)
    assert encoder.backend.runner.int8 and classifier.backend.runner.int8
    assert np.array_equal([encoder.encode(text) for text in MIXED], vectors)
    assert np.array_equal([classifier.logits([pair])[0] for pair in TEXT_PAIRS], logits)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert np.array_equal(encoder.encode(MIXED[::-1])[::-1], vectors)


def test_a_cpu_without_int8_instructions_gets_the_same_vectors(tiny, monkeypatch):
    expected = Encoder(tiny(), precision="int8").encode(MIXED)
    monkeypatch.setattr(session, "has_int8_instructions", lambda: False)
    assert np.array_equal(Encoder(tiny(), precision="int8").encode(MIXED), expected)


@pytest.mark.parametrize("is_faster", [False, True])
def test_auto_goes_by_all_the_texts_and_not_by_the_cache(tiny, monkeypatch, is_faster):
    monkeypatch.setattr(runner, "has_int8_instructions", lambda: is_faster)
    monkeypatch.setattr(runner, "_FEWEST_CHARACTERS", len("".join(TEXTS[:200])))
    expected = Encoder(tiny(), precision="int8" if is_faster else "fp32").encode(TEXTS, normalize=True)
    for texts in (TEXTS[:20], TEXTS[:220], TEXTS):
        found = cached_vectors(Encoder(tiny(), precision="auto"), texts)
    assert_same(found, expected, 0 if is_faster else 1e-5)


def test_a_model_that_int8_would_spoil_runs_in_fp32(tiny, caplog):
    model = AutoModel.from_pretrained(tiny())
    for layer in model.encoder.layer:  # one huge activation, which the next layer ignores
        layer.intermediate.dense.bias.data[0] = 1e4
        layer.output.dense.weight.data[:, 0] = 0
    model.save_pretrained("model")
    tiny_tokenizer().save_pretrained("model")
    for _ in range(2):
        caplog.clear()
        assert_same(Encoder("model", precision="int8").encode(MIXED), Encoder("model").encode(MIXED))
        assert "results in int8 differ too much" in caplog.text


@pytest.mark.parametrize(
    ("model_type", "settings", "reason"),
    [("modernbert", {}, "its type, modernbert,"), ("bert", {"hidden_act": "silu"}, "the activation silu")],
)
def test_a_model_that_cant_be_converted_runs_in_fp32(model_type, settings, reason, caplog):
    save_tiny(model_type, "model", **settings)
    assert_same(Encoder("model", precision="int8").encode(MIXED), Encoder("model").encode(MIXED))
    assert reason in caplog.text and kept("models") == []


def test_a_model_in_memory_is_converted_only_if_that_changes_nothing(tiny, caplog):
    model = TsdaeModel.from_encoder(tiny())
    assert_near(Encoder(model, precision="int8").encode(MIXED), Encoder(model).encode(MIXED))
    model.encoder.encoder.layer[0].intermediate.intermediate_act_fn = torch.nn.Tanh()
    assert_same(Encoder(model, precision="int8").encode(MIXED), Encoder(model).encode(MIXED))
    assert "it gives other results" in caplog.text and kept("models") == []


def test_int8_is_refused_on_an_accelerator(tiny):
    with pytest.raises(InputError, match="runs on a CPU"):
        Encoder(tiny(), precision="int8", device="cuda")


def test_the_converted_model_is_private_rebuilt_and_done_without(tiny, caplog):
    expected = Encoder(tiny(), precision="int8").encode(MIXED)
    files = kept("models") + kept("descriptions")
    assert all(path.stat().st_mode & 0o077 == 0 for file in files for path in (file, file.parent))
    for path in files:
        sound = path.read_bytes()
        path.write_bytes(sound[:-3] + b"\x7f\x7f\x7f")
        assert np.array_equal(Encoder(tiny(), precision="int8").encode(MIXED), expected)
        assert kept("models")[0].read_bytes() != sound[:-3] + b"\x7f\x7f\x7f" and len(kept("models")) == 1
    shutil.rmtree(constants.HF_ASSETS_CACHE)
    Path(constants.HF_ASSETS_CACHE).touch()
    assert np.array_equal(Encoder(tiny(), precision="int8").encode(MIXED), expected)
    assert "can't be cached" in caplog.text


def test_the_converted_models_are_bounded(tiny, monkeypatch):
    monkeypatch.setattr(runner, "NETWORKS", replace(runner.NETWORKS, most_files=2))
    for model_type in ("bert", "roberta", "electra", "bert"):
        assert Encoder(tiny(model_type), precision="int8").encode(TEXTS[:3]).shape == (3, 32)
    assert len(kept("models")) == 2


def test_a_model_that_changes_is_never_served_from_the_cache(tiny):
    shutil.copytree(tiny(), "model")
    before = Encoder("model", precision="auto").encode(MIXED)
    weights = Path("model/model.safetensors")
    times = weights.stat()
    model = AutoModel.from_pretrained("model")
    old = model.embeddings.LayerNorm.bias.detach().numpy()
    weights.write_bytes(weights.read_bytes().replace(old.tobytes(), (old[::-1]).tobytes()))
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = Encoder("model", precision="auto").encode(MIXED)
    assert_same(after, Encoder("model").encode(MIXED))
    assert not np.allclose(after, before, atol=1e-3)


def test_a_model_that_changes_before_it_is_loaded_is_refused(tiny):
    shutil.copytree(tiny(), "model")
    Encoder("model", precision="int8")
    encoder = Encoder("model", precision="int8")
    kept("models")[0].unlink()
    save_tiny("roberta", "model")
    with pytest.raises(InputError, match="changed while it was in use"):
        encoder.encode(MIXED)


def test_the_estimate_leaves_out_cached_texts(tiny):
    encoder = Encoder(tiny())
    assert encoder.estimate_seconds(TEXTS) > 0 == encoder.estimate_seconds([])
    cached_vectors(encoder, TEXTS)
    assert encoder.estimate_seconds(TEXTS[::-1]) == 0 < encoder.estimate_seconds([*TEXTS, LONG])


LATER_RUN = """
import sys, numpy
from hf_pairs import Classifier, Encoder
from hf_pairs.inference.cache import cached_vectors
modern, bert, classifier, *texts = sys.argv[1:]
encoder = Encoder(modern, precision="auto", device="cpu")
results = {
    "facts": [encoder.dim, encoder.room(), encoder.plain_tokenizer.get_vocab_size()],
    "cached": cached_vectors(encoder, texts[1:]),
    "int8": Encoder(bert, precision="int8").encode(texts),
    "scores": Classifier(classifier, precision="int8").scores(zip(texts, texts[1:])),
}
print(*{"torch", "transformers"} & set(sys.modules), end="")
numpy.savez("later.npz", **results, new=encoder.encode(texts[:1]))
"""


def test_a_later_run_imports_no_torch_until_it_must(tiny, classifier_folder):
    texts, modern = TEXTS[:20], Encoder(tiny("modernbert"))
    expected = {
        "facts": np.array([32, modern.room(), len(modern.tokenizer)]),
        "cached": cached_vectors(modern, texts[1:]),
        "int8": Encoder(tiny(), precision="int8").encode(texts),
        "scores": Classifier(classifier_folder, precision="int8").scores(pairwise(texts)),
        "new": modern.encode(texts[:1]),
    }
    command = [sys.executable, "-c", LATER_RUN, tiny("modernbert"), tiny(), classifier_folder, *texts]
    environment = os.environ | {"HF_ASSETS_CACHE": str(constants.HF_ASSETS_CACHE)}
    assert subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout == b""
    assert_same(dict(np.load("later.npz")), expected, 1e-6)


def test_onnx_runtime_reports_to_nobody():
    script = "import os, hf_pairs.inference.converted.session; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"1"
