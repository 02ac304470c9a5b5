"""A job that every contender does alike, and the clock that times it."""

import math
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

import torch

from benchmarks.common import ALBERT, BERT, MINILM, Row, read_rows

Task = Literal["tsdae", "pairs", "encode", "predict"]

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MODELS: dict[Task, str] = {
    "tsdae": BERT,
    "pairs": ALBERT,
    "encode": MINILM,
    "predict": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
CAPTIONS = "captions/sentences.txt"
PAIRS = "mrpc/train.jsonl"


@dataclass(frozen=True)
class Job:
    """Some work, with the examples, noise, batch size and precision that every contender gets.

    Attributes:
        task: What is done.
        count: The timed steps of training, or the inputs of inference.
        batch: The examples in a step of training.
        warm_up: The steps before the timed ones.
        phase_seconds: The warm-up, and then the timed steps, end early once they have taken this long.
        precision: A key of `DTYPES`.
        model: A folder or a Hub id.
        data: The folder that holds `CAPTIONS` and `PAIRS`.
    """

    task: Task
    count: int
    batch: int = 0
    warm_up: int = 0
    phase_seconds: float = math.inf
    precision: str = "fp32"
    model: str = ""
    data: str = ""

    @property
    def trains(self) -> bool:
        """Whether the task is training, rather than inference."""
        return self.task in ("tsdae", "pairs")

    @property
    def name(self) -> str:
        """The job's name in a record."""
        task = f"{self.task}, batch {self.batch}" if self.trains else self.task
        return f"{task}, {self.precision}"

    @property
    def steps(self) -> int:
        """All the steps of training."""
        return self.warm_up + self.count

    @property
    def size(self) -> int:
        """All the examples that the job reads."""
        return self.steps * self.batch if self.trains else self.count

    def captions(self) -> list[str]:
        """Return the job's texts, all distinct."""
        lines = Path(self.data, CAPTIONS).read_text(encoding="utf-8").splitlines()
        return list(dict.fromkeys(lines))[: self.size]

    def noisy_captions(self) -> list[str]:
        """Return the texts with our noise on them. The peer's own noise deletes fewer words."""
        from transformers import AutoTokenizer

        from hf_pairs import DataCollatorForDenoising

        tokenizer = AutoTokenizer.from_pretrained(self.model)
        examples = [{"text": text, "epoch": 0} for text in self.captions()]
        noisy = DataCollatorForDenoising(tokenizer, treebank=True).damage(examples)
        return tokenizer.batch_decode(noisy, skip_special_tokens=True)

    def labelled_pairs(self) -> list[Row]:
        """Return the job's pairs, going round the file as often as it takes."""
        return list(islice(cycle(read_rows(Path(self.data, PAIRS))), self.size))

    def distinct_pairs(self) -> list[tuple[str, str]]:
        """Return pairs that all differ, so that none is answered from another. Each lap shifts the second texts."""
        rows = read_rows(Path(self.data, PAIRS))
        pairs = []
        for index in range(self.size):
            lap, row = divmod(index, len(rows))
            partner = (row + lap) % len(rows)
            pairs.append((rows[row]["sentence1"], rows[partner]["sentence2"]))
        return pairs


def device() -> str:
    """Return the device that jobs run on."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def now() -> float:
    """Return the time, once the device has done all that it was given."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class TimeUp(BaseException):
    """Ends a training run from inside its loop. It is no `Exception`, so that no trainer handles it."""


class StepClock:
    """Times a job's steps after the warm-up. `tick` is a hook that the optimiser calls after each step."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.warming_up = True
        self.steps = 0  # of the present phase
        self.phase_start: float | None = None
        self.examples_per_second: float | None = None

    def tick(self, *_: object) -> None:
        """Count a step. Only a step that ends a phase waits for the device."""
        self.steps += 1
        self.phase_start = self.phase_start or time.perf_counter()
        late = time.perf_counter() - self.phase_start > self.job.phase_seconds
        if self.warming_up:
            if late or self.steps == self.job.warm_up:
                self.warming_up, self.steps, self.phase_start = False, 0, now()
        elif late or self.steps == self.job.count:
            self.examples_per_second = self.steps * self.job.batch / (now() - self.phase_start)
            if math.isfinite(self.job.phase_seconds):
                raise TimeUp
