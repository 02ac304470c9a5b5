"""Exports give our outputs in old releases of sentence-transformers, with transformers 4 and without hf_pairs.

OLD_PYTHONS holds the interpreters that have those releases, separated as in PATH. .ci/run makes them.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from old_libraries.bases import BASES
from tiny import PAIRS, TEXTS, UNSPACED

from hf_pairs import Classifier, Encoder
from hf_pairs.cli import main

OLD_PYTHONS = [path for path in os.environ.get("OLD_PYTHONS", "").split(os.pathsep) if path]
pytestmark = pytest.mark.skipif(not OLD_PYTHONS, reason="OLD_PYTHONS is not set")

SCRIPT = Path(__file__).with_name("old_libraries") / "run_exports.py"
SOME_TEXTS = [*TEXTS[:6], *UNSPACED, "Café  crème, 12 €", " ".join(TEXTS[:30])]
SOME_PAIRS = list(zip(SOME_TEXTS, reversed(SOME_TEXTS), strict=True))
LABELS = {"binary": ["no", "yes"], "classes": ["a", "b", "c"], "regression": [0.5, 1.25, 3.75, 4.5]}
KINDS = ["encoder", *LABELS]


def train(kind, base, folder):
    """Return a model of this kind, trained for a step."""
    if kind == "encoder":
        verb, rows = "tsdae", [{"text": text} for text in TEXTS[:40]]
    else:
        labels = LABELS[kind]
        verb, rows = "pair-cls", [row | {"label": labels[row["id"] % len(labels)]} for row in PAIRS[:40]]
    data = folder.with_suffix(".jsonl")
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--model_name_or_path", base, "--train_file", data, "--output_dir", folder, "--max_steps", 1, "--use_cpu"]
    if verb == "pair-cls":
        flags += ["--architecture", "cross"]
    assert main([verb, *map(str, flags)]) == 0
    return str(folder)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("exports"), {}
    for base, save in BASES.items():
        save(root / base)
        for kind in KINDS:
            folder = train(kind, root / base, root / f"{base}-{kind}")
            jobs[f"{base}-{kind}"] = {"folder": folder, "inputs": SOME_TEXTS if kind == "encoder" else SOME_PAIRS}
    return jobs


@pytest.fixture(scope="module", params=OLD_PYTHONS or [""], ids=lambda python: Path(python).parent.parent.name)
def old_outputs(request, jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    (folder / "jobs.json").write_text(json.dumps(jobs))
    subprocess.run([request.param, "-I", SCRIPT, "jobs.json", "outputs.json"], cwd=folder, check=True)
    return json.loads((folder / "outputs.json").read_text())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("base", BASES)
def test_an_export_gives_our_outputs(jobs, old_outputs, base, kind):
    job, found = jobs[f"{base}-{kind}"], old_outputs[f"{base}-{kind}"]
    assert not isinstance(found, str), found
    run = Encoder(job["folder"]).encode if kind == "encoder" else Classifier(job["folder"]).scores
    expected = run(job["inputs"])
    assert np.ptp(expected, axis=0).max() > 1e-4  # or a wrong tokenizer would pass
    np.testing.assert_allclose(found, expected, atol=1e-5)
