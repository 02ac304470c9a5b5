"""Trains each method at a total batch of 8, in however many processes it is launched, and saves each one's weights."""

import os
import sys
from pathlib import Path
from unittest import mock

import torch
from tiny import LISTINGS, PAIRS, TEXTS

from hf_pairs import PairArguments, PairClassifier, PairTrainer, TsdaeArguments, TsdaeModel, TsdaeTrainer
from hf_pairs.errors import RunError

RUNS = {
    "default": {"anchor": 1},
    "fast": {"recipe": "fast"},
    "duplicates": {"recipe": "fast", "bag": 0, "pairs": 1, "noise_ratio": 0, "blend": 0.5},
    "paper": {"recipe": "paper"},
    "streaming": {"streaming": True, "max_steps": 10},
    "siamese": {"architecture": "siamese", "threshold": "f1"},
    "pairs": {"symmetric": True, "freeze_layers": 1, "class_weights": "balanced"},
}


def train(name, model, folder, resume=None, **more):
    """51 examples, so that the last batch of an epoch is short and doesn't divide among the processes."""
    flags = {"per_device_train_batch_size": 8 // int(os.environ.get("WORLD_SIZE", 1)), "num_train_epochs": 2}
    flags |= {"dropout": 0, "optim": "sgd", "learning_rate": 0.05, "per_device_eval_batch_size": 8, "save_steps": 9}
    flags |= {"output_dir": f"{folder}/{name}", **RUNS[name], **more}
    torch.manual_seed(0)
    if name == "pairs":
        trainer = PairTrainer(
            PairClassifier.from_encoder(model), PairArguments(**flags), PAIRS[:51], PAIRS[99:200], PAIRS[200:301]
        )
    elif name == "siamese":  # cross-validated
        trainer = PairTrainer(None, PairArguments(model_name_or_path=model, **flags), PAIRS[:51])
    else:
        texts = LISTINGS[:51] if name == "duplicates" else TEXTS[:51]
        trainer = TsdaeTrainer(TsdaeModel.from_encoder(model), TsdaeArguments(**flags), texts, TEXTS[99:200])
    trainer.train(resume)
    if trainer.args.process_index:
        trainer.save_model(f"{folder}/written-by-another-rank")
    else:
        trainer.save_model()
    return trainer.model.state_dict(), trainer.results


def train_unjoined(model):
    """As Accelerate would leave a model that was evaluated first."""
    with mock.patch("hf_pairs.training.trainer.undo_evaluation_wrapping"):
        try:
            train("fast", model, "unjoined")
        except RunError as error:
            return str(error)
    return None


if __name__ == "__main__":
    results = {name: train(name, sys.argv[1], "two") for name in RUNS}
    results["resumed"] = train("default", sys.argv[1], "resumed", "two/default/checkpoint-9")
    results["compiled"] = train("fast", sys.argv[1], "compiled", torch_compile_backend="eager")
    results["unjoined"] = train_unjoined(sys.argv[1])
    torch.save(results, Path(f"rank-{os.environ['RANK']}.pt"))
