"""Tokenizers that need no `transformers`, which takes seconds to import."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from tokenizers import Encoding, Tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Side = Literal["left", "right"]
AnyTokenizer: TypeAlias = "PreTrainedTokenizerBase | LightTokenizer"


class Encodings:
    """What a `LightTokenizer` gives: the `encodings`, and their token ids under the key "input_ids"."""

    def __init__(self, encodings: list[Encoding]) -> None:
        self.encodings = encodings

    def __getitem__(self, name: Literal["input_ids"]) -> list[list[int]]:
        return [encoding.ids for encoding in self.encodings]


class LightTokenizer:
    """Answers the few calls that inference makes of a `transformers` tokenizer, with the same results.

    Args:
        backend_tokenizer: The rules. Its truncation and padding are overwritten.
        truncation_side: The end at which a long text is cut.
    """

    def __init__(self, backend_tokenizer: Tokenizer, truncation_side: Side = "right") -> None:
        backend_tokenizer.no_padding()
        self.backend_tokenizer = backend_tokenizer
        self.truncation_side = truncation_side

    def __call__(
        self,
        inputs: Sequence[str] | Sequence[tuple[str, str]],
        add_special_tokens: bool = True,
        max_length: int | None = None,
        **ignored: bool,
    ) -> Encodings:
        """Tokenise texts or pairs, with or without the special tokens, and cut them to any `max_length`."""
        if max_length is None:
            self.backend_tokenizer.no_truncation()
        else:
            self.backend_tokenizer.enable_truncation(max_length, direction=self.truncation_side)
        return Encodings(self.backend_tokenizer.encode_batch(list(inputs), add_special_tokens=add_special_tokens))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        """How many special tokens a text gets, or a `pair`."""
        return self.backend_tokenizer.num_special_tokens_to_add(pair)


def plain_copy(tokenizer: AnyTokenizer) -> Tokenizer | None:
    """A copy of a tokenizer's rules that neither cuts nor pads. None if the `tokenizers` library can't run it."""
    inner = getattr(tokenizer, "backend_tokenizer", None)
    return as_plain(Tokenizer.from_str(inner.to_str())) if isinstance(inner, Tokenizer) else None


def as_plain(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer itself, once it neither cuts nor pads."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
