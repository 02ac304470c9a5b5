"""One contender's turn at one job, in a process of its own. Prints its steady throughput as JSON."""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.common import ALBERT, BERT, MINILM, read_rows, write_rows

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
WARM_UP = 100 if GPU else 2
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Job:
    """Every contender gets the same examples, noise, batch size and precision, and fused AdamW with clipping."""

    def __init__(self, data: str, batch: int, count: int, precision: str, scratch: str) -> None:
        self.data, self.batch, self.count, self.precision, self.scratch = (
            Path(data),
            batch,
            count,
            precision,
            Path(scratch),
        )
        self.steps = WARM_UP + count

    def captions(self, count: int) -> list[str]:
        from hf_pairs.training.tsdae.corpus import Corpus

        return Corpus.read(self.data / "captions/sentences.txt")[:count].as_list()

    def pairs(self, count: int) -> list[dict[str, Any]]:
        rows = read_rows(self.data / "mrpc/train.jsonl")
        return [rows[index % len(rows)] for index in range(count)]

    def damaged(self) -> tuple[list[str], list[str]]:
        from transformers import AutoTokenizer

        from hf_pairs import DataCollatorForDenoising

        tokenizer, clean = AutoTokenizer.from_pretrained(BERT), self.captions(self.steps * self.batch)
        noisy = DataCollatorForDenoising(tokenizer, treebank=True).damage([{"text": t, "epoch": 0} for t in clean])
        return tokenizer.batch_decode(noisy, skip_special_tokens=True), clean

    def stock_flags(self) -> dict[str, Any]:
        flags = {"output_dir": str(self.scratch), "per_device_train_batch_size": self.batch, "max_steps": self.steps}
        flags |= {"save_strategy": "no", "use_cpu": not GPU, "dataloader_num_workers": 4 * GPU, "learning_rate": 2e-5}
        return flags | {"logging_nan_inf_filter": False} | {name: self.precision == name for name in ("bf16", "fp16")}

    def our_command(self, verb: str, rows: list[dict[str, Any]], validation: dict[str, Any], *flags: str) -> None:
        from hf_pairs.cli import main

        files = ["--train_file", write_rows(self.scratch / "train.jsonl", rows)]
        files += ["--validation_file", write_rows(self.scratch / "validation.jsonl", [validation])]
        run = ["--per_device_train_batch_size", self.batch, "--max_steps", self.steps, "--eval_strategy", "no"]
        run += ["--train_sampling_strategy", "sequential", "--output_dir", self.scratch / "out"]
        precision = ["--fp16"] if self.precision == "fp16" else ["--bf16", self.precision == "bf16"]
        assert main(list(map(str, [verb, *files, *run, *precision, *["--fast_gpu"] * GPU, *flags]))) == 0

    def tsdae_ours(self) -> None:
        rows = [{"text": text} for text in self.captions(self.steps * self.batch)]
        self.our_command("tsdae", rows, {"text": "Held out."}, "--recipe", "paper")

    def peer_loss(self) -> Any:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer import losses, modules

        model = SentenceTransformer(modules=[modules.Transformer(BERT), modules.Pooling(768, "cls")])
        return losses.DenoisingAutoEncoderLoss(model).to(DEVICE)

    def tsdae_loop(self) -> None:
        loss, columns = self.peer_loss().train(), self.damaged()
        batches = [
            [
                loss.encoder.tokenizer(texts[i : i + self.batch], padding=True, return_tensors="pt").to(DEVICE)
                for texts in columns
            ]
            for i in range(0, len(columns[0]), self.batch)
        ]
        optimizer = torch.optim.AdamW(loss.parameters(), 3e-5, weight_decay=0, fused=True)
        scaler = torch.amp.GradScaler(enabled=self.precision == "fp16")
        for batch in batches:
            with torch.autocast(DEVICE, DTYPES[self.precision], enabled=self.precision != "fp32"):
                value = loss(list(map(dict, batch)), None)
            scaler.scale(value).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    def tsdae_trainer(self) -> None:
        from datasets import Dataset
        from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments

        loss, dataset = self.peer_loss(), Dataset.from_dict(dict(zip(("noisy", "text"), self.damaged(), strict=True)))
        args = SentenceTransformerTrainingArguments(**self.stock_flags())
        SentenceTransformerTrainer(loss.encoder, args, train_dataset=dataset, loss=loss).train()

    def pairs_ours(self) -> None:
        validation = {"sentence1": "Held out.", "sentence2": "Kept back.", "label": 1}
        self.our_command("pair-cls", self.pairs(self.steps * self.batch), validation)

    def pairs_trainer(self) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

        tokenizer, model = (
            AutoTokenizer.from_pretrained(ALBERT),
            AutoModelForSequenceClassification.from_pretrained(ALBERT),
        )
        rows = [
            tokenizer(r["sentence1"], r["sentence2"]) | {"label": r["label"]}
            for r in self.pairs(self.steps * self.batch)
        ]
        args = TrainingArguments(train_sampling_strategy="sequential", **self.stock_flags())
        Trainer(model, args, train_dataset=rows, processing_class=tokenizer).train()

    def pairs_cross_encoder(self) -> None:
        from datasets import Dataset
        from sentence_transformers.cross_encoder import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments

        dataset, args = (
            Dataset.from_list(self.pairs(self.steps * self.batch)),
            CrossEncoderTrainingArguments(**self.stock_flags()),
        )
        CrossEncoderTrainer(CrossEncoder(ALBERT, num_labels=1), args, train_dataset=dataset).train()

    def train(self, contender: str) -> float:
        """Examples a second, between the optimiser step that ends the warm-up and the last one."""
        times: list[float] = []
        register_optimizer_step_post_hook(
            lambda *_: times.append(now() if len(times) + 1 in (WARM_UP, self.steps) else 0)
        )
        getattr(self, contender)()
        return self.count * self.batch / (times[-1] - times[WARM_UP - 1])

    def infer(self, contender: str) -> float:
        """Inputs a second; for the peer, at the best of several batch sizes."""
        task, side = contender.split("_")
        if task == "encode":
            inputs: list[Any] = self.captions(self.count)
        else:  # each is distinct, so that none is answered from another
            first, second = ([row[name] for row in self.pairs(3668)] for name in ("sentence1", "sentence2"))
            inputs = [(first[i % 3668], second[(i + i // 3668) % 3668]) for i in range(self.count)]
        if side == "ours":
            from hf_pairs import Classifier, Encoder

            options: dict[str, Any] = {"precision": self.precision}
            runs = [
                Encoder(MINILM, **options).encode if task == "encode" else Classifier(CROSS_ENCODER, **options).scores
            ] * 3
        else:
            from sentence_transformers import CrossEncoder, SentenceTransformer

            model = (SentenceTransformer(MINILM) if task == "encode" else CrossEncoder(CROSS_ENCODER)).to(
                DTYPES[self.precision]
            )
            sizes = (128, 512, 2048) if GPU else (16, 32, 128)
            runs = [lambda inputs, size=size: getattr(model, task)(inputs, batch_size=size) for size in sizes]
        runs[0](inputs[:64])
        seconds = []
        for run in runs:
            start = now()
            run(inputs)
            seconds.append(now() - start)
        return len(inputs) / min(seconds)


if __name__ == "__main__":
    contender, settings, cudnn_attention = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3] == "True"
    torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        job = Job(**settings, scratch=scratch)
        rate = (job.train if contender.startswith(("tsdae", "pairs")) else job.infer)(contender)
    gpu = {"peak_gpu_gb": round(torch.cuda.max_memory_allocated() / 1e9, 2)} if GPU else {}
    print(json.dumps({"per_second": round(rate, 2), **gpu}))
