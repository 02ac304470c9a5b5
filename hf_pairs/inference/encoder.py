"""Texts to vectors."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import xxhash

from hf_pairs.batching.packing import PackedBatch, flatten, pack
from hf_pairs.batching.words import has_more_tokens
from hf_pairs.data.writing import atomic_write
from hf_pairs.errors import InputError, Unpackable
from hf_pairs.formats.saved import is_classifier, loading, pinned
from hf_pairs.inference.batches import choose_device, chunks, precision_dtype, progress_bar, run_batches
from hf_pairs.models.base import load_tokenizer, tokenizer_digest
from hf_pairs.models.embedder import check_plain_input
from hf_pairs.models.tsdae import TsdaeModel

logger = logging.getLogger(__name__)

Role = Literal["query", "document"] | None
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus"), None: ()}


class Encoder:
    """A sentence encoder: one of ours, or any sentence-transformers model, by folder or Hub id.

    A model that can't take packed rows runs in sentence-transformers. `options` go to `from_pretrained`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        precision: str = "fp32",
        progress: bool = True,
        device: str | None = None,
        **options: Any,
    ) -> None:
        self.progress, self._tell_of_cuts = progress, False  # a trainer counts those of its own model
        if not isinstance(model, str | os.PathLike):
            self.model, self.tokenizer = model, tokenizer or load_tokenizer(model.encoder.name_or_path)
            return
        name, dtype = os.fspath(model), precision_dtype(precision)
        options = pinned(name, options)
        if is_classifier(name, **options):
            raise InputError(f"{name} is a pair classifier, and a sentence encoder is needed here.")
        try:
            check_plain_input(name, **options)
            self.model = TsdaeModel.from_encoder(name, objectives={}, **options).to(choose_device(device), dtype)
            self.tokenizer, self._tell_of_cuts = load_tokenizer(name, **options), True
        except Unpackable:
            from sentence_transformers import SentenceTransformer

            with loading(name):
                self.model = SentenceTransformer(
                    name, device=str(choose_device(device)), model_kwargs={"use_kernels": False}, **options
                ).to(dtype)
            self.tokenizer = self.model.tokenizer

    def encode(self, texts: Sequence[str], normalize: bool = False, role: Role = None) -> np.ndarray:
        """[texts, size] in float32, as sentence-transformers gives them; with `normalize`, at unit length.

        A `role` of "query" or "document" matters to a model that has a prompt or a route for it.
        """
        if isinstance(texts, str):
            return self.encode([texts], normalize, role)[0]
        return np.concatenate([np.empty((0, self.dim), np.float32), *self.encode_chunks(texts, normalize, role)])

    def encode_chunks(self, texts: Sequence[str], normalize: bool = False, role: Role = None) -> Iterator[np.ndarray]:
        """The same vectors, a few thousand at a time."""
        cut = 0
        with progress_bar(len(texts), "texts", self.progress) as bar:
            for chunk in chunks(texts):
                distinct = {text: index for index, text in enumerate(dict.fromkeys(chunk))}
                found, too_long = self._encode(list(distinct), role, bar)
                vectors = torch.nn.functional.normalize(torch.from_numpy(found)).numpy() if normalize else found
                cut += too_long
                bar.update(len(chunk) - len(distinct))
                yield vectors[[distinct[text] for text in chunk]]
        if cut and self._tell_of_cuts:
            logger.warning(
                "%d text(s) are over the model's %d tokens; a vector covers the start.", cut, self.max_seq_length
            )

    def save(self, texts: Sequence[str], path: str | Path, normalize: bool = False) -> None:
        """Write the vectors to a .npy file, without holding them all in memory."""
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(texts), self.dim)}
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(chunk.tobytes() for chunk in self.encode_chunks(texts, normalize))

    def encode_tokens(self, sentences: Sequence[Any], bar: Any) -> np.ndarray:
        def collate(indices: np.ndarray) -> PackedBatch:
            ids, lengths = flatten([sentences[index] for index in indices])
            return pack(lengths, input_ids=ids)

        return run_batches(self.model, self.model.sentence_embedding, collate, list(map(len, sentences)), bar)

    @property
    def device(self) -> str:
        return str(self.model.device)

    @property
    def dim(self) -> int:
        if not isinstance(self.model, TsdaeModel):
            return self.model.get_embedding_dimension() or self.model.encode(["size"]).shape[1]
        return min(self.model.vector_size, (self.model.config.embedder or {}).get("truncate_dim", 2**31))

    @property
    def max_seq_length(self) -> float:
        """The most tokens that are read of a text, the special ones included."""
        if isinstance(self.model, TsdaeModel):
            return self.model.length_limit(self.tokenizer)
        return self.model.max_seq_length or math.inf

    def may_cut(self, text: str) -> bool:
        return has_more_tokens(self.tokenizer, self._prompt(None) + text, self.max_seq_length - 2)

    def fingerprint(self, role: Role = None) -> str:
        """A hash of all that decides the vectors: the weights, the settings and the tokenizer."""
        model = self.model
        if isinstance(model, TsdaeModel):
            own = [getattr(model.config, name) for name in ("pooling", "dense", "normalize", "embedder")]
            settings = [*own, self.max_seq_length, model.encoder.config.to_json_string()]
            # The heads don't touch the vectors, and nor does a stock pooler, which is drawn anew where it is missing.
            weights = [
                w for name, w in model.state_dict().items() if not name.startswith(("objectives.", "encoder.pooler."))
            ]
        else:
            settings = [model, role, model.max_seq_length, model.truncate_dim]
            weights = list(model.state_dict().values())
        fast = hasattr(self.tokenizer, "backend_tokenizer")
        tokens = tokenizer_digest(self.tokenizer) if fast else sorted(self.tokenizer.get_vocab().items())
        precision = torch.is_autocast_enabled(model.device.type)
        digest = xxhash.xxh3_128(repr((settings, self._prompt(role), tokens, precision)).encode())
        for weight in weights:
            digest.update(weight.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def _prompt(self, role: Role) -> str:
        """The model's prompt for this role, or else its default one."""
        settings = (self.model.config.embedder or {}) if isinstance(self.model, TsdaeModel) else vars(self.model)
        names = [*_PROMPT_NAMES[role], settings.get("default_prompt_name")]
        return next(filter(None, map(settings.get("prompts", {}).get, names)), "")

    def _encode(self, texts: list[str], role: Role, bar: Any) -> tuple[np.ndarray, int]:
        """The vectors, and how many of the texts are known to have been cut."""
        prompt = self._prompt(role)
        if not isinstance(self.model, TsdaeModel):
            task = {"task": role} if role else {}
            vectors = self.model.encode(texts, prompt=prompt, show_progress_bar=False, **task)
            bar.update(len(texts))
            return vectors.astype(np.float32), 0
        prompted = self.model.config.cased([prompt + text for text in texts])
        only_ids = {"return_attention_mask": False, "return_token_type_ids": False}
        tokens = self.tokenizer(prompted, truncation=True, max_length=self.max_seq_length, **only_ids)
        cut = sum(bool(encoding.overflowing) for encoding in tokens.encodings)
        return self.encode_tokens(tokens["input_ids"], bar)[:, : self.dim], cut
