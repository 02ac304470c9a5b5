"""Examples to packed batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from transformers import PreTrainedTokenizerBase

from hf_pairs.batching.noise import NOISES, Noise
from hf_pairs.batching.packing import (
    IGNORED,
    AnchorTargets,
    BagTargets,
    PackedBatch,
    PairTargets,
    flatten,
    pack,
    round_up,
    token_places,
    unflatten,
)
from hf_pairs.batching.tokenizing import clip, clip_pair
from hf_pairs.batching.words import FIXED, tokenize_words
from hf_pairs.errors import InputError, setting

LONGEST_BY_DEFAULT = 512

Example = Mapping[str, Any]  # a row of a `Dataset`
Columns = dict[str, list[Any]]  # as `Dataset.map` takes them

_STATIC_BAG_STEP = 256
_RIVALS = 3
_WORD_MARKS = "Ġ▁"  # with which some tokenizers begin the first token of a word
_SWAPPED = "swapped_"
_SECOND = "second_"


@dataclass
class DataCollatorForDenoising:
    """Damages sentences and packs them for `TsdaeModel`.

    An example is a string, a row with `text`, or a row of what `tokenize` returns. Its noise follows from the seed,
    its tokens and its `epoch`, which `TsdaeTrainer` supplies. Without an `epoch` the batch's contents stand in for
    it: a stock `Trainer` shuffles, so training noise is still new each epoch, and validation noise is still fixed.

    Attributes:
        tokenizer: The model's tokenizer.
        noise: "delete", "swap", "mask", "replace" or "add".
        noise_ratio: The share of the words that it damages.
        seed: Seeds the noise.
        max_length: The most tokens that a text keeps. By default the tokenizer's limit, up to 512.
        treebank: Whether words are those of nltk's Treebank rules.
        prompt: A text to put before each sentence, out of the noise's reach.
        static_shapes: Whether batches of about the same size get the same shape.
    """

    tokenizer: PreTrainedTokenizerBase
    noise: str = "delete"
    noise_ratio: float = 0.6
    seed: int = 42
    max_length: int | None = None
    treebank: bool = False
    prompt: str = ""
    static_shapes: bool = False

    def __post_init__(self) -> None:
        if self.noise not in NOISES or not 0 <= self.noise_ratio < 1:
            found = f"{self.noise!r} at {self.noise_ratio}"
            raise InputError(f"The noise is {found}. Expected one of {', '.join(NOISES)}, at 0 or more and below 1.")
        if self.noise == "mask" and self.tokenizer.mask_token_id is None:
            raise InputError(
                f"{setting('noise', 'mask')} needs a mask token, which this tokenizer lacks. Choose another noise."
            )

    def tokenize(self, texts: Sequence[str]) -> Columns:
        """Columns to cache for texts, as in `dataset.map(collator.tokenize, input_columns="text", batched=True)`."""
        return tokenize_words(self.tokenizer, texts, _max_length(self), self.treebank, self.prompt)

    def damage(self, features: Sequence[str | Example]) -> list[np.ndarray]:
        """Each example's tokens after the noise."""
        return unflatten(*self._damage(self._tokenized(features)))

    def __call__(self, features: Sequence[str | Example]) -> dict[str, Any]:
        """The damaged examples' packed rows, `decoder_rows` with their `labels`, and the objectives' targets."""
        examples = self._tokenized(features)
        damaged, damaged_lengths = self._damage(examples)
        ids, lengths = _flat(examples, "input_ids")
        decoder_rows = self._decoder_rows(ids, lengths, _are_fillers(examples))
        labels = decoder_rows.pop("labels")

        batch: dict[str, Any] = pack(damaged_lengths, self.static_shapes, input_ids=damaged)
        batch |= {"labels": labels, "decoder_rows": decoder_rows, "bag": self._bag(examples)}
        if "anchor" in examples[0]:
            rows = pack(lengths, self.static_shapes, input_ids=ids)
            vectors = np.stack([example["anchor"] for example in examples])
            batch["anchor"] = AnchorTargets(rows=rows, vectors=torch.from_numpy(vectors).float())
        if "other_ids" in examples[0]:
            batch["pairs"] = self._pairs(examples)
        return batch

    @cached_property
    def _noise(self) -> Noise:
        fillers = []
        if self.noise == "mask":
            fillers = [self.tokenizer.mask_token_id]
        elif self.noise in ("replace", "add"):
            fillers = _word_tokens(self.tokenizer)
        return Noise(self.noise, self.noise_ratio, np.array(fillers, dtype=np.int64), _max_length(self))

    def _tokenized(self, features: Sequence[str | Example]) -> Sequence[Example]:
        examples = [{"text": feature} if isinstance(feature, str) else feature for feature in features]
        if "word_starts" in examples[0]:
            return examples
        if "text" not in examples[0]:
            raise InputError(f"Expected a `text` column, or those of `collator.tokenize`, but got {list(examples[0])}.")
        return _with_columns(examples, self.tokenize([example["text"] for example in examples]))

    def _damage(self, examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = _flat(examples, "input_ids")
        word_starts, _ = _flat(examples, "word_starts")
        return self._noise(ids, word_starts, lengths, np.array(self._seeds(examples), dtype=np.uint64))

    def _seeds(self, examples: Sequence[Example]) -> list[int]:
        ids, lengths = _flat(examples, "input_ids")
        batch_digest = xxhash.xxh64_intdigest(ids.tobytes())
        seeds = []
        for sentence, example in zip(unflatten(ids, lengths), examples, strict=True):
            epoch = int(example.get("epoch", batch_digest))
            seeds.append(xxhash.xxh64_intdigest(sentence.tobytes(), hash((self.seed, epoch)) % 2**64))
        return seeds

    def _pairs(self, examples: Sequence[Example]) -> PairTargets:
        drawn = map(_partner_and_rivals, examples, self._seeds(examples))
        ids, lengths = flatten([sequence for sequences in drawn for sequence in sequences])
        is_taught = torch.tensor([bool(example["partner_count"]) for example in examples])
        return PairTargets(rows=pack(lengths, self.static_shapes, input_ids=ids), is_taught=is_taught)

    def _decoder_rows(self, ids: np.ndarray, lengths: np.ndarray, are_fillers: np.ndarray) -> PackedBatch:
        """Each token but a sentence's last, with the next one as its label."""
        owners, positions = token_places(lengths)
        inputs = ids[positions < lengths[owners] - 1]
        labels = np.where(are_fillers[owners], IGNORED, ids)[positions > 0]
        return pack(lengths - 1, self.static_shapes, input_ids=inputs, labels=labels)

    def _bag(self, examples: Sequence[Example]) -> BagTargets:
        """The trainer's `bag_ids`, or else each sentence's own tokens."""
        if "bag_ids" in examples[0]:
            ids, lengths = _flat(examples, "bag_ids")
            weights = np.concatenate([example["bag_weights"] for example in examples])
        else:
            ids, lengths = _flat(examples, "input_ids")
            weights = _flat(examples, "word_starts")[0] != FIXED
        longest = int(lengths.max())
        width = round_up(longest + 1, _STATIC_BAG_STEP) if self.static_shapes else longest
        padded_ids = np.zeros((len(examples), width), np.int64)
        padded_weights = np.zeros((len(examples), width), np.float32)
        places = token_places(lengths)
        padded_ids[places] = ids
        padded_weights[places] = weights
        padded_weights /= padded_weights.sum(1, keepdims=True).clip(1e-9)
        return BagTargets(ids=torch.from_numpy(padded_ids), weights=torch.from_numpy(padded_weights))


@dataclass
class DataCollatorForPairs:
    """Packs pairs for `PairClassifier`.

    An example is a row with `sentence1` and `sentence2`, or with what `tokenize` or the tokenizer returns, and
    perhaps a `label`.

    Attributes:
        tokenizer: The model's tokenizer.
        max_length: The most tokens that a pair keeps. By default the tokenizer's limit, up to 512.
        symmetric: Whether both orders count. An example that has an `epoch` takes them in turn from one epoch to
            the next, and any other is packed in both.
        static_shapes: Whether batches of about the same size get the same shape.
    """

    tokenizer: PreTrainedTokenizerBase
    max_length: int | None = None
    symmetric: bool = False
    static_shapes: bool = False

    def tokenize(self, first: Sequence[str], second: Sequence[str]) -> Columns:
        """Columns to cache for the pairs of `first` and `second`. A long pair loses tokens from its longer text."""
        limit = _max_length(self)
        clipped = [clip_pair(self.tokenizer, pair, limit) for pair in zip(first, second, strict=True)]
        first, second = [pair[0] for pair in clipped], [pair[1] for pair in clipped]
        options = {
            "truncation": "longest_first",
            "max_length": limit,
            "return_token_type_ids": True,
            "return_attention_mask": False,
        }
        batch = self.tokenizer(first, second, **options)
        columns = dict(batch)
        columns["truncated"] = [bool(encoding.overflowing) for encoding in batch.encodings]
        if self.symmetric:
            swapped = self.tokenizer(second, first, **options)
            columns |= {_SWAPPED + name: values for name, values in swapped.items()}
        return columns

    def __call__(self, features: Sequence[Example]) -> PackedBatch:
        """The examples' packed rows, with `starts` as [orders, pairs], and any `labels`."""
        examples = self._tokenized(features)
        orders = self._orders(examples)
        ids, lengths = flatten([example[f"{prefix}input_ids"] for example, prefix in orders])
        columns = {"input_ids": ids}
        if "token_type_ids" in examples[0]:
            columns["token_type_ids"], _ = flatten([example[f"{prefix}token_type_ids"] for example, prefix in orders])
        batch = pack(lengths, self.static_shapes, **columns)
        batch["starts"] = batch["starts"].view(-1, len(examples))

        label_column = "label" if "label" in examples[0] else "labels"
        if label_column in examples[0]:
            batch["labels"] = _labels(examples, label_column)
        return batch

    @property
    def _last_column(self) -> str:
        return f"{_SWAPPED}input_ids" if self.symmetric else "input_ids"

    def _tokenized(self, examples: Sequence[Example]) -> Sequence[Example]:
        if self._last_column in examples[0]:
            return examples
        if not {"sentence1", "sentence2"} <= examples[0].keys():
            raise InputError(f"Expected `sentence1` and `sentence2` columns, but got {list(examples[0])}.")
        first = [example["sentence1"] for example in examples]
        second = [example["sentence2"] for example in examples]
        return _with_columns(examples, self.tokenize(first, second))

    def _orders(self, examples: Sequence[Example]) -> list[tuple[Example, str]]:
        """Each sequence to pack, as its example and the prefix of its columns."""
        if not self.symmetric:
            return [(example, "") for example in examples]
        if "epoch" not in examples[0]:
            return [(example, prefix) for prefix in ("", _SWAPPED) for example in examples]
        return [(example, _SWAPPED if (example["epoch"] + example["row"]) % 2 else "") for example in examples]


@dataclass
class DataCollatorForSiamese(DataCollatorForPairs):
    """Packs pairs for `SiameseClassifier`: each text as a sequence of its own, with `starts` as [2, pairs].

    Attributes:
        max_length: The most tokens that each text keeps.
        prompt: What the encoder puts before every text.
        lower_case: Whether the encoder reads texts in lower case.
    """

    prompt: str = ""
    lower_case: bool = False

    def tokenize(self, first: Sequence[str], second: Sequence[str]) -> Columns:
        """Columns to cache for the pairs of `first` and `second`."""
        limit = _max_length(self)
        texts = [self.prompt + text for text in (*first, *second)]
        if self.lower_case:
            texts = [text.lower() for text in texts]
        batch = self.tokenizer([clip(self.tokenizer, text, limit) for text in texts], truncation=True, max_length=limit)
        is_cut = np.array([bool(encoding.overflowing) for encoding in batch.encodings])
        return {
            "input_ids": batch["input_ids"][: len(first)],
            self._last_column: batch["input_ids"][len(first) :],
            "truncated": is_cut.reshape(2, -1).any(axis=0).tolist(),
        }

    @property
    def _last_column(self) -> str:
        return f"{_SECOND}input_ids"

    def _orders(self, examples: Sequence[Example]) -> list[tuple[Example, str]]:
        return [(example, prefix) for prefix in ("", _SECOND) for example in examples]


def _max_length(collator: DataCollatorForDenoising | DataCollatorForPairs) -> int:
    return collator.max_length or min(LONGEST_BY_DEFAULT, collator.tokenizer.model_max_length)


def _partner_and_rivals(example: Example, seed: int) -> list[np.ndarray]:
    """Without a lesson, a single token stands in for each, so that every example has as many."""
    partners = int(example["partner_count"])
    if not partners:
        return [example["input_ids"][:1]] * (1 + _RIVALS)
    others = unflatten(example["other_ids"], example["other_lengths"])
    generator = np.random.default_rng(seed)
    rivals = np.resize(generator.permutation(range(partners, len(others))), _RIVALS)
    return [others[place] for place in (generator.integers(partners), *rivals)]


def _word_tokens(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The tokens that are words, or can begin one."""
    words = {token: number for token, number in tokenizer.get_vocab().items() if token.lstrip(_WORD_MARKS).isalpha()}
    marked = [number for token, number in words.items() if token[0] in _WORD_MARKS]
    uses_marks = len(marked) > len(words) / 10
    return sorted(marked if uses_marks else words.values())


def _flat(examples: Sequence[Example], column: str) -> tuple[np.ndarray, np.ndarray]:
    return flatten([example[column] for example in examples])


def _with_columns(examples: Sequence[Example], columns: Columns) -> list[Example]:
    return [
        {**example, **{name: values[index] for name, values in columns.items()}}
        for index, example in enumerate(examples)
    ]


def _labels(examples: Sequence[Example], column: str) -> torch.Tensor:
    labels = np.array([example[column] for example in examples], dtype=np.float32)
    labels[labels == IGNORED] += 1e-5  # a score of exactly -100 must still count
    labels[_are_fillers(examples) | np.isnan(labels)] = IGNORED
    return torch.from_numpy(labels)


def _are_fillers(examples: Sequence[Example]) -> np.ndarray:
    """Which examples only fill up a process's last batch, and must not count."""
    return np.array([example.get("filler", False) for example in examples])
