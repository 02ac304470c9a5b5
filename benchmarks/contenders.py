"""hf_pairs and its peers, each doing a job in its own way. All train with fused AdamW and clipping.

As a script, this gives one contender its turn and prints the result. Each contender imports its own libraries, so
that the process's time and memory are its own.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.common import write_rows
from benchmarks.jobs import DTYPES, Job, StepClock, Task, TimeUp, device, now

if TYPE_CHECKING:
    from sentence_transformers.sentence_transformer.losses import DenoisingAutoEncoderLoss

Turn = dict[str, float]
Predictor = Callable[[Any], object]

_PRECISION_FLAGS = {"fp32": ["--bf16", "false"], "bf16": ["--bf16"], "fp16": ["--fp16"]}
_HELD_OUT = {"text": "Held out.", "sentence1": "Held out.", "sentence2": "Kept back.", "label": 1}
_PEER_BATCH_SIZES = {"cpu": (16, 32, 128), "cuda": (128, 512, 2048)}


# Training. A contender trains for the job's steps, and may write in `scratch`.


def run_our_trainer(job: Job, scratch: Path, *flags: object) -> None:
    """Train through the real command, with these flags added. The loss and the architecture are the peer's."""
    from hf_pairs.cli import main

    if job.task == "tsdae":
        command: list[object] = ["tsdae", "--recipe", "paper"]
        rows = [{"text": text} for text in job.captions()]
    else:
        command = ["pair-cls", "--architecture", "cross"]
        rows = job.labelled_pairs()
    held_out = {column: value for column, value in _HELD_OUT.items() if column in rows[0]}
    command += ["--model_name_or_path", job.model, "--output_dir", scratch / "out"]
    command += ["--train_file", write_rows(scratch / "train.jsonl", rows)]
    command += ["--validation_file", write_rows(scratch / "validation.jsonl", [held_out])]
    command += ["--per_device_train_batch_size", job.batch, "--max_steps", job.steps]
    command += ["--eval_strategy", "no", "--train_sampling_strategy", "sequential"]
    command += [*_PRECISION_FLAGS[job.precision], *flags]
    if status := main(list(map(str, command))):
        raise RuntimeError(f"hf-pairs {command[0]} ended with status {status}")


def _train_ours(job: Job, scratch: Path) -> None:
    flags = ["--fast_gpu"] if device() == "cuda" else []
    run_our_trainer(job, scratch, *flags)


def _stock_arguments(job: Job, scratch: Path) -> dict[str, Any]:
    return {
        "output_dir": str(scratch),
        "per_device_train_batch_size": job.batch,
        "max_steps": job.steps,
        "learning_rate": 2e-5,
        "save_strategy": "no",
        "use_cpu": device() == "cpu",
        "dataloader_num_workers": 4 if device() == "cuda" else 0,
        "logging_nan_inf_filter": False,  # it waits for the GPU at each step
        "bf16": job.precision == "bf16",
        "fp16": job.precision == "fp16",
    }


def _peer_loss(job: Job) -> "DenoisingAutoEncoderLoss":
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses, modules

    encoder = modules.Transformer(job.model)
    pooling = modules.Pooling(encoder.auto_model.config.hidden_size, "cls")
    model = SentenceTransformer(modules=[encoder, pooling])
    return losses.DenoisingAutoEncoderLoss(model).to(device())


def _tsdae_in_a_bare_loop(job: Job, scratch: Path) -> None:
    """The peer's loss with no trainer around it, on batches that are already on the device."""
    loss = _peer_loss(job).train()
    tokenize = partial(loss.encoder.tokenizer, padding=True, return_tensors="pt")
    columns = (job.noisy_captions(), job.captions())
    batches = [
        [tokenize(texts[start : start + job.batch]).to(device()) for texts in columns]
        for start in range(0, job.size, job.batch)
    ]
    optimizer = torch.optim.AdamW(loss.parameters(), 3e-5, weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(enabled=job.precision == "fp16")
    for batch in batches:
        with torch.autocast(device(), DTYPES[job.precision], enabled=job.precision != "fp32"):
            value = loss([dict(column) for column in batch], None)
        scaler.scale(value).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(loss.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def _tsdae_in_the_peers_trainer(job: Job, scratch: Path) -> None:
    from datasets import Dataset
    from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments

    loss = _peer_loss(job)
    dataset = Dataset.from_dict({"noisy": job.noisy_captions(), "text": job.captions()})
    args = SentenceTransformerTrainingArguments(**_stock_arguments(job, scratch))
    SentenceTransformerTrainer(loss.encoder, args, train_dataset=dataset, loss=loss).train()


def _pairs_in_the_stock_trainer(job: Job, scratch: Path) -> None:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    tokenizer = AutoTokenizer.from_pretrained(job.model)
    model = AutoModelForSequenceClassification.from_pretrained(job.model)
    rows = [{**tokenizer(row["sentence1"], row["sentence2"]), "label": row["label"]} for row in job.labelled_pairs()]
    args = TrainingArguments(train_sampling_strategy="sequential", **_stock_arguments(job, scratch))
    Trainer(model, args, train_dataset=rows, processing_class=tokenizer).train()


def _pairs_in_the_cross_encoder_trainer(job: Job, scratch: Path) -> None:
    from datasets import Dataset
    from sentence_transformers.cross_encoder import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments

    dataset = Dataset.from_list(job.labelled_pairs())
    args = CrossEncoderTrainingArguments(**_stock_arguments(job, scratch))
    CrossEncoderTrainer(CrossEncoder(job.model, num_labels=1), args, train_dataset=dataset).train()


TRAINERS: dict[Task, dict[str, Callable[[Job, Path], None]]] = {
    "tsdae": {
        "ours": _train_ours,
        "loop": _tsdae_in_a_bare_loop,
        "trainer": _tsdae_in_the_peers_trainer,
    },
    "pairs": {
        "ours": _train_ours,
        "trainer": _pairs_in_the_stock_trainer,
        "cross_encoder": _pairs_in_the_cross_encoder_trainer,
    },
}


# Inference. A contender gives three ways to run the inputs, and the fastest counts.


def our_predictor(job: Job) -> Predictor:
    """Return our function from the job's inputs to their vectors or scores."""
    from hf_pairs import Classifier, Encoder

    options: dict[str, Any] = {"precision": job.precision}
    if job.task == "encode":
        return Encoder(job.model, **options).encode
    return Classifier(job.model, **options).scores


def inputs_of(job: Job) -> Sequence[object]:
    """Return the texts or pairs of a job of inference."""
    return job.captions() if job.task == "encode" else job.distinct_pairs()


def _our_predictors(job: Job) -> list[Predictor]:
    predictor = our_predictor(job)
    return [predictor for _ in _PEER_BATCH_SIZES[device()]]


def _peer_predictors(job: Job) -> list[Predictor]:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    dtype = DTYPES[job.precision]
    predictor: Callable[..., object]
    if job.task == "encode":
        predictor = SentenceTransformer(job.model).to(dtype).encode
    else:
        predictor = CrossEncoder(job.model).to(dtype).predict
    return [partial(predictor, batch_size=size) for size in _PEER_BATCH_SIZES[device()]]


PREDICTORS = {"ours": _our_predictors, "peer": _peer_predictors}


# Turns.


def contenders_for(job: Job) -> list[str]:
    """Return the names of those who can do the job, "ours" among them."""
    return list(TRAINERS[job.task] if job.trains else PREDICTORS)


def take_turn(job: Job, contender: str, cudnn_attention: bool) -> Turn:
    """Return a contender's steady rate. A turn changes settings for good, so give each one its own process."""
    torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)
    with redirect_stdout(sys.stderr):
        rate = _training_rate(job, contender) if job.trains else _inference_rate(job, contender)
    turn = {"per_second": round(rate, 2)}
    if device() == "cuda":
        turn["peak_gpu_gb"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
    return turn


def lead_over_best_peer(turns: Mapping[str, Turn]) -> float:
    """Return our rate over that of the fastest peer."""
    best_peer = max(turn["per_second"] for name, turn in turns.items() if name != "ours")
    return round(turns["ours"]["per_second"] / best_peer, 2)


def _training_rate(job: Job, contender: str) -> float:
    clock = StepClock(job)
    register_optimizer_step_post_hook(clock.tick)
    with tempfile.TemporaryDirectory() as scratch, suppress(TimeUp):
        TRAINERS[job.task][contender](job, Path(scratch))
    if clock.examples_per_second is None:
        raise RuntimeError(f"{contender} stopped before its last timed step")
    return clock.examples_per_second


def _inference_rate(job: Job, contender: str) -> float:
    inputs = inputs_of(job)
    predictors = PREDICTORS[contender](job)
    predictors[0](inputs[:64])  # to warm up
    seconds = []
    for predictor in predictors:
        start = now()
        predictor(inputs)
        seconds.append(now() - start)
    return len(inputs) / min(seconds)


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(json.dumps(take_turn(Job(**request.pop("job")), **request)))
