"""What a way of running a model must do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from tokenizers import Tokenizer
from tqdm.auto import tqdm

from hf_pairs.data.cells import Label
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.tokenizers import AnyTokenizer

Role = Literal["query", "document"] | None
Pair = tuple[str, str]

PRECISIONS = ("fp32", "bf16", "fp16", "int8", "auto")

_SMALLEST_NORM = 1e-12
_PROMPT_NAMES: dict[Role, tuple[str, ...]] = {
    "query": ("query",),
    "document": ("document", "passage", "corpus"),
    None: (),
}


@dataclass(frozen=True)
class Runtime:
    """How the user wants a model run.

    Attributes:
        precision: One of `PRECISIONS`.
        device: A torch device's name. None is an accelerator if there is one.
    """

    precision: str = "fp32"
    device: str | None = None

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"{setting('precision')} is {self.precision!r}. Expected one of {', '.join(PRECISIONS)}.")


class Embedded(NamedTuple):
    """[texts, dim] vectors in float32, and how many of the texts are known to have been cut."""

    vectors: np.ndarray
    cut: int


class EncoderBackend(Protocol):
    """A way to turn texts into vectors."""

    @property
    def dim(self) -> int:
        """The size of a vector."""

    @property
    def max_seq_length(self) -> float:
        """The most tokens that are read of a text, the special ones included. Infinite if there is no limit."""

    @property
    def tokenizer(self) -> AnyTokenizer:
        """What splits the texts into tokens."""

    @property
    def plain_tokenizer(self) -> Tokenizer | None:
        """The same rules, neither cutting nor padding. None if the `tokenizers` library can't run them."""

    @property
    def device(self) -> str:
        """The name of the device that does the work."""

    def choose_precision(self, texts: Sequence[str]) -> bool:
        """Whether it runs in int8. If that is still open, these `texts`, one or more, decide it for good."""

    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """The vectors of one or more texts in this `role`. Each text that is done is counted on `bar`."""

    def prompt(self, role: Role) -> str:
        """What is put before each text in this `role`."""

    def fingerprint(self, role: Role) -> str:
        """A hash of all that decides the vectors in this `role`."""


@dataclass(frozen=True)
class Outputs:
    """What a classifier's outputs mean.

    Attributes:
        classes: The labels, the positive one last if there are two. Empty for a regression.
        threshold: The probability from which a pair gets the positive class.
        symmetric: Whether a pair's score is the same in both orders.
        positive_logit: Where two classes have a logit each, which one is the positive class's.
    """

    classes: list[Label]
    threshold: float = 0.5
    symmetric: bool = False
    positive_logit: int = 1


class ClassifierBackend(Protocol):
    """A way to turn pairs of texts into logits."""

    @property
    def outputs(self) -> Outputs:
        """What the logits mean."""

    @property
    def max_seq_length(self) -> int:
        """The most tokens that are read of a pair, the special ones included."""

    @property
    def tokenizer(self) -> AnyTokenizer:
        """What splits the texts into tokens."""

    @property
    def device(self) -> str:
        """The name of the device that does the work."""

    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """[pairs, outputs] in float32, for one or more pairs. Each pair that is done is counted on `bar`."""


def prompt_for(role: Role, prompts: Mapping[str, str], default_name: str | None) -> str:
    """Of a model's `prompts`, the one for this `role`, or else its default one, or else none."""
    for name in (*_PROMPT_NAMES[role], default_name):
        if name and prompts.get(name):
            return prompts[name]
    return ""


def at_unit_length(vectors: np.ndarray) -> np.ndarray:
    """[texts, dim] vectors, each scaled to unit length. One of zeros stays so."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(norms, _SMALLEST_NORM)[:, None]


def check_finite(values: np.ndarray, what: str) -> None:
    """Raise an `InputError` if a backend gave NaN or an infinity. `what` names the `values`, in the plural."""
    if not np.isfinite(values).all():
        raise InputError(
            f"The model gives {what} that aren't finite. If it runs in fp16, use {setting('precision', 'fp32')}. "
            "Otherwise its weights are damaged: download or train it again."
        )
