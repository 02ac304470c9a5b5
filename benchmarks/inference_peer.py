"""sentence-transformers as a whole process, for benchmarks.inference. It runs where hf_pairs is not installed."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import sentence_transformers

CLASSES = {"encode": sentence_transformers.SentenceTransformer, "predict": sentence_transformers.CrossEncoder}
INT8_FILES = {"onnx": "onnx/model_qint8_avx512_vnni.onnx", "openvino": "openvino/openvino_model_qint8_quantized.xml"}


def convert(flags: argparse.Namespace) -> None:
    """Save the model in int8, as sentence-transformers' manual says to."""
    model = CLASSES[flags.task](flags.model, backend=flags.backend)
    model.save_pretrained(flags.output)
    if flags.backend == "onnx":
        sentence_transformers.export_dynamic_quantized_onnx_model(model, "avx512_vnni", flags.output)
        return

    from optimum.intel import OVQuantizationConfig

    with tempfile.TemporaryDirectory() as calibration:
        Path(calibration, "train.jsonl").write_text(Path(flags.input).read_text())
        sentence_transformers.export_static_quantized_openvino_model(
            model,
            OVQuantizationConfig(num_samples=64),  # a dict would quantise only the weights
            flags.output,
            dataset_name=calibration,
            dataset_config_name="default",
            dataset_split="train",
            column_name="text" if flags.task == "encode" else "sentence1",
        )


def run(flags: argparse.Namespace) -> None:
    """Save the vectors or the logits of the input's rows."""
    settings = {"file_name": INT8_FILES[flags.backend]} if flags.backend in INT8_FILES else {}
    model = CLASSES[flags.task](flags.model, backend=flags.backend, device="cpu", model_kwargs=settings)
    rows = [json.loads(line) for line in Path(flags.input).read_text().splitlines()]
    if flags.task == "encode":
        outputs = model.encode([row["text"] for row in rows])
    else:
        # Not every release sorts pairs by length, which spares much padding.
        pairs = [(row["sentence1"], row["sentence2"]) for row in rows]
        order = np.argsort([len(first) + len(second) for first, second in pairs])
        outputs = model.predict([pairs[index] for index in order], activation_fn=lambda logits: logits)
        outputs = outputs[np.argsort(order)]
    np.save(flags.output, outputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("action", "task", "backend", "model", "input", "output"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    {"convert": convert, "run": run}[arguments.action](arguments)
