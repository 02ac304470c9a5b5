"""What `pair-cls` chooses for few labels, how it validates them, and what it says of the result."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import PAIRS, TEXTS

from hf_pairs import Classifier, InputError, PairArguments, PairClassifier, PairTrainer, SiameseClassifier
from hf_pairs.data.labels import TaskKind
from hf_pairs.metrics.decisions import ThresholdRule
from hf_pairs.metrics.verdicts import beats_chance
from hf_pairs.training.pairs import architectures
from hf_pairs.training.pairs.verdict import beats_baseline

STORED = Path(__file__).with_name("formats")
FEW = PAIRS[:40]


def trainer_for(rows=FEW, model=None, validation=None, **flags):
    return PairTrainer(model, PairArguments(output_dir="out", **flags), rows, validation)


@pytest.fixture
def defaults(tiny, monkeypatch):
    monkeypatch.setattr(architectures, "DEFAULT_MODELS", {"cross": tiny("albert"), "siamese": tiny()})


@pytest.mark.parametrize(
    ("count", "flags", "architecture", "model_type"),
    [
        (1999, {}, "siamese", "bert"),
        (2000, {}, "cross", "albert"),
        (3668, {"max_train_samples": 200}, "siamese", "bert"),
        (2000, {"architecture": "siamese"}, "siamese", "bert"),
        (40, {"architecture": "cross"}, "cross", "albert"),
        (40, {"pooling": "mean"}, "cross", "albert"),
        (40, {"pooling": "max"}, "siamese", "bert"),
    ],
)
def test_the_default_follows_the_labels_and_the_flags(defaults, count, flags, architecture, model_type):
    model = trainer_for((PAIRS * 8)[:count], **flags).model
    assert (model.architecture, model.encoder.config.model_type) == (architecture, model_type)


def test_the_default_follows_the_starting_model(tiny, encoder_folder, classifier_folder):
    SentenceTransformer(modules=[modules.Transformer(tiny()), modules.Pooling(32, "lasttoken")]).save("unusual")
    starts = {tiny(): "siamese", encoder_folder: "siamese", classifier_folder: "cross", "unusual": "cross"}
    assert {start: trainer_for(model_name_or_path=start).model.architecture for start in starts} == starts
    many = trainer_for(PAIRS * 4, model_name_or_path=str(STORED / "2/siamese-export"))
    assert many.model.architecture == "siamese"


def test_three_classes_get_a_cross_encoder_and_the_commonest_class_as_a_baseline(defaults):
    rows = [row | {"label": "aabc"[row["id"] % 4]} for row in PAIRS[:80]]
    trainer = trainer_for(rows, max_steps=1)
    trainer.train()
    assert trainer.results["architecture"] == "cross" and trainer.results["baseline_eval_accuracy"] == 0.5
    with pytest.raises(InputError, match="two classes or scores"):
        trainer_for(rows, architecture="siamese")


def test_a_model_that_is_passed_keeps_its_architecture_and_its_recipe(tiny):
    cross = trainer_for(model=PairClassifier.from_encoder(tiny()))
    siamese = trainer_for(model=SiameseClassifier.from_encoder(tiny()))
    assert (len(cross.splits.validation), cross.args.learning_rate) == (4, 2e-5)
    assert (len(siamese.splits.validation), siamese.args.learning_rate) == (40, 5e-5)
    with pytest.raises(InputError, match="is a cross-encoder"):
        trainer_for(model=cross.model, architecture="siamese")
    with pytest.raises(InputError, match="holds no data out"):
        siamese.evaluate()


def test_folds_are_stratified_and_keep_copies_together(defaults):
    rows = [row | {"label": int(row["id"] < 9)} for row in PAIRS[:60]]
    swapped = [row | {"sentence1": row["sentence2"], "sentence2": row["sentence1"]} for row in rows]
    splits = trainer_for(rows + swapped).splits
    assert np.bincount(splits.folds).tolist() == [40] * 3
    assert np.bincount(splits.folds, splits.train.labels).tolist() == [6] * 3
    assert len(set(zip(splits.train.identities(), splits.folds, strict=True))) == 60


@pytest.mark.parametrize("architecture", ["siamese", "cross"])
def test_labels_that_were_only_memorised_are_no_better_than_chance(defaults, architecture, caplog):
    generator = random.Random(0)
    pairs = list(zip(TEXTS[:60], TEXTS[60:120], strict=True))
    rows = [{"sentence1": first, "sentence2": second, "label": generator.randint(0, 1)} for first, second in pairs]
    flags = {"learning_rate": 1e-2, "num_train_epochs": 12, "per_device_train_batch_size": 16, "dropout": 0}
    trainer = trainer_for(rows, architecture=architecture, folds=2, **flags)
    trainer.train()
    trainer.save_model()
    assert min(log["loss"] for log in trainer.state.log_history if "loss" in log) < 0.4
    assert trainer.results["eval_roc_auc"] < 0.65 and "no better than chance" in caplog.text
    assert Classifier("out").is_no_better_than_chance and Classifier(trainer.model).is_no_better_than_chance
    assert "no better than chance" in Path("out/README.md").read_text()
    assert "no better than chance" in Path("out/report.html").read_text()


def test_a_model_that_learnt_or_has_no_verdict_is_not_called_chance(classifier_folder):
    results = json.loads(Path(classifier_folder, "all_results.json").read_text())
    assert results["beats_chance"] and results["test_average_precision"] > results["baseline_test_average_precision"]
    for folder in (classifier_folder, STORED / "1/classifier-export"):
        assert Classifier(folder).is_no_better_than_chance is False


@pytest.mark.parametrize("kind", TaskKind)
def test_guessing_seldom_passes_for_learning(kind):
    generator = np.random.default_rng(0)
    outputs, classes = (3, 3) if kind is TaskKind.MULTICLASS else (1, 2)
    targets = np.arange(60) % classes
    verdicts = [beats_chance(kind, generator.normal(size=(60, outputs)), targets) for _ in range(100)]
    assert verdicts.count(True) <= 10
    assert beats_chance(kind, np.zeros((60, outputs)), targets) is False
    perfect = np.eye(classes)[targets][:, -outputs:]
    assert beats_chance(kind, perfect, targets) is True
    assert beats_chance(kind, perfect[:2], targets[:2]) is None


def test_a_gain_that_one_pair_could_make_does_not_beat_the_baseline():
    targets = np.arange(50) % 2
    for baseline, expected in ((0.99, False), (0.97, True), (float("nan"), None)):
        results = {"baseline_eval_average_precision": baseline}
        assert beats_baseline(TaskKind.BINARY, results, targets[:, None], targets) is expected


def test_no_precision_is_claimed_from_a_few_pairs(defaults, caplog):
    probabilities = np.linspace(0.99, 0.01, 40)
    targets = np.array([1, 0] * 20)
    threshold = ThresholdRule.parse("precision:0.95").fit(probabilities, targets)
    assert (probabilities >= threshold).sum() >= 10 and "No threshold reaches" in caplog.text

    trainer = trainer_for(folds=0, max_steps=1, threshold="precision:0.95")
    trainer.train()
    assert trainer.results["eval_precision"] is None and trainer.results["threshold"] == 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"folds": 1}, "2 or more"),
        ({"folds": 3, "eval_steps": 5}, "holds no pairs out"),
        ({"folds": 3, "validation": PAIRS[40:50]}, "Leave out the validation data"),
        ({"architecture": "siamese", "pooling": "layers"}, "takes one of cls, mean, max"),
        ({"id_column": "key"}, "Add `left`"),
    ],
)
def test_flags_that_cannot_work_are_refused(defaults, flags, message):
    with pytest.raises(InputError, match=message):
        trainer_for(**flags)


def test_id_pairs_train_as_their_texts_do(defaults, cli):
    def write(name, rows):
        Path(name).write_text("\n".join(map(json.dumps, rows)))

    write("texts.jsonl", FEW)
    write("left.jsonl", [{"key": row["id"], "name": row["sentence1"], "note": "a"} for row in FEW])
    write("right.jsonl", [{"key": -row["id"], "offer": row["sentence2"], "note": "b"} for row in reversed(FEW)])
    write("ids.jsonl", [{"id1": row["id"], "id2": -row["id"], "label": row["label"]} for row in FEW])
    tables = ["--left", "left.jsonl", "--right", "right.jsonl", "--id_column", "key"]
    tables += ["--text_columns", "name", "--right_columns", "offer"]
    usual = ["pair-cls", "--max_steps", 2, "--folds", 0]
    by_text = cli(*usual, "--train_file", "texts.jsonl", "--test_file", "texts.jsonl")
    by_id = cli(*usual, "--train_file", "ids.jsonl", "--test_file", "ids.jsonl", *tables, "--output_dir", "out")
    assert by_id.json["test_loss"] == by_text.json["test_loss"]
    assert "Training a siamese model, since there are under 2,000 labels" in by_id.err
    assert "for the starting encoder's cosine" in by_id.err
    first = json.loads(Path("out/predictions.jsonl").read_text().splitlines()[0])
    assert list(first) == ["id1", "id2", "label", "prediction", "probability"]

    assert "--left" in cli("pair-cls", "--train_file", "ids.jsonl").err
    assert "There is no training data" in cli("pair-cls", *tables).err
