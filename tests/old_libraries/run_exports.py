"""Run exported models in an old sentence-transformers, without hf_pairs: `run_exports.py JOBS.json OUTPUTS.json`.

A job has a model's `folder` and its `inputs`, which are texts or pairs. Its output is numbers, or else a traceback.
"""

import json
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer


def run(folder, inputs):
    if isinstance(inputs[0], str):
        return SentenceTransformer(folder, device="cpu").encode(inputs).tolist()
    model = CrossEncoder(folder, device="cpu")
    return model.predict(inputs, apply_softmax=model.config.num_labels > 1).tolist()


def output_of(job):
    try:
        return run(**job)
    except Exception:  # one model's failure must not hide the others' results
        return traceback.format_exc()


if __name__ == "__main__":
    assert transformers.__version__.startswith("4.") and not find_spec("hf_pairs")
    jobs, outputs = map(Path, sys.argv[1:])
    found = {name: output_of(job) for name, job in json.loads(jobs.read_text()).items()}
    outputs.write_text(json.dumps(found))
