"""Models that a release stored must open, whole, in every later one. Never regenerate a version's folder."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file
from tiny import assert_same

from hf_pairs import Classifier, Encoder, PairClassifier, TsdaeModel
from hf_pairs.formats.saved import FORMAT_VERSION

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    return FORMATS / str(request.param)


@pytest.mark.parametrize("form", ["export", "checkpoint"])
def test_stored_models_open_whole(stored, form):
    expected = json.loads((stored / "expected.json").read_text())
    for name, model_class in (("encoder", TsdaeModel), ("classifier", PairClassifier)):
        weights = load_file(stored / f"{name}-checkpoint/model.safetensors")
        assert_same(dict(model_class.from_pretrained(stored / f"{name}-{form}").state_dict()), weights, 0)
    assert_same(Encoder(stored / f"encoder-{form}").encode(expected["texts"]).tolist(), expected["vectors"])
    (row,) = Classifier(stored / f"classifier-{form}").predict([tuple(expected["texts"])])
    assert row["prediction"] == expected["prediction"] and row["probability"] == pytest.approx(expected["probability"])
