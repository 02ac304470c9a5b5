"""Running a torch model over many inputs, in packed batches."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from hf_pairs.batching.packing import PackedBatch, to_device, token_batches
from hf_pairs.inference.devices import advice_when_out_of_memory
from hf_pairs.models.backbone import evaluating

_TOKENS_AT_ONCE_ON_CPU = 1024
_TOKENS_AT_ONCE = 32_768


def run_batches(
    model: PreTrainedModel,
    run: Callable[[PackedBatch], torch.Tensor],
    collate: Callable[[np.ndarray], PackedBatch],
    lengths: Sequence[int],
    bar: tqdm,
) -> np.ndarray:
    """A model's output for each input, in float32 and in input order.

    Args:
        model: The model, which is in evaluation mode meanwhile.
        run: Gives its outputs for a batch.
        collate: Packs the inputs at the indices that it is given.
        lengths: The number of tokens in each input.
        bar: Counts the inputs that are done.
    """
    device = model.device
    budget = _TOKENS_AT_ONCE_ON_CPU if device.type == "cpu" else _TOKENS_AT_ONCE
    batches = list(token_batches(np.array(lengths), budget))
    outputs = []
    with evaluating(model), advice_when_out_of_memory():
        for indices in batches:
            outputs.append(run(to_device(collate(indices), device)))
            bar.update(len(indices))
        in_batch_order = torch.cat(outputs).float().cpu().numpy()
    return in_batch_order[np.argsort(np.concatenate(batches))]
