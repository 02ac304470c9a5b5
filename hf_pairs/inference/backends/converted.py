"""ONNX Runtime on a CPU, in int8 where that agrees with fp32."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer
from tqdm.auto import tqdm

from hf_pairs.batching.tokenizing import by_characters, clip_pair, tokenize_cut
from hf_pairs.inference.backends.protocols import Embedded, Outputs, Pair, Role, at_unit_length
from hf_pairs.inference.converted.runner import Runner
from hf_pairs.inference.descriptions import ClassifierDescription, EncoderDescription
from hf_pairs.inference.store import digest
from hf_pairs.inference.tokenizers import LightTokenizer, as_plain

_LEAST_COSINE = 0.98  # between a text's vectors in int8 and in fp32
_COSINE_ERROR = 0.02  # on average, as a share of how far the texts' cosines lie below 1
_LOGIT_ERROR = 0.03  # on average, as a share of the logits' usual size


class ConvertedEncoder:
    """An `EncoderBackend` for a converted model.

    Args:
        description: How it reads text.
        runner: What runs it.
    """

    device = "cpu"

    def __init__(self, description: EncoderDescription, runner: Runner) -> None:
        self.description = description
        self.runner = runner
        self.dim = description.dim
        self.max_seq_length = description.max_seq_length

    @cached_property
    def tokenizer(self) -> LightTokenizer:
        """What splits the texts into tokens."""
        return self.description.new_tokenizer()

    @cached_property
    def plain_tokenizer(self) -> Tokenizer:
        """A copy of the tokenizer that neither cuts nor pads."""
        return as_plain(Tokenizer.from_str(self.description.rules))

    def choose_precision(self, texts: Sequence[str]) -> bool:
        """Whether it runs in int8. The first `texts` that it is asked about decide that."""

        def run(sample: Sequence[str], int8: bool, bar: tqdm) -> np.ndarray:
            return self.embed_in(int8, sample, None, bar).vectors

        return self.runner.choose(texts, run, _vectors_agree)

    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """The vectors of texts in this `role`, counted on `bar`."""
        return self.embed_in(self.choose_precision(texts), texts, role, bar)

    def embed_in(self, int8: bool, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """As `embed`, in `int8` or else in fp32."""
        prompt = self.prompt(role)
        sequences = []
        cut = 0
        for part in by_characters(texts, len):
            prompted = [prompt + text for text in part]
            if self.description.lower_case:
                prompted = [text.lower() for text in prompted]
            sentences, too_long = tokenize_cut(self.tokenizer, prompted, self.max_seq_length)
            sequences += [np.array([ids, np.zeros_like(ids)]) for ids in sentences]
            cut += too_long
        vectors = self.runner.session(int8).run(sequences, bar)
        return Embedded(vectors[:, : self.dim], cut)

    def prompt(self, role: Role) -> str:
        """What is put before each text in this `role`."""
        return self.description.prompts[role or ""]

    def fingerprint(self, role: Role) -> str:
        """A hash of all that decides the vectors in this `role`, once the precision is chosen."""
        exact = self.description.fingerprints[self.prompt(role)]
        return digest(exact, "int8") if self.runner.int8 else exact


class ConvertedClassifier:
    """A `ClassifierBackend` for a converted model.

    Args:
        description: How it reads text, and what its logits mean.
        runner: What runs it.
    """

    device = "cpu"

    def __init__(self, description: ClassifierDescription, runner: Runner) -> None:
        self.description = description
        self.runner = runner
        self.max_seq_length = description.max_seq_length
        self.tokenizer = description.new_tokenizer()
        self.outputs = Outputs(
            description.classes, description.threshold, description.symmetric, description.positive_logit
        )

    def choose_precision(self, pairs: Sequence[Pair]) -> bool:
        """Whether it runs in int8. The first `pairs` that it is asked about decide that."""
        return self.runner.choose(pairs, lambda sample, int8, bar: self.logits_in(int8, sample, bar), _logits_agree)

    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """[pairs, outputs], counted on `bar`."""
        return self.logits_in(self.choose_precision(pairs), pairs, bar)

    def logits_in(self, int8: bool, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """As `logits`, in `int8` or else in fp32."""
        session = self.runner.session(int8)
        logits = session.run(self._tokenize(pairs), bar)
        if not self.outputs.symmetric:
            return logits
        swapped = self._tokenize([(second, first) for first, second in pairs])
        return (logits + session.run(swapped, tqdm(disable=True))) / 2

    def _tokenize(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        limit = self.max_seq_length
        sequences = []
        for part in by_characters(pairs, lambda pair: len(pair[0]) + len(pair[1])):
            clipped = [clip_pair(self.tokenizer, pair, limit) for pair in part]
            for encoding in self.tokenizer(clipped, max_length=limit).encodings:
                segments = encoding.type_ids if self.description.takes_segments else [0] * len(encoding)
                sequences.append(np.array([encoding.ids, segments], np.int32))
        return sequences


def _vectors_agree(rough: np.ndarray, exact: np.ndarray) -> bool:
    """Some models put all cosines near 1, and so can bear less error than others."""
    rough, exact = at_unit_length(rough), at_unit_length(exact)
    if not np.vecdot(rough, exact).min() >= _LEAST_COSINE:
        return False
    pairs = np.triu_indices(len(exact), 1)
    cosines = (exact @ exact.T)[pairs]
    errors = np.abs((rough @ rough.T)[pairs] - cosines)
    return bool(errors.sum() <= _COSINE_ERROR * (1 - cosines).sum())


def _logits_agree(rough: np.ndarray, exact: np.ndarray) -> bool:
    return bool(np.abs(rough - exact).mean() <= _LOGIT_ERROR * np.sqrt(np.square(exact).mean()))
