"""Tiny checkpoints with the kinds of tokenizer, and of setting, that transformers 5 saves differently from 4."""

from collections import Counter
from math import log

from tiny import TEXTS, UNSPACED, save_tiny, tiny_tokenizer
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import BertTokenizer, PreTrainedTokenizerFast, XLMRobertaTokenizer

SPECIAL = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}
VOCAB_SIZE = 500


def save_bert(folder):
    save_tiny("bert", folder)
    BertTokenizer(vocab=tiny_tokenizer().get_vocab()).save_pretrained(folder)


def save_multilingual(folder):
    """As paraphrase-multilingual-MiniLM: BERT, under a SentencePiece vocabulary that has no class of its own."""
    backend = Tokenizer(models.Unigram(_unigram_pieces(), unk_id=3))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    _save("bert", _wrap(backend), folder)


def save_xlm_roberta(folder):
    _save("xlm-roberta", XLMRobertaTokenizer(vocab=_unigram_pieces()), folder)


def save_modernbert(folder):
    """With rotary bases that are not the defaults, as mmBERT has, so that a loader that misses them is found out."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=list(SPECIAL.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(TEXTS, trainer)
    _save("modernbert", _wrap(backend), folder, global_rope_theta=50.0, local_rope_theta=5.0)


BASES = {
    "bert": save_bert,
    "multilingual": save_multilingual,
    "xlm-roberta": save_xlm_roberta,
    "modernbert": save_modernbert,
}


def _unigram_pieces():
    corpus = " ".join(TEXTS + UNSPACED)
    counts = Counter(corpus.replace(" ", "▁")) + Counter(f"▁{word}" for word in corpus.split())
    pieces = [(piece, log(count / counts.total())) for piece, count in counts.items()]
    return [(token, 0.0) for token in SPECIAL.values()] + pieces


def _wrap(backend):
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def _save(model_type, tokenizer, folder, **settings):
    save_tiny(model_type, folder, vocab_size=len(tokenizer), **settings)
    tokenizer.save_pretrained(folder)
