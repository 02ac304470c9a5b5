"""A few held-out texts, shown in the report with their neighbours and their restored forms."""

import numpy as np

from hf_pairs.batching.collators import DataCollatorForDenoising
from hf_pairs.inference.encoder import Encoder
from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.reports.run import Neighbours, Reconstruction
from hf_pairs.training.tsdae.splits import TsdaeSplits

VALIDATION_EPOCH = -1  # no epoch of training has this one's noise

_SHOWN = 4
_NEIGHBOURS = 3
_SEARCHED = 300
_LONGEST_RESTORED = 24


def nearest(encoder: Encoder, splits: TsdaeSplits) -> list[Neighbours]:
    """Return the neighbours, by `encoder`, of a few held-out texts among a few hundred from `splits`."""
    held_out = splits.validation[:_SEARCHED].as_list()
    pool = held_out + splits.train[: _SEARCHED - len(held_out)].as_list()
    vectors = encoder.encode(pool, normalize=True)
    examples = []
    for query, text in enumerate(held_out[:_SHOWN]):
        ranked = np.argsort(-(vectors @ vectors[query]), kind="stable")
        others = ranked[ranked != query][:_NEIGHBOURS]
        examples.append(Neighbours(text, [pool[index] for index in others]))
    return examples


def restored(model: TsdaeModel, collator: DataCollatorForDenoising, splits: TsdaeSplits) -> list[Reconstruction]:
    """Return a few held-out texts from `splits`, damaged by `collator` and restored by `model`, if it can."""
    if not model.heads:
        return []
    tokenizer = collator.tokenizer
    texts = splits.validation[:_SHOWN].as_list()
    tokens = collator.damage([{"text": text, "epoch": VALIDATION_EPOCH} for text in texts])
    damaged = [tokenizer.decode(ids[1:-1]).removeprefix(collator.prompt).strip() for ids in tokens]
    guesses = model.reconstruct(damaged, tokenizer, max_new_tokens=_LONGEST_RESTORED)
    return list(map(Reconstruction, texts, damaged, guesses))
