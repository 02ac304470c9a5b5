"""Texts to vectors."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from hf_pairs.data.packing import Rows, flatten, pack
from hf_pairs.data.writing import whole_file
from hf_pairs.errors import InputError, Unpackable
from hf_pairs.inference.batches import chunks, default_device, precision_dtype, progress_bar, run_batches
from hf_pairs.models.base import is_classifier, load_tokenizer, loading, tokenizer_digest
from hf_pairs.models.tsdae import TsdaeModel


class Encoder:
    """A sentence encoder: one of ours, or any sentence-transformers model, by folder or Hub id.

    A model that can't take packed rows runs in sentence-transformers. `options` go to `from_pretrained`.
    """

    def __init__(
        self, model: Any, tokenizer: Any = None, precision: str = "fp32", progress: bool = True, **options: Any
    ) -> None:
        self.progress = progress
        if not isinstance(model, str | os.PathLike):
            self.model, self.tokenizer = model, tokenizer or load_tokenizer(model.encoder.name_or_path)
            return
        name, dtype = os.fspath(model), precision_dtype(precision)
        if is_classifier(name, **options):
            raise InputError(f"{name} is a pair classifier, and a sentence encoder is needed here.")
        try:
            self.model = TsdaeModel.from_encoder(name, objectives={}, **options).to(default_device(), dtype)
            self.tokenizer = load_tokenizer(name, **options)
        except Unpackable:
            from sentence_transformers import SentenceTransformer

            with loading(name):
                self.model = SentenceTransformer(name, **options).to(dtype)
            self.tokenizer = self.model.tokenizer

    def encode(self, texts: Sequence[str], normalize: bool = False) -> np.ndarray:
        """[texts, size] in float32, as sentence-transformers gives them; with `normalize`, at unit length."""
        if isinstance(texts, str):
            return self.encode([texts], normalize)[0]
        return np.concatenate([np.empty((0, self.size), np.float32), *self.encode_chunks(texts, normalize)])

    def encode_chunks(self, texts: Sequence[str], normalize: bool = False) -> Iterator[np.ndarray]:
        """The same vectors, a few thousand at a time."""
        with progress_bar(len(texts), "texts", self.progress) as bar:
            for chunk in chunks(texts):
                distinct = {text: index for index, text in enumerate(dict.fromkeys(chunk))}
                vectors = torch.from_numpy(self._encode(list(distinct), bar))
                vectors = torch.nn.functional.normalize(vectors) if normalize else vectors
                bar.update(len(chunk) - len(distinct))
                yield vectors.numpy()[[distinct[text] for text in chunk]]

    def save(self, texts: Sequence[str], path: str | Path, normalize: bool = False) -> None:
        """Write the vectors to a .npy file, without holding them all in memory."""
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(texts), self.size)}
        with whole_file(path) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(chunk.tobytes() for chunk in self.encode_chunks(texts, normalize))

    def encode_tokens(self, sentences: Sequence[Any], bar: Any) -> np.ndarray:
        def collate(indices: np.ndarray) -> Rows:
            ids, lengths = flatten([sentences[index] for index in indices])
            return pack(lengths, input_ids=ids)

        return run_batches(self.model, self.model.sentence_embedding, collate, list(map(len, sentences)), bar)

    @property
    def size(self) -> int:
        if not isinstance(self.model, TsdaeModel):
            return self.model.encode([""]).shape[1]
        return min(self.model.vector_size, (self.model.config.embedder or {}).get("truncate_dim", 2**31))

    def fingerprint(self) -> str:
        """A hash of all that decides the vectors: the weights, the settings and the tokenizer."""
        model = self.model
        if isinstance(model, TsdaeModel):
            own = [getattr(model.config, name) for name in ("pooling", "dense", "normalize", "embedder")]
            settings = [*own, model.length_limit(self.tokenizer), model.encoder.config.to_json_string()]
            # The heads don't touch the vectors, and nor does a stock pooler, which is drawn anew where it is missing.
            weights = [
                w for name, w in model.state_dict().items() if not name.startswith(("objectives.", "encoder.pooler."))
            ]
        else:
            settings = [model, model.prompts, model.default_prompt_name, model.max_seq_length, model.truncate_dim]
            weights = list(model.state_dict().values())
        fast = hasattr(self.tokenizer, "backend_tokenizer")
        tokens = tokenizer_digest(self.tokenizer) if fast else sorted(self.tokenizer.get_vocab().items())
        precision = torch.is_autocast_enabled(model.device.type)
        digest = xxhash.xxh3_128(repr((settings, tokens, precision)).encode())
        for weight in weights:
            digest.update(weight.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def _encode(self, texts: list[str], bar: Any) -> np.ndarray:
        if not isinstance(self.model, TsdaeModel):
            vectors = self.model.encode(texts, show_progress_bar=False).astype(np.float32)
            bar.update(len(texts))
            return vectors
        config, limit = self.model.config, self.model.length_limit(self.tokenizer)
        prompted = config.cased([config.prompt + text for text in texts])
        only_ids = {"return_attention_mask": False, "return_token_type_ids": False}
        sentences = self.tokenizer(prompted, truncation=True, max_length=limit, **only_ids)["input_ids"]
        return self.encode_tokens(sentences, bar)[:, : self.size]
