"""The models that a caller gives by name, ready or not at all."""

import os

from hf_pairs.defaults import DEFAULT_ENCODER
from hf_pairs.errors import InputError
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder

EncoderChoice = Encoder | str | os.PathLike[str] | None


def as_encoder(encoder: EncoderChoice, fast: bool = False, precision: str = "fp32") -> Encoder:
    """The encoder itself, the one that is named, or the default one."""
    if not isinstance(encoder, Encoder):
        return Encoder(encoder or DEFAULT_ENCODER, precision=precision, fast=fast)
    if fast and not encoder.is_fast:
        raise InputError("`fast=True` needs a model's name, or an `Encoder` that was made with `fast=True`.")
    return encoder


def as_classifier(classifier: Classifier | str | os.PathLike[str] | None) -> Classifier | None:
    """The classifier itself, the one that is named, or none."""
    return classifier if classifier is None or isinstance(classifier, Classifier) else Classifier(classifier)
