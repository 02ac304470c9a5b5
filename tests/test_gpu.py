"""Whole commands on a GPU, real or simulated, offline: each precision, each model type and each verb."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from simulated_gpu.runner import run_command
from simulated_gpu.state import card

TRAIN_FILES = {"tsdae": "texts.txt", "pair-cls": "pairs.jsonl"}
PRECISION_FLAGS = {"fp32": ["--bf16", "false"], "fp16": ["--fp16"], "bf16": ["--bf16"]}
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3, "bf16": 4e-2}
STEPS = 8

each_trainer = pytest.mark.parametrize("verb", TRAIN_FILES)
each_precision = pytest.mark.parametrize("precision", DTYPES)


@dataclass
class Watched:
    """What a command printed, and what the simulated card saw of it."""

    out: str
    err: str
    product_dtypes: set
    replays: int

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def eval_loss(self):
        return json.loads(self.out)["eval_loss"]

    @property
    def half_dtypes(self):
        return self.product_dtypes & {torch.float16, torch.bfloat16}


def watch(*argv):
    status, out, err = run_command(*argv)
    assert status == 0, err
    return Watched(out, err, card.product_dtypes, card.replays)


def assert_ran_in(precision, run, gpu):
    if gpu.simulated:
        assert DTYPES[precision] in run.product_dtypes
        assert run.half_dtypes <= {DTYPES[precision]}


@pytest.fixture
def training(files):
    """A short training command. Dropout is off, because each device draws its own."""

    def command(verb, model, output_dir, *flags):
        inputs = ["--model_name_or_path", model, "--train_file", files / TRAIN_FILES[verb], "--max_train_samples", 64]
        schedule = ["--max_steps", STEPS, "--per_device_train_batch_size", 4, "--learning_rate", 1e-3, "--dropout", 0]
        own = ["--architecture", "cross"] if verb == "pair-cls" else []
        return [verb, *inputs, *schedule, *own, "--output_dir", output_dir, *flags]

    return command


def weight_change(trained, start):
    """How far training moved the token embeddings."""

    def embeddings(folder):
        weights = load_file(Path(folder, "model.safetensors"))
        return next(weight for name, weight in weights.items() if "word_embeddings" in name)

    return (embeddings(trained) - embeddings(start)).flatten()


@each_trainer
@each_precision
def test_training_learns_what_it_does_on_the_cpu(gpu, cli, training, tiny, verb, precision):
    expected = cli(*training(verb, tiny(), "cpu", "--use_cpu", "--bf16", "false")).json
    run = gpu.call(watch, *training(verb, tiny(), "gpu", *PRECISION_FLAGS[precision]))
    assert f"on cuda, in {precision}" in run.err
    assert_ran_in(precision, run, gpu)
    assert run.eval_loss == pytest.approx(expected["eval_loss"], rel=TOLERANCES[precision])
    change, expected_change = weight_change("gpu", tiny()), weight_change("cpu", tiny())
    assert change.dtype == torch.float32
    assert torch.cosine_similarity(change, expected_change, dim=0) > 0.9


@each_trainer
@pytest.mark.parametrize("fixture", ["gpu", "old_gpu"])
def test_the_default_precision_is_the_best_that_the_card_has(request, training, tiny, verb, fixture):
    gpu = request.getfixturevalue(fixture)
    precision = "bf16" if gpu.bf16 else "fp16"
    run = gpu.call(watch, *training(verb, tiny(), "out"))
    assert f"on cuda, in {precision}" in run.err
    assert_ran_in(precision, run, gpu)


@each_trainer
@each_precision
def test_replayed_steps_learn_what_eager_ones_do(gpu, training, tiny, verb, precision):
    flags = PRECISION_FLAGS[precision]
    eager = gpu.call(watch, *training(verb, tiny(), "eager", *flags))
    fast = gpu.call(watch, *training(verb, tiny(), "fast", *flags, "--fast_gpu"))
    assert fast.eval_loss == pytest.approx(eager.eval_loss, rel=TOLERANCES[precision])
    assert torch.cosine_similarity(weight_change("fast", tiny()), weight_change("eager", tiny()), dim=0) > 0.9
    if gpu.simulated:
        assert eager.replays == 0 and fast.replays > 0


@each_trainer
def test_every_model_type_trains_fast_in_fp16_and_then_runs(gpu, cli, training, files, each_type, verb):
    expected = cli(*training(verb, each_type, "cpu", "--use_cpu")).json
    run = gpu.call(watch, *training(verb, each_type, "out", "--fp16", "--fast_gpu"))
    if gpu.simulated:
        can_be_captured = Path(each_type).name != "deberta-v2"
        assert (run.replays > 0) == can_be_captured
    assert run.eval_loss == pytest.approx(expected["eval_loss"], rel=TOLERANCES["fp16"])
    outputs = vectors if verb == "tsdae" else probabilities
    found = outputs(lambda *argv: gpu.call(watch, *argv, "--precision", "fp16"), "out", files)
    np.testing.assert_allclose(found, outputs(on_the_cpu, "out", files), atol=TOLERANCES["fp16"])


def on_the_cpu(*argv):
    return watch(*argv, "--device", "cpu")


def vectors(run, model, files):
    run("encode", "--model", model, "--input", files / "texts.txt", "--output", "vectors.npy", "--normalize")
    return np.load("vectors.npy")


def probabilities(run, model, files):
    return [row["probability"] for row in run("predict", "--model", model, "--input", files / "held.jsonl").rows]


@each_precision
def test_encode_and_predict_agree_with_the_cpu(gpu, encoder_folder, classifier_folder, files, precision):
    def on_the_gpu(*argv):
        run = gpu.call(watch, *argv, "--precision", precision)
        assert_ran_in(precision, run, gpu)
        return run

    for outputs, model in ((vectors, encoder_folder), (probabilities, classifier_folder)):
        found = outputs(on_the_gpu, model, files)
        np.testing.assert_allclose(found, outputs(on_the_cpu, model, files), atol=TOLERANCES[precision])


@pytest.mark.parametrize(
    "command",
    [
        "duplicates --model {encoder} --input {files}/texts.txt --threshold 0.9 --precision fp32",
        "duplicates --model {encoder} --input {files}/few.txt --classifier {classifier}"
        " --threshold 0.1 --min_cosine -1",
        "search --model {encoder} --corpus {files}/texts.txt --query parcel",
        "search --model {encoder} --corpus {files}/texts.txt --query parcel --classifier {classifier}",
    ],
)
def test_matching_agrees_with_the_cpu(gpu, encoder_folder, classifier_folder, files, command):
    argv = [word.format(encoder=encoder_folder, classifier=classifier_folder, files=files) for word in command.split()]
    run = gpu.call(watch, *argv)
    assert_ran_in("fp32", run, gpu)
    found, expected = (sorted(row["score"] for row in each.rows) for each in (run, on_the_cpu(*argv)))
    assert found and found == pytest.approx(expected, abs=1e-3)


def test_a_model_that_runs_in_sentence_transformers_agrees_with_the_cpu(gpu, tiny, files):
    """A layer norm after the pooling is not ours to run, and that library would fetch Hub kernels."""
    layers = [modules.Transformer(tiny()), modules.Pooling(32), modules.LayerNorm(32)]
    SentenceTransformer(modules=layers, device="cpu").save("model", create_model_card=False)
    found = vectors(partial(gpu.call, watch), "model", files)
    np.testing.assert_allclose(found, vectors(on_the_cpu, "model", files), atol=TOLERANCES["fp32"])


def test_evaluate_agrees_with_the_cpu(gpu, encoder_folder, classifier_folder, files):
    argv = ["evaluate", "--model", encoder_folder, classifier_folder, "--input", files / "held.jsonl"]
    run = gpu.call(watch, *argv)
    assert_ran_in("fp32", run, gpu)
    expected = numbers_in(on_the_cpu(*argv).out)
    assert expected and numbers_in(run.out) == pytest.approx(expected, abs=0.01)


def numbers_in(text):
    numbers = []
    json.loads(text, parse_float=lambda number: numbers.append(float(number)))
    return numbers


def test_device_cpu_leaves_the_gpu_alone(gpu, encoder_folder, classifier_folder, files):
    if not gpu.simulated:
        pytest.skip("only the simulated card says what it computed")
    models = ["--model", encoder_folder, "--classifier", classifier_folder]
    assert not gpu.call(on_the_cpu, "duplicates", *models, "--input", files / "texts.txt").product_dtypes


def test_link_agrees_with_the_cpu(gpu, encoder_folder, files):
    texts = (files / "texts.txt").read_text().splitlines()
    Path("left.csv").write_text("text\n" + "".join(f'"{text}"\n' for text in texts[:40]))
    Path("right.csv").write_text("text\n" + "".join(f'"{text} Thanks"\n' for text in texts[20:60]))
    argv = ["link", "--model", encoder_folder, "--left", "left.csv", "--right", "right.csv", "--threshold", 0.9]
    run = gpu.call(watch, *argv)
    assert_ran_in("fp32", run, gpu)
    found, expected = ({(row["id1"], row["id2"]) for row in each.rows} for each in (run, on_the_cpu(*argv)))
    assert found and found == expected
