"""An encoder that answers from its description, so that a run whose vectors are all cached imports no torch."""

import sys
from collections.abc import Sequence
from functools import cached_property

from tokenizers import Tokenizer
from tqdm.auto import tqdm

from hf_pairs.inference.backends.protocols import Embedded, EncoderBackend, Role
from hf_pairs.inference.descriptions import Deferred, EncoderDescription
from hf_pairs.inference.tokenizers import AnyTokenizer, as_plain


class DescribedEncoder:
    """An `EncoderBackend` that loads its model only when it must.

    Args:
        description: What an earlier run learnt of the model.
        model: The model.
        device: Where it will run.
    """

    def __init__(self, description: EncoderDescription, model: Deferred[EncoderBackend], device: str) -> None:
        self.description = description
        self.model = model
        self.device = device
        self.dim = description.dim
        self.max_seq_length = description.max_seq_length

    @property
    def tokenizer(self) -> AnyTokenizer:
        """What splits the texts into tokens."""
        return self.model.backend.tokenizer

    @cached_property
    def plain_tokenizer(self) -> Tokenizer:
        """A copy of the tokenizer that neither cuts nor pads."""
        return as_plain(Tokenizer.from_str(self.description.rules))

    def choose_precision(self, texts: Sequence[str]) -> bool:
        """False: it never runs in int8, whatever the `texts`."""
        return False

    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """The vectors of texts in this `role`, counted on `bar`."""
        return self.model.backend.embed(texts, role, bar)

    def prompt(self, role: Role) -> str:
        """What is put before each text in this `role`."""
        return self.description.prompts[role or ""]

    def fingerprint(self, role: Role) -> str:
        """A hash of all that decides the vectors in this `role`."""
        torch = sys.modules.get("torch")
        if torch and torch.is_autocast_enabled(torch.device(self.device).type):
            return self.model.backend.fingerprint(role)
        return self.description.fingerprints[self.prompt(role)]
