"""Stand-ins for the real models and data, made on the spot: random weights of the same shapes, and made-up words.

Speed depends on shapes and lengths, and not on what the weights or the words mean.
"""

import string
from itertools import islice, product
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import (
    AlbertConfig,
    AlbertModel,
    BertConfig,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertModel,
    BertTokenizer,
    set_seed,
)

from benchmarks.common import write_rows
from benchmarks.jobs import CAPTIONS, PAIRS

_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]

_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
_SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}

# The mean and the standard deviation of a text's tokens, in Flickr30k's captions and in MRPC.
_CAPTION_TOKENS = (14.0, 5.7)
_SENTENCE_TOKENS = (25.1, 7.0)
_MRPC_PAIRS = 3668


def generate(folder: Path, captions: int, small: bool) -> None:
    """Write the data files of `jobs`, and a model for each task in a subfolder of the task's name.

    Args:
        folder: Where it all goes.
        captions: How many captions to write.
        small: Make tiny models in place of ones the size of bert-base, albert-base-v2 and MiniLM-L6.
    """
    set_seed(0)
    vocab_size = 500 if small else 30_522
    spellings = product(string.ascii_lowercase, repeat=4)
    words = ["".join(letters) for letters in islice(spellings, vocab_size - len(_SPECIAL_TOKENS))]
    _write_data(folder, words, captions)
    _write_models(folder, words, small)


def _write_data(folder: Path, words: list[str], captions: int) -> None:
    for name in (CAPTIONS, PAIRS):
        (folder / name).parent.mkdir()
    (folder / CAPTIONS).write_text("\n".join(_texts(words, captions, *_CAPTION_TOKENS)))
    firsts = _texts(words, _MRPC_PAIRS, *_SENTENCE_TOKENS)
    seconds = _texts(words, _MRPC_PAIRS, *_SENTENCE_TOKENS)
    labels = np.random.binomial(1, 2 / 3, _MRPC_PAIRS).tolist()
    rows = [
        {"sentence1": first, "sentence2": second, "label": label}
        for first, second, label in zip(firsts, seconds, labels, strict=True)
    ]
    write_rows(folder / PAIRS, rows)


def _texts(words: list[str], count: int, mean: float, deviation: float) -> list[str]:
    """Texts of one token a word, with lengths from a gamma distribution and words by Zipf's law."""
    lengths = np.random.gamma((mean / deviation) ** 2, deviation**2 / mean, count)
    lengths = lengths.round().clip(min=4).astype(int)
    frequencies = 1 / np.arange(1, len(words) + 1)
    drawn = np.random.choice(words, lengths.sum(), p=frequencies / frequencies.sum())
    return [" ".join(text) for text in np.split(drawn, lengths.cumsum()[:-1])]


def _write_models(folder: Path, words: list[str], small: bool) -> None:
    vocabulary = {token: index for index, token in enumerate(_SPECIAL_TOKENS + words)}
    tokenizer = BertTokenizer(vocab=vocabulary, model_max_length=512)
    base = {"vocab_size": len(vocabulary), **(_SMALL if small else _BASE)}
    minilm = {"vocab_size": len(vocabulary), **(_SMALL if small else _MINILM)}
    models = {
        "tsdae": BertForMaskedLM(BertConfig.from_dict(base)),
        "pairs": AlbertModel(AlbertConfig.from_dict(base)),
        "minilm": BertModel(BertConfig.from_dict(minilm)),
        "predict": BertForSequenceClassification(BertConfig.from_dict(minilm | {"num_labels": 1})),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    layers = [modules.Transformer(str(folder / "minilm")), modules.Pooling(minilm["hidden_size"]), modules.Normalize()]
    SentenceTransformer(modules=layers, device="cpu").save(str(folder / "encode"), create_model_card=False)
