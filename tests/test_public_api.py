"""The names that the docs of 0.1.0 use, with their argument order. A later parameter may follow, but none may move."""

import inspect
from functools import reduce

import pytest

import hf_pairs
from hf_pairs.metrics import scores

SIGNATURES = {
    "Classifier": "model tokenizer threshold precision progress",
    "Classifier.predict": "self source text_columns",
    "Classifier.scores": "self pairs",
    "DataCollatorForDenoising": "tokenizer noise noise_ratio seed max_length",
    "DataCollatorForPairs": "tokenizer max_length symmetric",
    "Encoder": "model tokenizer precision progress",
    "Encoder.encode": "self texts normalize role",
    "PairClassifier.from_encoder": "encoder classes pooling symmetric",
    "PairTrainer": "model args train_dataset eval_dataset test_dataset data_collator",
    "Texts.read": "source text_columns id_column",
    "TsdaeModel.from_encoder": "encoder pooling tie_decoder objectives",
    "TsdaeModel.reconstruct": "self texts tokenizer max_new_tokens",
    "TsdaeTrainer": "model args train_dataset eval_dataset similarity_dataset data_collator",
    "evaluate": "model source text_columns label_column",
    "find_duplicates": "encoder source classifier threshold top_k min_cosine",
    "push": "folder name private token revision",
    "read_table": "source columns",
    "search": "encoder corpus queries top_k classifier",
}
OTHER_NAMES = ["InputError", "PairArguments", "PairClassifierConfig", "TsdaeArguments", "TsdaeConfig"]


@pytest.mark.parametrize("name", SIGNATURES)
def test_documented_parameters_keep_their_names_and_order(name):
    public = reduce(getattr, name.split("."), hf_pairs)
    parameters = inspect.signature(public).parameters.values()
    positional = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    expected = SIGNATURES[name].split()
    assert positional[: len(expected)] == expected


def test_documented_names_stay():
    released = {name.partition(".")[0] for name in SIGNATURES} | set(OTHER_NAMES)
    assert len(released) == 19 and released <= set(hf_pairs.__all__)
    assert all(getattr(hf_pairs, name) for name in hf_pairs.__all__)
    for metric in ("Correlation", "Ranking", "BinaryClassification", "MulticlassClassification"):
        assert hasattr(getattr(scores, metric), "compute")
