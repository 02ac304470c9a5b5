"""sentence-transformers' own runtime, for the models that ours doesn't implement."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pairs.formats.files import loading
from hf_pairs.formats.saved import SavedModel
from hf_pairs.inference.backends.describing import model_fingerprint, stock_outputs
from hf_pairs.inference.backends.protocols import Embedded, Pair, Role, Runtime, prompt_for
from hf_pairs.inference.devices import advice_when_out_of_memory, place
from hf_pairs.inference.tokenizers import plain_copy
from hf_pairs.models.attention import without_cudnn_attention
from hf_pairs.models.stock import quietly

Model = TypeVar("Model", SentenceTransformer, CrossEncoder)


class LibraryEncoder:
    """An `EncoderBackend` for a `SentenceTransformer`, which is used as it is."""

    def __init__(self, model: SentenceTransformer) -> None:
        self.model = model
        self.tokenizer = model.tokenizer
        if isinstance(self.tokenizer, Tokenizer):  # as a model of static embeddings has it
            self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=self.tokenizer)
        self.dim: int = model.get_embedding_dimension() or model.encode(["size"], show_progress_bar=False).shape[1]
        self.max_seq_length: float = model.max_seq_length or math.inf
        self.device = str(model.device)

    @classmethod
    def load(cls, saved: SavedModel, runtime: Runtime) -> Self:
        """Load a saved model for this `runtime`."""
        return cls(_load(SentenceTransformer, saved, runtime))

    @cached_property
    def plain_tokenizer(self) -> Tokenizer | None:
        """A copy of the tokenizer that neither cuts nor pads."""
        return plain_copy(self.tokenizer)

    def choose_precision(self, texts: Sequence[str]) -> bool:
        """False: it never runs in int8, whatever the `texts`."""
        return False

    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """The vectors of texts in this `role`, counted on `bar`."""
        route = {"task": role} if role else {}
        with without_cudnn_attention(), advice_when_out_of_memory():
            vectors = self.model.encode(list(texts), prompt=self.prompt(role), show_progress_bar=False, **route)
        bar.update(len(texts))
        return Embedded(vectors.astype(np.float32), cut=0)

    def fingerprint(self, role: Role) -> str:
        """A hash of all that decides the vectors in this `role`."""
        model = self.model
        configs = [module.config.to_json_string() for module in model.modules() if isinstance(module, PreTrainedModel)]
        settings = (model, configs, role, self.prompt(role), model.max_seq_length, model.truncate_dim)
        return model_fingerprint(settings, self.tokenizer, model.state_dict().values(), model.device)

    def prompt(self, role: Role) -> str:
        """What is put before each text in this `role`."""
        return prompt_for(role, self.model.prompts, self.model.default_prompt_name)


class LibraryClassifier:
    """A `ClassifierBackend` for a `CrossEncoder`, which is used as it is."""

    def __init__(self, model: CrossEncoder) -> None:
        self.model = model
        self.tokenizer = model.tokenizer
        self.outputs = stock_outputs(model.config, model.num_labels)
        self.max_seq_length: int = model.max_seq_length
        self.device = str(model.device)

    @classmethod
    def load(cls, saved: SavedModel, runtime: Runtime) -> Self:
        """Load a saved model for this `runtime`."""
        return cls(_load(CrossEncoder, saved, runtime))

    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """[pairs, outputs], counted on `bar`."""
        with without_cudnn_attention(), advice_when_out_of_memory():
            logits = self.model.predict(list(pairs), activation_fn=torch.nn.Identity(), show_progress_bar=False)
        bar.update(len(pairs))
        return logits.reshape(len(pairs), -1)


def _load(model_class: type[Model], saved: SavedModel, runtime: Runtime) -> Model:
    with loading(saved.name), quietly():
        model = model_class(saved.name, device="cpu", model_kwargs={"use_kernels": False}, **saved.options)
    return place(model, runtime)
