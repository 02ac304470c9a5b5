"""Running a `Network` on ONNX Runtime."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm.auto import tqdm

from hf_pairs.inference.converted.graph import WeightType, build_graph
from hf_pairs.inference.converted.network import Network
from hf_pairs.inference.machine import has_int8_instructions, thread_count
from hf_pairs.inference.progress import chunks

# Or ONNX Runtime would report to Microsoft, from the moment of its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_TOKENS_AT_ONCE = 256  # few enough for a batch to stay in a core's cache
_ERRORS_ONLY = 3


class Session:
    """A network that is ready to run.

    A batch has sequences of one length, and one thread. So nothing is padded, and a sequence's output is the same
    to the last bit whatever is run beside it.

    Args:
        network: The network.
        int8: Whether its layers multiply 8-bit integers.
    """

    def __init__(self, network: Network, int8: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ERRORS_ONLY
        self._network = network
        self._session = onnxruntime.InferenceSession(
            build_graph(network, _weight_type(int8)),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # whose kernel is ten times slower than its two parts
        )

    def run(self, sequences: Sequence[np.ndarray], bar: tqdm) -> np.ndarray:
        """[sequences, outputs], counted on `bar`. A sequence is [2, length]: its token ids, and their segments."""

        def run_batch(indices: list[int]) -> np.ndarray:
            ids, segments = np.stack([sequences[index] for index in indices], axis=1)
            return self._session.run(None, self._network.inputs(ids, segments))[0]

        batches = list(_batches(sequences))
        outputs = []
        with ThreadPoolExecutor(thread_count()) as threads:
            try:
                for output in threads.map(run_batch, batches):
                    outputs.append(output)
                    bar.update(len(output))
            finally:  # so that Ctrl-C doesn't wait for the rest
                threads.shutdown(cancel_futures=True)
        return np.concatenate(outputs)[np.argsort(np.concatenate(batches))]


def _weight_type(int8: bool) -> WeightType:
    if not int8:
        return "fp32"
    # An older CPU adds the products of signed weights in 16 bits, which overflow. Unsigned ones give the right sums.
    return "int8" if has_int8_instructions() else "uint8"


def _batches(sequences: Sequence[np.ndarray]) -> Iterator[list[int]]:
    by_length = defaultdict(list)
    for index, sequence in enumerate(sequences):
        by_length[sequence.shape[1]].append(index)
    for length in sorted(by_length, reverse=True):
        yield from chunks(by_length[length], max(1, _TOKENS_AT_ONCE // length))
