"""Loss terms on the sentence vector.

Every term is summed over target tokens: one that scores a whole sentence counts once for each of its tokens. A
single divisor, the Trainer's `num_items_in_batch`, then makes accumulation and several processes equal one batch.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN

from hf_pairs.batching.packing import IGNORED, PackedBatch
from hf_pairs.errors import InputError
from hf_pairs.models.backbone import MODEL_TYPES, attention_blocks, run_encoder, sum_by_sentence
from hf_pairs.models.kernels import BitDropout, recomputes_layers, softmax_loss, sparse_lookup


class Batch(NamedTuple):
    """What a term can ask for. `DataCollatorForDenoising` describes the tensors."""

    vectors: Tensor  # [sentences, size], of the damaged sentences
    token_counts: Tensor  # [sentences]
    decoder_rows: Any
    labels: Tensor
    bag: Any
    anchor: Any


Loss = tuple[Tensor, Tensor]  # the sum, and each sentence's part of it


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


def _setting(config: Any, *names: str, default: Any) -> Any:
    """A setting that model types have under different names."""
    return next((getattr(config, name) for name in names if hasattr(config, name)), default)


class TokenHead(nn.Module):
    """A masked-language-model head without its output matrix, which is the embedding matrix."""

    bias: Tensor

    def __init__(self, encoder: Any, inputs: int, learns_bias: bool = True) -> None:
        super().__init__()
        vocabulary, size = encoder.get_input_embeddings().weight.shape
        self.dense = _linear(inputs, size)
        self.activation = ACT2FN[_setting(encoder.config, "hidden_act", "classifier_activation", default="gelu")]
        self.norm = nn.LayerNorm(size, _setting(encoder.config, "layer_norm_eps", "norm_eps", default=1e-12))
        self.bias = (nn.Parameter if learns_bias else nn.Buffer)(torch.zeros(vocabulary))

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(hidden)))

    @torch.no_grad()
    def start_from(self, dense: nn.Linear, norm: nn.LayerNorm, bias: Tensor | None) -> None:
        """Take over another head's weights, if they fit. Tokens that it doesn't know get its mean bias."""
        if dense.weight.shape == self.dense.weight.shape:
            for ours, theirs in ((self.dense, dense), (self.norm, norm)):
                ours.load_state_dict(theirs.state_dict(), strict=False)
        if bias is not None:
            self.bias.fill_(bias.mean())[: len(bias)] = bias[: len(self.bias)]

    def resize(self, vocabulary: int) -> None:
        bias = self.bias.detach()
        self.bias = (nn.Parameter if isinstance(self.bias, nn.Parameter) else nn.Buffer)(bias.new_empty(vocabulary))
        self.start_from(self.dense, self.norm, bias)


class CrossAttention(nn.Module):
    """Attention to one vector. Its softmax is 1, so only the value and output projections are left."""

    def __init__(self, config: Any, inputs: int) -> None:
        super().__init__()
        size = config.hidden_size
        self.value, self.output = _linear(inputs, size), _linear(size, size)
        self.dropout = BitDropout(_setting(config, "hidden_dropout_prob", "dropout", default=0.0))
        # An encoder that normalises before each block, as ModernBERT does, must keep its residual stream as it is.
        normalises_after = config.model_type in MODEL_TYPES and config.model_type != "modernbert"
        eps = _setting(config, "layer_norm_eps", default=1e-12)
        self.norm = nn.LayerNorm(size, eps) if normalises_after else nn.Identity()

    def forward(self, hidden: Tensor, vectors: Tensor, owners: Tensor) -> Tensor:
        return self.norm(hidden + self.dropout(functional.embedding(owners, self.output(self.value(vectors)))))


class Decoder(nn.Module):
    """Restore the sentence token by token, with the encoder (or a copy of it) under a causal mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        encoder = model.encoder
        blocks = attention_blocks(encoder)
        if not blocks:
            raise InputError(
                f"Can't find the attention layers of a {encoder.config.model_type} model. Use --recipe fast."
            )
        self.untied = None if model.config.tie_decoder else copy.deepcopy(encoder)
        self.cross_attention = nn.ModuleList(CrossAttention(encoder.config, model.vector_size) for _ in blocks)
        self.head = TokenHead(encoder, encoder.config.hidden_size)

    def forward(self, model: Any, batch: Batch) -> Loss:
        labels = batch.labels.view(-1, 1)
        hidden = self.head(self.hidden_states(model, batch.vectors, batch.decoder_rows))
        total, terms = softmax_loss(hidden, self.matrix(model), self.head.bias, labels.clamp(min=0), labels != IGNORED)
        return total, sum_by_sentence(terms, batch.decoder_rows)[:-1]

    def matrix(self, model: Any) -> Tensor:
        return (self.untied or model.encoder).get_input_embeddings().weight

    def hidden_states(self, model: Any, vectors: Tensor, rows: PackedBatch) -> Tensor:
        """[rows * width, size]: each token's state, given its sentence's vector and the tokens up to it."""
        network = self.untied or model.encoder
        if network.training and recomputes_layers(network):
            raise InputError(
                "The decoder can't be recomputed by activation checkpointing. Use a smaller batch with "
                "--gradient_accumulation_steps, which gives the same gradient, or --recipe fast."
            )
        owners = rows["sentence_ids"].clamp(max=len(vectors) - 1)
        lookup = sparse_lookup(network.get_input_embeddings()) if self.untied else nullcontext()
        with lookup, self._attending(network, vectors, owners):
            return run_encoder(network, rows, causal=True).last_hidden_state.flatten(0, 1)

    @contextmanager
    def _attending(self, network: nn.Module, vectors: Tensor, owners: Tensor) -> Iterator[None]:
        """While open, each layer attends to the sentence vectors right after its self-attention."""

        def hook(block: nn.Module, _module: nn.Module, _inputs: Any, output: Any) -> Any:
            if isinstance(output, tuple):
                return (block(output[0], vectors, owners), *output[1:])
            return block(output, vectors, owners)

        with ExitStack() as hooks:
            for (layer, attention), block in zip(attention_blocks(network), self.cross_attention, strict=True):
                # DistilBERT adds the residual and normalises outside its attention module.
                site = getattr(layer, "sa_layer_norm", attention)
                hooks.enter_context(site.register_forward_hook(partial(hook, block)))
            yield


class BagOfWords(nn.Module):
    """Predict the sentence's tokens, and its neighbours', with one softmax and in no order."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.head = TokenHead(model.encoder, model.vector_size, learns_bias=False)

    def forward(self, model: Any, batch: Batch) -> Loss:
        weights = batch.bag["weights"] * batch.token_counts[:, None]
        matrix = model.get_input_embeddings().weight
        return softmax_loss(self.head(batch.vectors), matrix, self.head.bias, batch.bag["ids"], weights)

    @torch.no_grad()
    def set_counts(self, counts: Tensor) -> None:
        """Fix the bias at the corpus's log token counts, so that the vector holds only what sets a sentence apart."""
        self.head.bias.copy_((counts + 0.1).log())


class Anchor(nn.Module):
    """Keep each clean sentence's vector near the one that the starting model gave it."""

    def __init__(self, model: Any) -> None:
        super().__init__()

    def forward(self, model: Any, batch: Batch) -> Loss:
        if batch.anchor is None:
            raise InputError("The anchor needs the starting model's vectors, which `TsdaeTrainer` computes.")
        similarity = functional.cosine_similarity(model.embed(batch.anchor["rows"]).float(), batch.anchor["vectors"])
        terms = (1 - similarity) * batch.token_counts
        return terms.sum(), terms.detach()


OBJECTIVES = {"decoder": Decoder, "bag": BagOfWords, "anchor": Anchor}
