"""Opening a model with as little work as the cache allows. torch is imported only when there is no way round it."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from hf_pairs.errors import InputError, setting
from hf_pairs.formats.saved import Layout, SavedModel
from hf_pairs.inference.backends.converted import ConvertedClassifier, ConvertedEncoder
from hf_pairs.inference.backends.described import DescribedEncoder
from hf_pairs.inference.backends.protocols import ClassifierBackend, EncoderBackend, Runtime
from hf_pairs.inference.converted.network import Network, Unconvertible, check_type
from hf_pairs.inference.converted.runner import open_runner
from hf_pairs.inference.descriptions import ClassifierDescription, Deferred, EncoderDescription
from hf_pairs.inference.machine import device_name

logger = logging.getLogger(__name__)


def open_encoder(
    load: Callable[[Runtime], EncoderBackend], saved: SavedModel | None, runtime: Runtime
) -> EncoderBackend:
    """The backend that runs an encoder as the user asks.

    Args:
        load: Gives its torch backend.
        saved: Its files, or None for a model in memory.
        runtime: How the user wants it run.
    """
    if _converts(saved, runtime):
        model = Deferred(partial(load, _exact(runtime)), saved, "converted encoder")
        try:
            return _converted_encoder(model, runtime.precision)
        except Unconvertible as reason:
            _log_fallback(reason, runtime)
            return model.backend
    runtime = _exact(runtime)
    return _described(load, saved, runtime) if saved else load(runtime)


def open_classifier(
    load: Callable[[Runtime], ClassifierBackend], saved: SavedModel | None, runtime: Runtime
) -> ClassifierBackend:
    """The backend that runs a classifier as the user asks. The parameters are those of `open_encoder`."""
    if not _converts(saved, runtime):
        return load(_exact(runtime))
    model = Deferred(partial(load, _exact(runtime)), saved, "converted classifier")
    try:
        return _converted_classifier(model, runtime.precision)
    except Unconvertible as reason:
        _log_fallback(reason, runtime)
        return model.backend


def _converts(saved: SavedModel | None, runtime: Runtime) -> bool:
    """Whether to try a converted model. "auto" leaves one in memory as it is, since it may still be training."""
    if runtime.precision == "int8":
        if runtime.device not in (None, "cpu"):
            raise InputError(
                f"{setting('precision', 'int8')} runs on a CPU, and not with {setting('device', runtime.device)}. "
                f"For an accelerator, use {setting('precision', 'bf16')}."
            )
    elif runtime.precision != "auto" or saved is None or device_name(runtime.device) != "cpu":
        return False
    try:
        if saved:
            check_type(saved.config["encoder"] if saved.layout is Layout.CHECKPOINT else saved.config)
    except Unconvertible as reason:
        _log_fallback(reason, runtime)
        return False
    return True


def _exact(runtime: Runtime) -> Runtime:
    """The runtime for torch, in which fp32 stands for the precisions of a converted model."""
    return replace(runtime, precision="fp32") if runtime.precision in ("int8", "auto") else runtime


def _converted_encoder(model: Deferred[EncoderBackend], precision: str) -> ConvertedEncoder:
    def convert() -> tuple[EncoderDescription, Network]:
        from hf_pairs.inference.backends.converting import converted_encoder

        return converted_encoder(model.backend)

    return ConvertedEncoder(*open_runner(EncoderDescription, convert, model.key, precision))


def _converted_classifier(model: Deferred[ClassifierBackend], precision: str) -> ConvertedClassifier:
    def convert() -> tuple[ClassifierDescription, Network]:
        from hf_pairs.inference.backends.converting import converted_classifier

        return converted_classifier(model.backend)

    return ConvertedClassifier(*open_runner(ClassifierDescription, convert, model.key, precision))


def _described(load: Callable[[Runtime], EncoderBackend], saved: SavedModel, runtime: Runtime) -> EncoderBackend:
    model = Deferred(partial(load, runtime), saved, f"encoder in {runtime.precision}")
    description = EncoderDescription.find(model.key)
    # Once transformers is imported, loading is quick, and the encoder then outlives any change to its files.
    if description and "transformers" not in sys.modules:
        return DescribedEncoder(description, model, device_name(runtime.device))
    if model.key and not description:
        from hf_pairs.inference.backends.converting import describe_encoder

        with suppress(Unconvertible):
            describe_encoder(model.backend).keep(model.key)
    return model.backend


def _log_fallback(reason: Unconvertible, runtime: Runtime) -> None:
    level = logging.WARNING if runtime.precision == "int8" else logging.INFO
    logger.log(level, "Running in fp32: the model has no int8 form, since %s.", reason)
