"""Heads that turn a hidden state into logits over the vocabulary."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel
from transformers.activations import ACT2FN

from hf_pairs.errors import InputError
from hf_pairs.formats.files import Options, loading
from hf_pairs.formats.saved import SavedModel
from hf_pairs.models.stock import Start, quietly, safe_options

T = TypeVar("T")


@dataclass(frozen=True)
class HeadParts:
    """The layers of a masked-language-model head, apart from its output matrix."""

    dense: nn.Linear
    norm: nn.LayerNorm
    bias: Tensor | None


class TokenHead(nn.Module):
    """A masked-language-model head without its output matrix, which is the embedding matrix.

    Args:
        encoder: The model whose vocabulary is predicted.
        inputs: The size of the hidden states.
        learns_bias: Whether each token's bias trains.
    """

    bias: Tensor

    def __init__(self, encoder: PreTrainedModel, inputs: int, learns_bias: bool = True) -> None:
        super().__init__()
        config = encoder.config
        vocabulary, size = encoder.get_input_embeddings().weight.shape
        self.learns_bias = learns_bias
        self.dense = new_linear(inputs, size)
        self.activation = ACT2FN[first_setting(config, "hidden_act", "classifier_activation", default="gelu")]
        self.norm = nn.LayerNorm(size, first_setting(config, "layer_norm_eps", "norm_eps", default=1e-12))
        self._set_bias(torch.zeros(vocabulary))

    def forward(self, hidden: Tensor) -> Tensor:
        """The vectors to multiply by the embedding matrix."""
        return self.norm(self.activation(self.dense(hidden)))

    def parts(self) -> HeadParts:
        """This head's layers, for another to start from."""
        return HeadParts(self.dense, self.norm, self.bias.detach())

    @torch.no_grad()
    def start_from(self, other: HeadParts) -> None:
        """Take over another head's weights, if they fit. Tokens that it doesn't know get its mean bias."""
        if other.dense.weight.shape == self.dense.weight.shape:
            self.dense.load_state_dict(other.dense.state_dict(), strict=False)
            self.norm.load_state_dict(other.norm.state_dict(), strict=False)
        if other.bias is not None:
            shared = min(len(self.bias), len(other.bias))
            self.bias.fill_(other.bias.mean())
            self.bias[:shared] = other.bias[:shared]

    def resize(self, vocabulary: int) -> None:
        """Predict this many tokens."""
        before = self.parts()
        self._set_bias(self.bias.new_empty(vocabulary))
        self.start_from(before)

    def _set_bias(self, bias: Tensor) -> None:
        self.bias = nn.Parameter(bias) if self.learns_bias else nn.Buffer(bias)


def pretrained_head(start: Start, options: Options) -> HeadParts | None:
    """The masked-language-model head in `start`, or in the checkpoint that it was loaded from with `options`."""
    if isinstance(start, SavedModel):
        model = _load_masked_lm(start.name, start.options)
    elif type(start).__name__.endswith(("ForMaskedLM", "ForPreTraining")):
        model = start
    else:
        model = _load_masked_lm(start.name_or_path, options)
    if model is None or (output := model.get_output_embeddings()) is None:
        return None

    not_head = {*model.base_model.modules(), output}
    head = [module for module in model.modules() if module not in not_head]
    dense = [module for module in head if isinstance(module, nn.Linear)]
    norms = [module for module in head if isinstance(module, nn.LayerNorm)]
    return HeadParts(dense[0], norms[0], output.bias) if dense and norms else None


def new_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer, initialised as BERT's are."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


def first_setting(config: PreTrainedConfig, *names: str, default: T) -> T:
    """A setting that model types have under different `names`, or else the `default`."""
    return next((getattr(config, name) for name in names if hasattr(config, name)), default)


def _load_masked_lm(name: str, options: Options) -> PreTrainedModel | None:
    """None for an architecture without such a head, and for a model that was never saved."""
    if name:
        with suppress(InputError), loading(name), quietly():
            return AutoModelForMaskedLM.from_pretrained(name, **safe_options(options))
    return None
