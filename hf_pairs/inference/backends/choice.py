"""The one place that picks a backend. Each is imported only once it is picked, since most need torch."""

import os
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from hf_pairs.errors import InputError, Unpackable, setting
from hf_pairs.formats.files import ModelName, Options
from hf_pairs.formats.saved import ModelKind, SavedModel
from hf_pairs.inference.backends.fast import FastEncoder
from hf_pairs.inference.backends.opening import open_classifier, open_encoder
from hf_pairs.inference.backends.protocols import ClassifierBackend, EncoderBackend, Runtime
from hf_pairs.inference.backends.shared import shared_classifier, shared_encoder
from hf_pairs.inference.token_table import TokenTable

if TYPE_CHECKING:
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from transformers import PreTrainedTokenizerBase

    from hf_pairs.models.pair_classifier import PairClassifier
    from hf_pairs.models.sentence_encoder import SentenceEncoderModel

EncoderSource: TypeAlias = "ModelName | SentenceEncoderModel | SentenceTransformer"
ClassifierSource: TypeAlias = "ModelName | PairClassifier | CrossEncoder"


def encoder_backend(
    model: EncoderSource, tokenizer: "PreTrainedTokenizerBase | None", runtime: Runtime, options: Options
) -> EncoderBackend:
    """The backend for a sentence encoder: packed rows where they give the same vectors, or sentence-transformers.

    Args:
        model: A folder, a Hub id or a model in memory.
        tokenizer: The tokenizer of one of our models in memory.
        runtime: How the user wants it run.
        options: Keywords of the stock `from_pretrained`.
    """
    if not isinstance(model, str | os.PathLike):
        return open_encoder(partial(_encoder_in_memory, model, tokenizer), None, runtime)
    saved = SavedModel.read(model, **options)
    if saved.kind is not ModelKind.ENCODER:
        raise InputError(f"{saved.name} is a pair classifier, and a sentence encoder is needed here.")
    return shared_encoder(partial(open_encoder, partial(_saved_encoder, saved), saved), runtime)


def fast_backend(model: EncoderSource, tokenizer: "PreTrainedTokenizerBase | None", options: Options) -> FastEncoder:
    """The backend with no transformer pass. The parameters are those of `encoder_backend`."""
    if isinstance(model, str | os.PathLike):
        return FastEncoder(TokenTable.load(model, options))

    from hf_pairs.inference.backends.packed import PackedEncoder, SentenceEncoderModel

    if isinstance(model, SentenceEncoderModel) and (rules := PackedEncoder(model, tokenizer).plain_tokenizer):
        return FastEncoder(TokenTable(rules, model.get_input_embeddings().weight.float().numpy(force=True).copy()))
    raise InputError(f"{setting('fast', True)} takes a folder, a Hub id or a TsdaeModel, not a {type(model).__name__}.")


def classifier_backend(
    model: ClassifierSource, tokenizer: "PreTrainedTokenizerBase | None", runtime: Runtime, options: Options
) -> ClassifierBackend:
    """The backend for a pair classifier, chosen as `encoder_backend` chooses and with the same parameters."""
    if not isinstance(model, str | os.PathLike):
        return open_classifier(partial(_classifier_in_memory, model, tokenizer), None, runtime)
    saved = SavedModel.read(model, **options)
    answers_yes_or_no = saved.stack is None and saved.has_head("ForCausalLM")
    if saved.kind is not ModelKind.CLASSIFIER and not answers_yes_or_no:
        raise InputError(f"{saved.name} is not a pair classifier. Train one with `hf-pairs pair-cls`.")
    return shared_classifier(partial(open_classifier, partial(_saved_classifier, saved), saved), runtime)


def _saved_encoder(saved: SavedModel, runtime: Runtime) -> EncoderBackend:
    from hf_pairs.inference.backends.packed import PackedEncoder

    try:
        return PackedEncoder.load(saved, runtime)
    except Unpackable:
        from hf_pairs.inference.backends.library import LibraryEncoder

        return LibraryEncoder.load(saved, runtime)


def _saved_classifier(saved: SavedModel, runtime: Runtime) -> ClassifierBackend:
    from hf_pairs.inference.backends.packed import PackedClassifier

    try:
        return PackedClassifier.load(saved, runtime)
    except Unpackable:
        from hf_pairs.inference.backends.library import LibraryClassifier

        return LibraryClassifier.load(saved, runtime)


def _encoder_in_memory(model: object, tokenizer: "PreTrainedTokenizerBase | None", runtime: Runtime) -> EncoderBackend:
    from hf_pairs.inference.backends.packed import PackedEncoder, SentenceEncoderModel
    from hf_pairs.inference.devices import borrow

    if isinstance(model, SentenceEncoderModel):
        return PackedEncoder(borrow(model, runtime), tokenizer)

    from hf_pairs.inference.backends.library import LibraryEncoder, SentenceTransformer

    if isinstance(model, SentenceTransformer):
        return LibraryEncoder(borrow(model, runtime))
    raise InputError(f"Expected a folder, a Hub id, a TsdaeModel or a SentenceTransformer, not {type(model).__name__}.")


def _classifier_in_memory(
    model: object, tokenizer: "PreTrainedTokenizerBase | None", runtime: Runtime
) -> ClassifierBackend:
    from hf_pairs.inference.backends.packed import PackedClassifier, PairClassifier
    from hf_pairs.inference.devices import borrow

    if isinstance(model, PairClassifier):
        return PackedClassifier(borrow(model, runtime), tokenizer)

    from hf_pairs.inference.backends.library import CrossEncoder, LibraryClassifier

    if isinstance(model, CrossEncoder):
        return LibraryClassifier(borrow(model, runtime))
    raise InputError(f"Expected a folder, a Hub id, a PairClassifier or a CrossEncoder, not {type(model).__name__}.")
