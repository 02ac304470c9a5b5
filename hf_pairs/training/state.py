"""What a run knows beyond the Trainer's own state, and how a checkpoint stores it."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from safetensors.torch import load_file, save_file
from torch import Tensor

from hf_pairs.data.writing import atomic_write, write_json
from hf_pairs.reports.run import Neighbours, Results, Settings
from hf_pairs.training.checkpoints import RUN_NOTES, RUN_WEIGHTS
from hf_pairs.training.tsdae.lessons import Lesson

Weights = dict[str, Tensor]
Copy = Literal["start", "best", "average"]


@dataclass(frozen=True)
class StepScore:
    """The `score` by one `measure` on the similarity data, at one `step`. It is None if it is undefined."""

    measure: str
    score: float | None
    step: int

    def beats(self, other: Self) -> bool:
        """Return whether this score is higher than `other`. An undefined score is the lowest."""
        return self._rank > other._rank

    @property
    def _rank(self) -> float:
        if self.score is None or math.isnan(self.score):
            return -math.inf
        return self.score


@dataclass
class RunState:
    """All that a resumed run needs from the steps before it.

    Attributes:
        identity: What a resumed run must share with this one: the settings, the starting model and the data.
        results: The figures of `all_results.json` that are known so far.
        first_evaluation: The scores of the starting weights.
        neighbours_before: The report's examples from the starting weights.
        lessons: What `duplicates` found with the starting weights.
        precisions_before: How well those weights did in the check that needs no labels.
        best: The best score on the similarity data so far.
        fold_logits: With cross-validation, each pair's logits from the model that didn't train on it.
        copies: Other versions of the weights than the current ones.
    """

    identity: Settings = field(default_factory=dict)
    results: Results = field(default_factory=dict)
    first_evaluation: dict[str, float] = field(default_factory=dict)
    neighbours_before: list[Neighbours] = field(default_factory=list)
    lessons: list[Lesson] = field(default_factory=list)
    precisions_before: list[float] = field(default_factory=list)
    best: StepScore | None = None
    fold_logits: list[list[float]] = field(default_factory=list)
    copies: dict[Copy, Weights] = field(default_factory=dict)

    def save(self, checkpoint: Path) -> None:
        """Write the state into the folder `checkpoint`."""
        tensors: Weights = {}
        for copy, weights in self.copies.items():
            tensors |= {f"{copy}/{name}": weight for name, weight in weights.items()}
        with atomic_write(checkpoint / RUN_WEIGHTS) as path:
            save_file(tensors, path)
        notes = {
            "best": asdict(self.best) if self.best else None,
            "fold_logits": self.fold_logits,
            "first_evaluation": self.first_evaluation,
            "neighbours_before": [asdict(example) for example in self.neighbours_before],
            "lessons": [asdict(lesson) for lesson in self.lessons],
            "precisions_before": self.precisions_before,
        }
        write_json(checkpoint / RUN_NOTES, {"identity": self.identity, "results": self.results, "notes": notes})

    @classmethod
    def load(cls, checkpoint: Path) -> Self:
        """Read the state from the folder `checkpoint`."""
        saved = json.loads((checkpoint / RUN_NOTES).read_bytes())
        notes = saved["notes"]
        state = cls(saved["identity"], saved["results"], notes.get("first_evaluation", {}))
        state.neighbours_before = [Neighbours(**example) for example in notes.get("neighbours_before", ())]
        state.lessons = [Lesson(**lesson) for lesson in notes.get("lessons", ())]
        state.precisions_before = notes.get("precisions_before", [])
        state.fold_logits = notes.get("fold_logits", [])
        if notes.get("best"):
            state.best = StepScore(**notes["best"])
        for key, weight in load_file(checkpoint / RUN_WEIGHTS).items():
            copy, _, name = key.partition("/")
            weights = state.copies.setdefault(copy, {})  # type: ignore[arg-type]
            weights[name] = weight.clone()  # out of the memory map of a file that will be deleted
        return state

    def differences(self, identity: Settings) -> list[str]:
        """Describe each way in which `identity` is not this run's."""
        was = self.identity
        changed = [name for name in was | identity if was.get(name) != identity.get(name)]
        return [f"{name} was {was.get(name)} and is {identity.get(name)}" for name in changed]
