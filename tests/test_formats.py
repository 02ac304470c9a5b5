"""Models that a release stored must open, whole, in every later one. Never regenerate a version's folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import assert_same

from hf_pairs import Classifier, Encoder, PairArguments, PairClassifier, SiameseClassifier, TsdaeArguments, TsdaeModel
from hf_pairs.formats.saved import FORMAT_VERSION

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture
def stored():
    return FORMATS / "1"


def test_each_version_has_stored_models():
    assert {path.name for path in FORMATS.iterdir()} == {str(version + 1) for version in range(FORMAT_VERSION)}


@pytest.mark.parametrize("form", ["export", "checkpoint"])
def test_a_stored_siamese_model_opens_whole(form):
    folder = FORMATS / "2" / f"siamese-{form}"
    expected = json.loads((FORMATS / "2/expected.json").read_text())
    weights = load_file(FORMATS / "2/siamese-checkpoint/model.safetensors")
    assert_same(dict(SiameseClassifier.from_pretrained(folder).state_dict()), weights, 0)
    assert_same(Encoder(folder).encode(expected["texts"]).tolist(), expected["vectors"])
    (row,) = Classifier(folder).predict([tuple(expected["texts"])])
    assert row["prediction"] == expected["prediction"] and row["probability"] == pytest.approx(expected["probability"])


@pytest.mark.parametrize("form", ["export", "checkpoint"])
def test_stored_models_open_whole(stored, form):
    expected = json.loads((stored / "expected.json").read_text())
    for name, model_class in (("encoder", TsdaeModel), ("classifier", PairClassifier)):
        weights = load_file(stored / f"{name}-checkpoint/model.safetensors")
        assert_same(dict(model_class.from_pretrained(stored / f"{name}-{form}").state_dict()), weights, 0)
    assert_same(Encoder(stored / f"encoder-{form}").encode(expected["texts"]).tolist(), expected["vectors"])
    (row,) = Classifier(stored / f"classifier-{form}").predict([tuple(expected["texts"])])
    assert row["prediction"] == expected["prediction"] and row["probability"] == pytest.approx(expected["probability"])


@pytest.fixture
def unfinished(stored):
    """Runs that the release stopped at step 3 of 8, in the working folder. The model they started from is gone."""
    shutil.copytree(stored / "unfinished", ".", dirs_exist_ok=True)
    return json.loads(Path("runs.json").read_text())


@pytest.mark.parametrize("verb", ["tsdae", "pair-cls"])
def test_a_stored_run_resumes_and_ends_where_its_release_did(unfinished, verb, cli):
    run = unfinished[verb]
    results = cli(verb, *run["flags"].split(), "--output_dir", verb, "--resume_from_checkpoint", "last").json
    exported = load_file(f"{verb}/model.safetensors") | load_file(f"{verb}/hf_pairs.safetensors")
    assert_same(exported, load_file(f"{verb}/exported.safetensors"))
    assert_same(load_file(f"{verb}/checkpoint-8/model.safetensors"), load_file(f"{verb}/last-step.safetensors"))
    assert results["eval_loss"] == pytest.approx(run["eval_loss"], abs=1e-4)


@pytest.mark.parametrize(("verb", "arguments"), [("tsdae", TsdaeArguments), ("pair-cls", PairArguments)])
def test_a_stored_runs_pickled_arguments_load(unfinished, verb, arguments):
    args = torch.load(f"{verb}/checkpoint-3/training_args.bin", weights_only=False)
    assert type(args) is arguments and args.learning_rate == 0.01
