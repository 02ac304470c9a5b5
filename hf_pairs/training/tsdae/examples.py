"""A few held-out texts, shown in the report with their neighbours and their restored forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_pairs.batching.collators import DataCollatorForDenoising
from hf_pairs.inference.encoder import Encoder

SEARCHED = 300  # the fewest texts that neighbours are taken from
_SHOWN = 4


def nearest(encoder: Encoder, held_out: list[str], others: list[str]) -> list[dict[str, Any]]:
    pool = held_out + others
    vectors = encoder.encode(pool, normalize=True)
    ranked = np.argsort(-(vectors[: len(held_out[:_SHOWN])] @ vectors.T), axis=1, kind="stable")
    return [{"text": pool[i], "nearest": [pool[j] for j in row if j != i][:3]} for i, row in enumerate(ranked)]


def restored(model: Any, collator: DataCollatorForDenoising, held_out: Sequence[str]) -> list[dict[str, str]]:
    tokenizer, texts = collator.tokenizer, held_out[:_SHOWN]
    tokens = collator.damage([{"text": text, "epoch": -1} for text in texts])
    damaged = [tokenizer.decode(ids[1:-1]).removeprefix(collator.prompt).strip() for ids in tokens]
    rows = zip(texts, damaged, model.reconstruct(damaged, tokenizer, max_new_tokens=24), strict=True)
    return [dict(zip(("text", "damaged", "restored"), row, strict=True)) for row in rows]
