"""What the torch backends say about a model in the same way."""

from collections.abc import Iterable

import torch
import xxhash
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from hf_pairs.data.cells import parse_label
from hf_pairs.data.polarity import positive_last
from hf_pairs.inference.backends.protocols import Outputs
from hf_pairs.models.base import tokenizer_digest


def model_fingerprint(
    settings: object, tokenizer: PreTrainedTokenizerBase, weights: Iterable[Tensor], device: torch.device
) -> str:
    """A hash of a model's `settings`, `tokenizer` and `weights`, and of whether it runs under autocast on `device`."""
    is_fast = hasattr(tokenizer, "backend_tokenizer")
    tokens = tokenizer_digest(tokenizer) if is_fast else sorted(tokenizer.get_vocab().items())
    autocast = torch.is_autocast_enabled(device.type)
    digest = xxhash.xxh3_128(repr((settings, tokens, autocast)).encode())
    for weight in weights:
        digest.update(weight.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def stock_outputs(config: PreTrainedConfig, count: int) -> Outputs:
    """What the `count` logits of anyone's classifier mean, going by its `config`."""
    if count == 1:
        return Outputs([] if config.problem_type == "regression" else [0, 1])
    names = [config.id2label.get(index, str(index)).removeprefix("LABEL_") for index in range(count)]
    labels = [name if (label := parse_label(name)) is None else label for name in names]
    if count > 2:
        return Outputs(labels)
    classes = positive_last(labels)
    return Outputs(classes, positive_logit=labels.index(classes[1]))
