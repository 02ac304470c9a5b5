"""What the models do differently on an accelerator, or in half precision."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, assert_same, tiny_tokenizer
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM, PreTrainedModel

from hf_pairs import Classifier, DataCollatorForDenoising, Encoder, InputError, PairClassifier, TsdaeModel
from hf_pairs.errors import RunError
from hf_pairs.inference.backends.packed import PackedEncoder
from hf_pairs.models import backbone
from hf_pairs.models.softmax import softmax_loss

PAIRS = list(zip(TEXTS[:6], TEXTS[6:12], strict=True))


def models_with_hub_kernels(base, encoder_folder, classifier_folder):
    TsdaeModel.from_encoder(base).save_pretrained("checkpoint")
    SentenceTransformer(modules=[modules.Transformer(base), modules.Pooling(32, "weightedmean")], device="cpu").save(
        "own"
    )
    models = {
        "by name": TsdaeModel.from_encoder(base, tie_decoder=False),
        "asked for": TsdaeModel.from_encoder(base, use_kernels=True),
        "in memory": TsdaeModel.from_encoder(AutoModel.from_pretrained(base)),
        "in memory with a head": PairClassifier.from_encoder(AutoModelForMaskedLM.from_pretrained(base)),
        "checkpoint": TsdaeModel.from_pretrained("checkpoint"),
        "export": PairClassifier.from_pretrained(classifier_folder),
        "encoder": Encoder(encoder_folder).backend.model,
        "fallback": Encoder("own").backend.model,
        "fallback in memory": Encoder(SentenceTransformer("own", device="cpu")).backend.model,
    }
    for model in models.values():
        model.to("cuda").train().eval()  # offline, fetching raises
    stock = {name: [m for m in model.modules() if isinstance(m, PreTrainedModel)] for name, model in models.items()}
    return [name for name, inner in stock.items() if any(module.use_kernels for module in inner)]


def test_no_model_fetches_hub_kernels(gpu, tiny, encoder_folder, classifier_folder):
    assert gpu.call(models_with_hub_kernels, tiny(), encoder_folder, classifier_folder) == []


def cudnn_at_each_attention(base, checkpointing):
    model = TsdaeModel.from_encoder(base, objectives={"bag": 1}).to("cuda").train()
    if checkpointing:
        model.gradient_checkpointing_enable()
    batch = torch.utils._pytree.tree_map(
        lambda part: part.to("cuda"), DataCollatorForDenoising(tiny_tokenizer())(TEXTS[:4])
    )
    attend, allowed = functional.scaled_dot_product_attention, []

    def recording(*args, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*args, **options)

    with patch.object(functional, "scaled_dot_product_attention", recording):
        model(**batch).loss.backward()
    return allowed, torch.backends.cuda.cudnn_sdp_enabled()


def test_attention_avoids_cudnn_and_leaves_it_to_other_code(gpu, tiny):
    assert gpu.call(cudnn_at_each_attention, tiny(), False) == ([False] * 2, True)


def test_attention_that_is_recomputed_in_the_backward_pass_avoids_cudnn(gpu, tiny):
    allowed, _ = gpu.call(cudnn_at_each_attention, tiny(), True)
    assert allowed == [False] * 4


def devices_and_vectors(folder):
    encoders = [Encoder(folder), Encoder(folder, device="cpu")]
    model = TsdaeModel.from_pretrained(folder)
    encoders += [Encoder(model), Encoder(model, device="cuda")]
    return [encoder.device for encoder in encoders], str(model.device), [e.encode(TEXTS[:4]) for e in encoders]


def test_the_device_is_the_accelerator_unless_another_is_named(gpu, encoder_folder):
    devices, users_model, vectors = gpu.call(devices_and_vectors, encoder_folder)
    assert devices == ["cuda:0", "cpu", "cpu", "cuda:0"] and users_model == "cpu"
    assert_same(vectors[1:], vectors[:-1], 1e-4)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "xla"])
def test_a_device_that_is_not_there_is_refused(encoder_folder, device):
    with pytest.raises(InputError, match=f"`device='{device}'` can't be used"):
        Encoder(encoder_folder, device=device)


def test_frozen_layers_get_an_attention_that_mps_runs(each_type, monkeypatch):
    """No MPS device is at hand, so its rule is applied on the CPU."""
    attend, choose = functional.scaled_dot_product_attention, backbone.best_attention

    def as_on_mps(*tensors, dropout_p=0, **options):
        if dropout_p and not any(tensor.requires_grad for tensor in tensors):
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout")
        return attend(*tensors, dropout_p=dropout_p, **options)

    def choose_for_mps(encoder):
        state = {name: getattr(encoder, name) for name in ("config", "training", "modules")}
        return choose(SimpleNamespace(device=torch.device("mps"), **state))

    model = TsdaeModel.from_encoder(each_type).train()
    backbone.freeze_layers(model.encoder, 1)
    batch = DataCollatorForDenoising(tiny_tokenizer())(TEXTS[:4])
    monkeypatch.setattr(functional, "scaled_dot_product_attention", as_on_mps)
    monkeypatch.setattr(backbone, "best_attention", choose_for_mps)
    model(**batch).loss.backward()
    assert model.objectives["decoder"].head.bias.grad.any()


@pytest.mark.parametrize("largest_weight", [1, 500])
def test_the_fp16_loss_keeps_its_small_gradients_and_its_large_ones(largest_weight):
    torch.manual_seed(0)
    hidden = (torch.randn(300, 8) + 3).requires_grad_()
    matrix = (torch.randn(2000, 8) / 20).requires_grad_()
    bias = torch.linspace(0, -16, 2000).requires_grad_()  # probabilities from 1e-2 to 1e-9
    inputs = hidden, matrix, bias
    targets, weights = torch.zeros(300, 1, dtype=torch.long), torch.rand(300, 1) * largest_weight
    with torch.autocast("cpu", torch.float16):
        total, _ = softmax_loss(*inputs, targets, weights)
    plain = -(functional.linear(*inputs).log_softmax(1).gather(1, targets) * weights).sum()
    for found, expected in zip(torch.autograd.grad(total, inputs), torch.autograd.grad(plain, inputs), strict=True):
        errors = (found - expected).view(len(found), -1).norm(dim=1) / expected.view(len(found), -1).norm(dim=1)
        assert errors.max() < 0.02


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_leaves_rotary_frequencies_alone(tiny, precision):
    def frequencies(encoder):
        return {name: buffer for name, buffer in encoder.backend.model.named_buffers() if "inv_freq" in name}

    full, half = Encoder(tiny("modernbert")), Encoder(tiny("modernbert"), precision=precision)
    assert frequencies(full) and half.backend.model.dtype.itemsize == 2
    assert_same(frequencies(half), frequencies(full), 0)
    assert_same(half.encode(TEXTS[:6]), full.encode(TEXTS[:6]), 0.05)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.05), ("fp16", 0.005)])
def test_the_precision_flag_gives_nearly_the_same_results(
    cli, encoder_folder, classifier_folder, files, precision, tolerance
):
    def results(*flags):
        assert (
            cli("encode", "--model", encoder_folder, "--input", files / "texts.txt", "--output", "a.npy", *flags).status
            == 0
        )
        rows = cli("predict", "--model", classifier_folder, "--input", files / "held.jsonl", *flags).rows
        return np.load("a.npy"), np.array([row["probability"] for row in rows])

    for half, full in zip(results("--precision", precision), results(), strict=True):
        assert half.dtype == full.dtype and 1e-6 < np.abs(half - full).max() < tolerance


def test_an_unknown_precision_is_refused_by_its_flag_or_keyword(cli, encoder_folder, files):
    result = cli(
        "encode", "--model", encoder_folder, "--input", files / "texts.txt", "--output", "a.npy", "--precision", "x"
    )
    assert result.status == 2 and "--precision" in result.err
    with pytest.raises(InputError, match="`precision` is 'x'"):
        Encoder(encoder_folder, precision="x")


def test_a_model_in_memory_keeps_its_own_precision(classifier_folder):
    model = PairClassifier.from_pretrained(classifier_folder)
    half, full = Classifier(model, precision="bf16").scores(PAIRS), Classifier(model).scores(PAIRS)
    assert model.dtype == torch.float32 and 0 < np.abs(half - full).max() < 0.05


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_gives_advice(cli, encoder_folder, classifier_folder, files, error):
    encoder = Encoder(encoder_folder)
    assert isinstance(encoder.backend, PackedEncoder)
    with patch.object(encoder.backend.model, "embed", side_effect=error), pytest.raises(RunError, match="device='cpu'"):
        encoder.encode(TEXTS[:2])
    with patch.object(PairClassifier, "logits", side_effect=error):
        result = cli("predict", "--model", classifier_folder, "--input", files / "held.jsonl")
    assert result.status == 1 and "--precision bf16" in result.err and "--device cpu" in result.err
