"""Our own runtime: a torch model on packed rows."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from tokenizers import Tokenizer
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from hf_pairs.batching.collators import DataCollatorForPairs
from hf_pairs.batching.packing import PackedBatch, Tokens, pack_ids
from hf_pairs.batching.tokenizing import by_characters, tokenize_cut
from hf_pairs.errors import Unpackable
from hf_pairs.formats.saved import ModelKind, SavedModel
from hf_pairs.inference.backends.describing import model_fingerprint, stock_outputs
from hf_pairs.inference.backends.protocols import Embedded, Outputs, Pair, Role, Runtime, prompt_for
from hf_pairs.inference.batches import run_batches
from hf_pairs.inference.devices import place
from hf_pairs.inference.tokenizers import plain_copy
from hf_pairs.models.base import PackedModel, load_tokenizer
from hf_pairs.models.pair_classifier import PairClassifier, PairClassifierConfig
from hf_pairs.models.sentence_encoder import SentenceEncoderModel


class PackedEncoder:
    """An `EncoderBackend` for a `SentenceEncoderModel`.

    Args:
        model: The model, which is used as it is.
        tokenizer: Its tokenizer. By default, the one in the folder or Hub model that it came from.
    """

    def __init__(self, model: SentenceEncoderModel, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        self.model = model
        self.tokenizer = tokenizer or _own_tokenizer(model)
        self._embedder = model.config.embedder or {}

    @classmethod
    def load(cls, saved: SavedModel, runtime: Runtime) -> Self:
        """Load a saved model for this `runtime`, or raise `Unpackable` if we would give other vectors than it does."""
        if saved.stack:
            saved.stack.check_plain_input()
        model = SentenceEncoderModel.from_encoder(saved)
        return cls(place(model, runtime), load_tokenizer(saved.name, **saved.options))

    @property
    def dim(self) -> int:
        """The size of a vector."""
        return min(self.model.dim, self._embedder.get("truncate_dim", self.model.dim))

    @property
    def max_seq_length(self) -> int:
        """The most tokens that are read of a text."""
        return self.model.length_limit(self.tokenizer)

    @property
    def device(self) -> str:
        """Where the model is."""
        return str(self.model.device)

    @cached_property
    def plain_tokenizer(self) -> Tokenizer | None:
        """A copy of the tokenizer that neither cuts nor pads."""
        return plain_copy(self.tokenizer)

    def choose_precision(self, texts: Sequence[str]) -> bool:
        """False: it never runs in int8, whatever the `texts`."""
        return False

    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """The vectors of texts in this `role`, counted on `bar`."""
        prompt = self.prompt(role)
        sentences: list[np.ndarray] = []
        cut = 0
        for part in by_characters(texts, len):
            prompted = self.model.config.cased([prompt + text for text in part])
            ids, too_long = tokenize_cut(self.tokenizer, prompted, self.max_seq_length)
            sentences += ids
            cut += too_long
        return Embedded(self.embed_tokens(sentences, bar)[:, : self.dim], cut)

    def embed_tokens(self, sentences: Sequence[Tokens], bar: tqdm) -> np.ndarray:
        """The vectors of sentences that are already tokenised, counted on `bar`."""

        def collate(indices: np.ndarray) -> PackedBatch:
            return pack_ids([sentences[index] for index in indices])

        lengths = [len(ids) for ids in sentences]
        return run_batches(self.model, self.model.sentence_embedding, collate, lengths, bar)

    def fingerprint(self, role: Role = None) -> str:
        """A hash of all that decides the vectors in this `role`."""
        model = self.model
        own = model.config.vector_settings() | {"max_seq_length": self.max_seq_length, "prompt": self.prompt(role)}
        settings = (own, model.encoder.config.to_json_string())
        return model_fingerprint(settings, self.tokenizer, model.vector_weights(), model.device)

    def prompt(self, role: Role) -> str:
        """What is put before each text in this `role`."""
        return prompt_for(role, self._embedder.get("prompts", {}), self._embedder.get("default_prompt_name"))


class PackedClassifier:
    """A `ClassifierBackend` for a `PairClassifier`.

    Args:
        model: The model, which is used as it is.
        tokenizer: Its tokenizer. By default, the one in the folder or Hub model that it came from.
    """

    def __init__(self, model: PairClassifier, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        config = model.config
        self.model = model
        self.tokenizer = tokenizer or _own_tokenizer(model)
        self.outputs = Outputs(config.classes, config.threshold, config.symmetric)
        self.takes_segments = True

    @classmethod
    def load(cls, saved: SavedModel, runtime: Runtime) -> Self:
        """Load a saved model for this `runtime`, or raise `Unpackable` if we would give other scores than it does."""
        tokenizer = load_tokenizer(saved.name, **saved.options)
        if saved.own_type:
            return cls(place(PairClassifier.from_saved(saved), runtime), tokenizer)
        if saved.kind is not ModelKind.CLASSIFIER:
            raise Unpackable(f"{saved.name} answers yes or no as a language model.")

        config = PairClassifierConfig()
        if saved.stack:
            saved.stack.check_plain_cross_encoder()
            config.max_seq_length = saved.stack.max_seq_length
        model = PairClassifier.around(saved, config)
        backend = cls(place(model, runtime), tokenizer)
        backend.outputs = stock_outputs(model.encoder.config, model.output_layer.out_features)
        backend.takes_segments = "token_type_ids" in tokenizer.model_input_names  # as it was trained
        return backend

    @property
    def max_seq_length(self) -> int:
        """The most tokens that are read of a pair."""
        return self.model.length_limit(self.tokenizer)

    @property
    def device(self) -> str:
        """Where the model is."""
        return str(self.model.device)

    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """[pairs, outputs], counted on `bar`."""
        collator = DataCollatorForPairs(self.tokenizer, self.max_seq_length, self.outputs.symmetric)
        columns = self._tokenize(collator, pairs)

        def collate(indices: np.ndarray) -> PackedBatch:
            return collator([{name: column[index] for name, column in columns.items()} for index in indices])

        lengths = [len(ids) for ids in columns["input_ids"]]
        return run_batches(self.model, self.model.logits, collate, lengths, bar)

    def _tokenize(self, collator: DataCollatorForPairs, pairs: Sequence[Pair]) -> dict[str, list[Tokens]]:
        columns: dict[str, list[Tokens]] = defaultdict(list)
        for part in by_characters(pairs, lambda pair: len(pair[0]) + len(pair[1])):
            first, second = zip(*part, strict=True)
            for name, column in collator.tokenize(first, second).items():
                columns[name] += column
        if not self.takes_segments:
            del columns["token_type_ids"]
        return columns


def _own_tokenizer(model: PackedModel) -> PreTrainedTokenizerBase:
    return load_tokenizer(model.name_or_path or model.encoder.name_or_path)
