"""The first run's work for later ones: describing a torch backend, and converting it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import torch
from tqdm.auto import tqdm

from hf_pairs.inference.backends.converted import ConvertedClassifier, ConvertedEncoder
from hf_pairs.inference.backends.packed import PackedClassifier, PackedEncoder
from hf_pairs.inference.backends.protocols import ClassifierBackend, EncoderBackend, Role
from hf_pairs.inference.converted.conversion import convert_classifier, convert_encoder
from hf_pairs.inference.converted.network import Network, Unconvertible
from hf_pairs.inference.converted.runner import Runner
from hf_pairs.inference.descriptions import ClassifierDescription, EncoderDescription

_ROLES: tuple[Role, ...] = (None, "query", "document")
_PROBE = ("Where is my Card?", "The parcel that I ordered on 3 May has not come, and nobody answers my letters.")
_TOLERANCE = 1e-3  # as a share of the largest output
_ONLY_IN_THE_LIBRARY = "only sentence-transformers can run it"


def describe_encoder(backend: EncoderBackend) -> EncoderDescription:
    """The description of an encoder on packed rows. Raises `Unconvertible` for any other."""
    packed = _packed_encoder(backend)
    prompts: dict[str, str] = {role or "": packed.prompt(role) for role in _ROLES}
    roles = {packed.prompt(role): role for role in _ROLES}
    with torch.autocast(packed.model.device.type, enabled=False):  # as a later run has it
        fingerprints = {prompt: packed.fingerprint(role) for prompt, role in roles.items()}
    return EncoderDescription(
        rules=packed.tokenizer.backend_tokenizer.to_str(),
        truncation_side=packed.tokenizer.truncation_side,
        max_seq_length=packed.max_seq_length,
        dim=packed.dim,
        lower_case=bool((packed.model.config.embedder or {}).get("do_lower_case")),
        prompts=prompts,
        fingerprints=fingerprints,
    )


def converted_encoder(backend: EncoderBackend) -> tuple[EncoderDescription, Network]:
    """An encoder's description and network. Raises `Unconvertible` unless they give its own vectors."""
    description = describe_encoder(backend)
    model = _packed_encoder(backend).model
    bar = tqdm(disable=True)
    with _trying():
        network = convert_encoder(model)
        converted = ConvertedEncoder(description, Runner(lambda: network, None, "auto"))
        found = converted.embed_in(False, _PROBE, None, bar)
    _check_same(found.vectors, backend.embed(_PROBE, None, bar).vectors)
    return description, network


def converted_classifier(backend: ClassifierBackend) -> tuple[ClassifierDescription, Network]:
    """A classifier's description and network. Raises `Unconvertible` unless they give its own logits."""
    if not isinstance(backend, PackedClassifier):
        raise Unconvertible(_ONLY_IN_THE_LIBRARY)
    description = ClassifierDescription(
        rules=backend.tokenizer.backend_tokenizer.to_str(),
        truncation_side=backend.tokenizer.truncation_side,
        max_seq_length=backend.max_seq_length,
        takes_segments=backend.takes_segments,
        **asdict(backend.outputs),
    )
    pairs = [_PROBE, _PROBE[::-1]]
    bar = tqdm(disable=True)
    with _trying():
        network = convert_classifier(backend.model)
        converted = ConvertedClassifier(description, Runner(lambda: network, None, "auto"))
        found = converted.logits_in(False, pairs, bar)
    _check_same(found, backend.logits(pairs, bar))
    return description, network


@contextmanager
def _trying() -> Iterator[None]:
    try:
        yield
    except Unconvertible:
        raise
    except Exception as error:  # a model that was altered can fail in any way, and ONNX Runtime has no base class
        reason = str(error).partition("\n")[0]
        raise Unconvertible(f"converting it failed ({type(error).__name__}: {reason})") from error


def _packed_encoder(backend: EncoderBackend) -> PackedEncoder:
    if not isinstance(backend, PackedEncoder):
        raise Unconvertible(_ONLY_IN_THE_LIBRARY)
    return backend


def _check_same(converted: np.ndarray, original: np.ndarray) -> None:
    if not np.abs(converted - original).max() <= _TOLERANCE * np.abs(original).max():
        raise Unconvertible("once converted, it gives other results")
