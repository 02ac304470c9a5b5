"""Examples to packed batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash

from hf_pairs.batching.noise import NOISES, Noise
from hf_pairs.batching.packing import IGNORED, flatten, pack, token_places
from hf_pairs.batching.words import FIXED, tokenize_words
from hf_pairs.errors import InputError

LONGEST_BY_DEFAULT = 512

Features = Sequence[Mapping[str, Any]]


@dataclass
class DataCollatorForDenoising:
    """Damages sentences and packs them for `TsdaeModel`.

    An example is a string, a row with `text`, or a row of what `tokenize` returns. Its noise follows from the seed,
    its tokens and its `epoch`, which `TsdaeTrainer` supplies. Without an `epoch` the batch's contents stand in for
    it: a stock `Trainer` shuffles, so training noise is still new each epoch, and validation noise is still fixed.
    """

    tokenizer: Any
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
            raise InputError("--noise mask needs a mask token, which this tokenizer lacks. Choose another noise.")

    def tokenize(self, texts: Sequence[str]) -> dict[str, Any]:
        """Columns to cache, as in `dataset.map(collator.tokenize, input_columns="text", batched=True)`."""
        return tokenize_words(self.tokenizer, texts, _limit(self), self.treebank, self.prompt)

    def damage(self, features: Sequence[Any]) -> list[np.ndarray]:
        """Each example's tokens after the noise."""
        ids, lengths = self._damage(self._tokenized(features))
        return np.split(ids, np.cumsum(lengths)[:-1])

    def __call__(self, features: Sequence[Any]) -> dict[str, Any]:
        """The damaged rows at the top level, `decoder_rows` with their `labels`, the `bag`, and any `anchor`."""
        features = self._tokenized(features)
        damaged, damaged_lengths = self._damage(features)
        ids, lengths = flatten([feature["input_ids"] for feature in features])
        owners, positions = token_places(lengths)
        labels = np.where(_fillers(features)[owners], IGNORED, ids)[positions > 0]
        decoder_rows = pack(
            lengths - 1, self.static_shapes, input_ids=ids[positions < lengths[owners] - 1], labels=labels
        )
        batch = pack(damaged_lengths, self.static_shapes, input_ids=damaged) | {
            "labels": decoder_rows.pop("labels"),
            "decoder_rows": decoder_rows,
            "bag": self._bag(features),
        }
        if "anchor" in features[0]:
            vectors = torch.from_numpy(np.stack([feature["anchor"] for feature in features])).float()
            return batch | {"anchor": {"rows": pack(lengths, self.static_shapes, input_ids=ids), "vectors": vectors}}
        return batch

    @cached_property
    def _noise(self) -> Noise:
        tokenizer = self.tokenizer
        fillers = [tokenizer.mask_token_id] if self.noise == "mask" else []
        if self.noise in ("replace", "add"):
            words = {token: id for token, id in tokenizer.get_vocab().items() if token.lstrip("Ġ▁").isalpha()}
            marked = [id for token, id in words.items() if token[0] in "Ġ▁"]  # where these begin words, others don't
            fillers = sorted(marked if len(marked) > len(words) / 10 else words.values())
        return Noise(self.noise, self.noise_ratio, np.array(fillers, dtype=np.int64), _limit(self))

    def _tokenized(self, features: Sequence[Any]) -> Features:
        features = [{"text": feature} if isinstance(feature, str) else feature for feature in features]
        if "word_starts" in features[0]:
            return features
        if "text" not in features[0]:
            raise InputError(f"Expected a `text` column, or those of `collator.tokenize`, but got {list(features[0])}.")
        return _with_columns(features, self.tokenize([feature["text"] for feature in features]))

    def _damage(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = flatten([feature["input_ids"] for feature in features])
        word_starts, _ = flatten([feature["word_starts"] for feature in features])
        stand_in = xxhash.xxh64_intdigest(ids.tobytes())
        keys = [
            xxhash.xxh64_intdigest(sentence.tobytes(), hash((self.seed, int(feature.get("epoch", stand_in)))) % 2**64)
            for sentence, feature in zip(np.split(ids, np.cumsum(lengths)[:-1]), features, strict=True)
        ]
        return self._noise(ids, word_starts, lengths, np.array(keys, dtype=np.uint64))

    def _bag(self, features: Features) -> dict[str, torch.Tensor]:
        """[sentences, k] tokens, with weights that sum to 1: the trainer's `bag_ids`, or else the sentence's own."""
        if "bag_ids" in features[0]:
            ids, lengths = flatten([feature["bag_ids"] for feature in features])
            weights = np.concatenate([feature["bag_weights"] for feature in features])
        else:
            ids, lengths = flatten([feature["input_ids"] for feature in features])
            weights = np.concatenate([feature["word_starts"] for feature in features]) != FIXED
        shape = (len(features), -(-int(lengths.max() + 1) // 256) * 256 if self.static_shapes else lengths.max())
        id_grid, weight_grid = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        places = token_places(lengths)
        id_grid[places], weight_grid[places] = ids, weights
        weight_grid /= weight_grid.sum(1, keepdims=True).clip(1e-9)
        return {"ids": torch.from_numpy(id_grid), "weights": torch.from_numpy(weight_grid)}


@dataclass
class DataCollatorForPairs:
    """Packs pairs for `PairClassifier`.

    An example is a row with `sentence1` and `sentence2`, or with what `tokenize` or the tokenizer returns, and
    perhaps a `label`. With `symmetric`, an example that has an `epoch` takes its two orders in turn from one epoch
    to the next, and any other is packed in both.
    """

    tokenizer: Any
    max_length: int | None = None
    symmetric: bool = False
    static_shapes: bool = False

    def tokenize(self, first: Sequence[str], second: Sequence[str]) -> dict[str, Any]:
        """Columns to cache. A long pair loses tokens from whichever side is the longer."""
        first, second = zip(*map(self._clipped, first, second), strict=True)
        options = {"truncation": "longest_first", "max_length": _limit(self), "return_token_type_ids": True}
        batch = self.tokenizer(list(first), list(second), return_attention_mask=False, **options)
        columns = dict(batch) | {"truncated": [bool(encoding.overflowing) for encoding in batch.encodings]}
        if self.symmetric:
            swapped = self.tokenizer(list(second), list(first), return_attention_mask=False, **options)
            columns |= {f"swapped_{name}": values for name, values in swapped.items()}
        return columns

    def _clipped(self, *texts: str) -> Sequence[str]:
        """Cut long texts well past what is kept: the tokenizer builds every pairing of their overflowing parts."""
        room = 2 * _limit(self)
        if max(map(len, texts)) < 4 * room:
            return texts
        spans = [e.offsets for e in self.tokenizer(list(texts), add_special_tokens=False, verbose=False).encodings]
        # The longer side stays the longer, as it is given the odd token.
        ends = [room + 32 * (len(own) > min(map(len, spans))) for own in spans]
        return [
            text[: own[end][0]] if end < len(own) else text for text, own, end in zip(texts, spans, ends, strict=True)
        ]

    def __call__(self, features: Features) -> dict[str, torch.Tensor]:
        if ("swapped_input_ids" if self.symmetric else "input_ids") not in features[0]:
            if not {"sentence1", "sentence2"} <= features[0].keys():
                raise InputError(f"Expected `sentence1` and `sentence2` columns, but got {list(features[0])}.")
            texts = ([feature[name] for feature in features] for name in ("sentence1", "sentence2"))
            features = _with_columns(features, self.tokenize(*texts))

        if not self.symmetric:
            views = [(feature, "") for feature in features]
        elif "epoch" in features[0]:
            views = [(feature, "swapped_" * ((feature["epoch"] + feature["row"]) % 2)) for feature in features]
        else:
            views = [(feature, order) for order in ("", "swapped_") for feature in features]
        ids, lengths = flatten([feature[f"{order}input_ids"] for feature, order in views])
        columns = {"input_ids": ids}
        if "token_type_ids" in features[0]:
            columns["token_type_ids"], _ = flatten([feature[f"{order}token_type_ids"] for feature, order in views])
        batch = pack(lengths, self.static_shapes, **columns)
        batch["starts"] = batch["starts"].view(-1, len(features))

        if name := next((name for name in ("label", "labels") if name in features[0]), None):
            labels = np.array([feature[name] for feature in features], dtype=np.float32)
            labels[labels == IGNORED] += 1e-5  # a score of exactly -100 must still count
            batch["labels"] = torch.from_numpy(np.where(_fillers(features) | np.isnan(labels), IGNORED, labels))
        return batch


def _limit(collator: DataCollatorForDenoising | DataCollatorForPairs) -> int:
    return collator.max_length or min(LONGEST_BY_DEFAULT, collator.tokenizer.model_max_length)


def _with_columns(features: Features, columns: Mapping[str, Any]) -> Features:
    return [{**row, **{name: values[i] for name, values in columns.items()}} for i, row in enumerate(features)]


def _fillers(features: Features) -> np.ndarray:
    """Which examples only fill up a process's last batch, and must not count."""
    return np.array([feature.get("filler", False) for feature in features])
