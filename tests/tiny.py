"""The tests' texts, and tiny checkpoints of every model type."""

import random
import re
import string

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForMaskedLM, PreTrainedTokenizerFast

from hf_pairs.data.reading import read_table
from hf_pairs.data.sample import TICKETS
from hf_pairs.models.backbone import MODEL_TYPES

__all__ = ["MODEL_TYPES"]

TEXTS = [row.text("text") for row in read_table(TICKETS)]
UNSPACED = ["我的银行卡还没有到请帮我查一下", "カードがまだ届いていません", "บัตรของฉันยังไม่มาถึงเลย"]


def _pairs():
    """The label is yes if both texts are questions, and about a tenth of the labels are wrong."""
    generator, rows = random.Random(0), []
    kinds = [[text for text in TEXTS if text.endswith(mark)] for mark in ".?"]
    for number in range(500):
        same = generator.random() < 0.4
        label = "yes" if same != (generator.random() < 0.1) else "no"
        first, second = generator.sample(kinds[same], 2)
        rows.append({"id": number, "sentence1": first, "sentence2": second, "label": label})
    return rows


PAIRS = _pairs()


def _listings():
    """Each product twice in a row, from two shops. Only its code tells it from the others of its kind."""
    generator, texts = random.Random(0), []
    for _ in range(150):
        code = "".join(generator.sample(string.ascii_lowercase, 3) + generator.sample(string.digits, 4))
        kind = generator.choice(["phone", "card", "app"])
        texts += [f"new {kind} {code}", f"{code} {kind} {generator.choice(['order', 'price', 'plan'])}"]
    return texts


LISTINGS = _listings()

_OWN_SETTINGS = {
    "roberta": {"type_vocab_size": 1},
    "xlm-roberta": {"type_vocab_size": 1},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 48},
    "modernbert": {"local_attention": 6, "global_attn_every_n_layers": 2, "cls_token_id": 0, "sep_token_id": 2},
    "deberta-v2": {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    | {"position_biased_input": False, "pooler_hidden_size": 32},
}


def tiny_config(model_type, **settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    tokens = {"vocab_size": len(tiny_tokenizer()), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    # Weights far larger than usual, so that a wrong mask or position shows far above the tolerances.
    usual = sizes | tokens | {"max_position_embeddings": 66, "initializer_range": 0.1}
    return AutoConfig.for_model(model_type, **usual | _OWN_SETTINGS.get(model_type, {}) | settings)


def tiny_tokenizer(segments=True):
    """WordPiece with the short words whole, and the long ones in pieces."""
    words = sorted(set(re.findall(r"[a-z]+", " ".join(TEXTS).lower())))
    signs = sorted(set(string.ascii_lowercase + string.digits + string.punctuation + "".join(UNSPACED)))
    pieces = [
        *signs,
        *(f"##{sign}" for sign in signs),
        *(w[:5] for w in words),
        *(f"##{w[5:]}" for w in words if w[5:]),
    ]
    vocabulary = dict.fromkeys(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *pieces])
    backend = Tokenizer(models.WordPiece({token: id for id, token in enumerate(vocabulary)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(strip_accents=False)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    names = ["input_ids", *["token_type_ids"] * segments, "attention_mask"]
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "pad", "sep", "unk", "mask")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **special)


def save_tiny(model_type, folder, **settings):
    config = tiny_config(model_type, **settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = AutoModelForMaskedLM.from_config(config)
        for weight in model.parameters():  # biases and norms too, which start as zeros and ones
            weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tiny_tokenizer(segments=getattr(config, "type_vocab_size", 0) > 1).save_pretrained(folder)
    return str(folder)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.grad is not None}


def assert_same(found, expected, tolerance=1e-5):
    """For tensors, or dicts of them."""
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=10 * tolerance)
