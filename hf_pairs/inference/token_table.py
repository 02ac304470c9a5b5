"""A saved model's token embeddings and tokenizer, read without torch or transformers."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from tokenizers import Tokenizer, normalizers
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from hf_pairs.errors import InputError, setting
from hf_pairs.formats.files import Json, ModelFiles, ModelName, Options, loading
from hf_pairs.formats.saved import SavedModel
from hf_pairs.inference.tokenizers import as_plain

# What the model families call their token embeddings. The last two are of static models.
_TABLE_NAMES = ("word_embeddings", "tok_embeddings", "embed_tokens", "shared", "wte", "embedding", "embeddings")
_STORED_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1"}  # NumPy has no bf16
_WORD_PIECE_FAMILIES = ("bert", "distilbert", "electra", "convbert", "mobilebert")


@dataclass(frozen=True)
class TokenTable:
    """A vector for each token.

    Attributes:
        tokenizer: What splits a text into these tokens. It neither cuts nor pads.
        stored: [tokens, dim], mapped from the model's file in the type that it has there.
    """

    tokenizer: Tokenizer
    stored: np.ndarray

    @classmethod
    def load(cls, name: ModelName, options: Options) -> Self:
        """Read a folder or a Hub model. The Hub is asked only if its cache lacks something.

        Args:
            name: A folder or a Hub id.
            options: Keywords of the stock `from_pretrained`.
        """
        try:
            return cls._read(SavedModel.read(name, **options | {"local_files_only": True}))
        except InputError:
            return cls._read(SavedModel.read(name, **options))

    @classmethod
    def _read(cls, saved: SavedModel) -> Self:
        first = saved.stack.modules[0] if saved.stack else None
        folder = Path(first.path if first else "")
        stored = _read_table(saved.files, folder)
        tokenizer = as_plain(_read_tokenizer(saved, folder))
        if first and first.config.get("do_lower_case"):
            steps = [normalizers.Lowercase(), tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        if tokenizer.get_vocab_size(with_added_tokens=False) > len(stored):
            raise _unusable(saved.name, "has fewer token embeddings than its tokenizer has tokens")
        return cls(tokenizer, stored)

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """The vectors of these tokens, in float32."""
        rows = self.stored[ids]
        if rows.dtype == _STORED_TYPES["BF16"]:  # the upper half of a float32
            return (rows.astype(np.uint32) << 16).view(np.float32)
        return rows.astype(np.float32, copy=False)


def _read_table(files: ModelFiles, folder: Path) -> np.ndarray:
    path = files.find(str(folder / "model.safetensors")) or _shard_with_table(files, folder)
    # safetensors' own reader for NumPy refuses bf16, and would copy all of the table.
    with loading(files.name), path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, path.stat().st_size)))
        entry = header[_table_name(files.name, header)]
        if entry["dtype"] not in _STORED_TYPES or len(entry["shape"]) != 2:
            raise _unusable(files.name, f"stores its token embeddings as {entry['dtype']} {entry['shape']}")
        start = 8 + size + entry["data_offsets"][0]
        values = np.memmap(file, _STORED_TYPES[entry["dtype"]], "r", start, math.prod(entry["shape"]))
    return np.asarray(values).reshape(entry["shape"])


def _shard_with_table(files: ModelFiles, folder: Path) -> Path:
    index = files.read_json(str(folder / "model.safetensors.index.json"))
    if index is None:
        raise _unusable(files.name, "has no weights in the safetensors format")
    shards = index["weight_map"]
    return files.require(str(folder / shards[_table_name(files.name, shards)]))


def _table_name(model: str, weights: Json) -> str:
    for wanted in _TABLE_NAMES:
        names = [name for name in weights if name.removesuffix(".weight").rpartition(".")[2] == wanted]
        if names:
            return min(names, key=lambda name: "decoder" in name)
    raise _unusable(model, "has no token embeddings under a name that we know")


def _read_tokenizer(saved: SavedModel, folder: Path) -> Tokenizer:
    def find(file: str) -> Path | None:
        return saved.files.find(str(folder / file))

    try:
        if rules := find("tokenizer.json"):
            return Tokenizer.from_file(str(rules))
        settings = saved.files.read_json(str(folder / "tokenizer_config.json")) or {}
        if _is_word_piece(saved.config, settings) and (vocabulary := find("vocab.txt")):
            return _word_piece(vocabulary, settings)
        if saved.config.get("model_type") == "roberta" and (merges := find("merges.txt")):
            vocabulary = saved.files.require(str(folder / "vocab.json"))
            return Tokenizer.from_str(ByteLevelBPETokenizer(str(vocabulary), str(merges)).to_str())
    except InputError:
        raise
    except Exception as error:  # tokenizers raises no narrower class
        raise InputError(f"Can't load the model {saved.name}: its tokenizer can't be read. {error}") from error
    raise _unusable(saved.name, "has no tokenizer.json")


def _is_word_piece(config: Json, settings: Json) -> bool:
    """Japanese models, for one, have BERT's layers and a vocab.txt, but split words in their own way."""
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    family = named.partition("Tokenizer")[0].lower() if named else config.get("model_type")
    return family in _WORD_PIECE_FAMILIES


def _word_piece(vocabulary: Path, settings: Json) -> Tokenizer:
    built = BertWordPieceTokenizer(
        str(vocabulary),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    return Tokenizer.from_str(built.to_str())


def _unusable(model: str, reason: str) -> InputError:
    return InputError(f"{model} {reason}, so {setting('fast', True)} can't use it. Drop that, or name another model.")
