"""Training on a GPU: its precision and the replayed step, whose bookkeeping is also tested on a CPU."""

from pathlib import Path

import pytest
import torch
from tiny import PAIRS, TEXTS, assert_same

from hf_pairs import (
    PairArguments,
    PairClassifier,
    PairTrainer,
    TsdaeArguments,
    TsdaeModel,
    TsdaeTrainer,
)
from hf_pairs.training import graphs

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = [({"use_cpu": True}, 1e-5)]
DEVICES += [pytest.param({name: True}, 5e-3, marks=GPU) for name in ("fp16", "bf16")]
DEVICES += [pytest.param({"bf16": False}, 1e-4, marks=GPU)]
METHODS = {
    "tsdae": (TsdaeTrainer, TsdaeModel, TsdaeArguments, TEXTS[:110], {"anchor": 1}),
    "pairs": (PairTrainer, PairClassifier, PairArguments, PAIRS[:110], {"symmetric": True}),
}


@pytest.mark.parametrize(("device", "tolerance"), DEVICES)
@pytest.mark.parametrize("method", METHODS)
def test_thirty_replayed_updates_equal_eager_ones(tiny, method, device, tolerance):
    trainer_class, model_class, arguments, data, own = METHODS[method]

    def train(fast):
        torch.manual_seed(0)
        flags = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2, "max_steps": 30, "dropout": 0}
        flags |= {"optim": "sgd", "learning_rate": 0.05, "logging_steps": 1, "output_dir": f"out-{fast}"}
        trainer = trainer_class(
            model_class.from_encoder(tiny()), arguments(fast_gpu=fast, **flags, **own, **device), data
        )
        assert len(trainer.train_dataset) % 8  # the last batch is short
        before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
        trainer.train()
        changes = {name: weight - before[name] for name, weight in trainer.model.named_parameters()}
        return trainer, torch.tensor([log["loss"] for log in trainer.state.log_history if "loss" in log]), changes

    (fast, *found), (_, *expected) = train(True), train(False)
    assert len(found[0]) == 30 and max(change.abs().max() for change in found[1].values()) > 0.02
    assert_same(found, expected, tolerance)
    step = fast.replayed_step
    assert sum(step.seen[shape] - 3 for shape in step.graphs) > 30


def test_a_shape_without_a_graph_runs_eagerly(monkeypatch):
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 1)
    layer = torch.nn.Linear(1, 1, bias=False)
    step = graphs.ReplayedStep(lambda batch: layer(batch).sum().backward() or batch.sum(), layer)
    sizes = [2] * 5 + [3] * 5 + [2]
    assert [step(torch.ones(size, 1)) for size in sizes] == sizes
    assert layer.weight.grad == sum(sizes) and len(step.graphs) == 1


def precision(flags):
    return TsdaeArguments(output_dir="out", **flags).mixed_precision


@pytest.mark.parametrize(
    ("flags", "expected"),
    [({"bf16": False}, "no"), ({"fp16": False}, "no"), ({"fp16": True}, "fp16"), ({"use_cpu": True}, "no")],
)
def test_a_precision_that_is_given_wins(gpu, flags, expected):
    assert gpu.call(precision, flags) == expected


def test_the_default_precision_follows_the_card(gpu, old_gpu):
    assert old_gpu.call(precision, {}) == "fp16"
    assert gpu.call(precision, {}) == ("bf16" if gpu.bf16 else "fp16")


@pytest.mark.parametrize(("before", "after"), [("true", "false"), ("false", "true")])
def test_a_run_resumes_under_another_precision(gpu_cli, tiny, files, before, after):
    flags = ["pair-cls", "--model_name_or_path", tiny(), "--train_file", files / "pairs.jsonl", "--max_steps", 3]
    flags += ["--architecture", "cross"]
    unbroken = gpu_cli(*flags, "--save_steps", 2, "--output_dir", "first", "--fp16", before).json
    assert Path("first/checkpoint-2/scaler.pt").exists() == (before == "true")
    resumed = gpu_cli(*flags, "--resume_from_checkpoint", "first/checkpoint-2", "--fp16", after).json
    assert resumed["eval_loss"] == pytest.approx(unbroken["eval_loss"], abs=0.01)


def captured_graphs(folder, flags):
    args = PairArguments(output_dir="out", max_steps=8, per_device_train_batch_size=4, **flags)
    trainer = PairTrainer(PairClassifier.from_encoder(folder), args, PAIRS[:4], PAIRS[4:8])
    trainer.train()
    return len(trainer.replayed_step.graphs) if trainer.replayed_step else 0


@pytest.mark.parametrize(
    ("model_type", "flags", "is_captured"),
    [
        ("bert", {"fast_gpu": True}, True),
        ("bert", {}, False),
        ("bert", {"fast_gpu": True, "gradient_checkpointing": True}, False),
        ("deberta-v2", {"fast_gpu": True}, False),
    ],
)
def test_steps_are_captured_only_when_asked_and_possible(gpu, tiny, model_type, flags, is_captured):
    assert bool(gpu.call(captured_graphs, tiny(model_type), flags)) == is_captured
