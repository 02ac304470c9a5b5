"""The replayed step. Without CUDA its shapes, buffers and accumulation are tested, but no graph is captured."""

import pytest
import torch
from tiny import PAIRS, TEXTS, assert_same, gradients

from hf_pairs import (
    DataCollatorForDenoising,
    PairArguments,
    PairClassifier,
    PairTrainer,
    TsdaeArguments,
    TsdaeModel,
    TsdaeTrainer,
)
from hf_pairs.models.base import load_tokenizer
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


def test_compiled_layers_still_attend_to_the_vector(tiny):
    model, batch = TsdaeModel.from_encoder(tiny()).eval(), DataCollatorForDenoising(load_tokenizer(tiny()))(TEXTS[:8])
    expected = gradients(model, model(**batch).loss)
    graphs.compile_layers(model.encoder, backend="aot_eager")
    assert_same(gradients(model, model(**batch).loss), expected)
