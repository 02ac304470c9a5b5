"""The siamese pair model: its start, its training, and its folder as an encoder and as a classifier."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import PAIRS, TEXTS, assert_same, gradients
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from hf_pairs import (
    Classifier,
    DataCollatorForPairs,
    DataCollatorForSiamese,
    Encoder,
    InputError,
    PairArguments,
    PairTrainer,
    SiameseClassifier,
    evaluate,
)
from hf_pairs.cli import main
from hf_pairs.formats import saved
from hf_pairs.inference.backends.packed import PackedEncoder

TEXT_PAIRS = [(row["sentence1"], row["sentence2"]) for row in PAIRS[400:]]


def trained(folder, rows=PAIRS[:150], validation=None, test=None, **flags):
    args = PairArguments(**{"output_dir": "out", "overwrite_output_dir": True, "learning_rate": 3e-3} | flags)
    trainer = PairTrainer(SiameseClassifier.from_encoder(folder), args, rows, validation, test)
    trainer.train()
    return trainer


def cosines(model, pairs=TEXT_PAIRS):
    first, second = (model.encode(list(side)) for side in zip(*pairs, strict=True))
    return model.similarity_pairwise(first, second).numpy()


@pytest.fixture(scope="module")
def siamese_folder(tiny, files):
    flags = ["--model_name_or_path", tiny(), "--train_file", files / "pairs.jsonl", "--learning_rate", 3e-3]
    flags += ["--test_file", files / "held.jsonl", "--threshold", "f1", "--output_dir", files / "siamese"]
    assert main(list(map(str, ["pair-cls", *flags]))) == 0
    return files / "siamese"


@pytest.fixture
def embedder(tiny):
    """A sentence encoder with every setting that changes its cosine."""
    layers = [modules.Transformer(tiny(), max_seq_length=12), modules.Pooling(32, "cls"), modules.Dense(32, 24)]
    settings = {"prompts": {"any": "order: "}, "default_prompt_name": "any", "truncate_dim": 16}
    SentenceTransformer(modules=layers, **settings).save("embedder")
    return "embedder"


def test_packed_pairs_equal_two_plain_passes(each_type):
    model, tokenizer = SiameseClassifier.from_encoder(each_type).eval(), AutoTokenizer.from_pretrained(each_type)
    model.set_head(7.0, -3.0)
    stock = AutoModel.from_pretrained(each_type)
    rows = [row | {"label": row["id"] % 2} for row in PAIRS[:5]]

    def vectors(column):
        texts = [row[column] for row in rows]
        return torch.cat([stock(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts])

    logits = 7 * functional.cosine_similarity(vectors("sentence1"), vectors("sentence2")) - 3
    batch = DataCollatorForSiamese(tokenizer)(rows)
    output = model(**batch)
    assert_same(output.logits[:, 0], logits)
    expected = functional.binary_cross_entropy_with_logits(logits, batch["labels"])
    assert_same(gradients(model.encoder, output.loss), gradients(stock, expected))


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_cross_encoders_batch_is_refused(tiny, symmetric):
    collator = DataCollatorForPairs(AutoTokenizer.from_pretrained(tiny()), symmetric=symmetric)
    model = SiameseClassifier.from_encoder(tiny())
    with pytest.raises(InputError, match="DataCollatorForSiamese"):
        model(**collator([row | {"label": 1} for row in PAIRS[:2]]))
    with pytest.raises(InputError, match="DataCollatorForSiamese"):
        PairTrainer(model, train_dataset=PAIRS[:20], data_collator=collator)


def test_it_starts_exactly_at_the_encoders_cosine(embedder):
    trainer = trained(embedder, validation=PAIRS[300:400], learning_rate=0, max_steps=1)
    model, expected = trainer.model, cosines(SentenceTransformer(embedder))
    assert model.scale.item() > 0
    in_training = trainer.predict(TEXT_PAIRS).predictions[:, 0]
    trainer.save_model()
    for logits in (in_training, Classifier("out").logits(TEXT_PAIRS)[:, 0]):
        assert (logits - model.shift.item()) / model.scale.item() == pytest.approx(expected, abs=1e-5)
    assert cosines(SentenceTransformer("out")) == pytest.approx(expected, abs=1e-6)


def test_it_beats_its_cosine_on_pairs_that_it_never_saw(siamese_folder, tiny, files):
    results = json.loads((siamese_folder / "all_results.json").read_text())
    start = evaluate(tiny(), files / "held.jsonl")["average_precision"]
    assert results["baseline_test_average_precision"] == pytest.approx(start, abs=1e-3)
    assert results["test_average_precision"] > start + 0.1
    assert (results["architecture"], results["beats_baseline"], results["beats_chance"]) == ("siamese", True, True)
    assert results["train_samples"] == results["eval_samples"] == 300 and results["eval_pairs_in_train"] == 0
    assert "the same, untrained" in (siamese_folder / "report.html").read_text()


def test_scores_are_learnt_on_their_own_scale(tiny):
    rows = [row | {"label": 500.5 + 100 * (row["label"] == "yes") + row["id"] % 3} for row in PAIRS]
    trainer = trained(tiny(), rows[:300], rows[300:400])
    trainer.save_model()
    assert trainer.results["eval_spearman"] > trainer.results["baseline_eval_spearman"] + 0.1
    errors = Classifier("out").scores(TEXT_PAIRS) - [row["label"] for row in rows[400:]]
    assert np.abs(errors).mean() < 45 and abs(errors.mean()) < 20


def test_a_run_that_does_not_beat_its_start_keeps_it(siamese_folder, caplog):
    flipped = [row | {"label": "yes" if row["label"] == "no" else "no"} for row in PAIRS[:200]]
    trainer = trained(siamese_folder, flipped, PAIRS[300:400])
    trainer.save_model()
    results = trainer.results
    assert results["beats_baseline"] is False and "the starting encoder is kept" in caplog.text
    assert results["eval_average_precision"] == pytest.approx(results["baseline_eval_average_precision"])
    assert_same(load_file("out/model.safetensors"), load_file(siamese_folder / "model.safetensors"), 0)
    assert "has its starting weights" in Path("out/README.md").read_text()


def test_the_card_gives_our_probability_without_us(siamese_folder, capsys):
    card = (siamese_folder / "README.md").read_text()
    assert card.count("# Siamese pair classifier") == 1 and "baseline_eval_average_precision" in card
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("path/to/this/model", str(siamese_folder))
    variables = {}
    exec(code, variables)
    ours = Classifier(siamese_folder).scores([("How do I reset my password?", "I forgot my password.")])
    assert variables["probability"].item() == pytest.approx(ours.item(), abs=1e-4)


def test_the_folder_serves_as_an_encoder_and_as_a_classifier(siamese_folder, files, cli):
    assert_same(Encoder(siamese_folder).encode(TEXTS[:9]), SentenceTransformer(str(siamese_folder)).encode(TEXTS[:9]))
    results = json.loads((siamese_folder / "all_results.json").read_text())
    held = ["--model", siamese_folder, "--input", files / "held.jsonl"]
    assert cli("evaluate", *held).json["f1"] == pytest.approx(results["test_f1"])
    rows = cli("predict", *held).rows
    assert all((row["prediction"] == "yes") == (row["probability"] >= results["threshold"]) for row in rows)
    assert evaluate(siamese_folder, [{"text": text, "label": text.endswith("?")} for text in TEXTS])["map"] > 0.6

    both = ["--model", siamese_folder, "--classifier", siamese_folder]
    hit = cli("search", *both, "--corpus", files / "texts.txt", "--query", TEXTS[0], "--top_k", 1).rows[0]
    assert hit["score"] == pytest.approx(Classifier(siamese_folder).scores([(TEXTS[0], TEXTS[0])]).item(), abs=1e-4)


def test_each_distinct_text_is_encoded_once(siamese_folder, monkeypatch):
    encoded, embed = [], PackedEncoder.embed

    def counting(self, texts, *others):
        encoded.extend(texts)
        return embed(self, texts, *others)

    monkeypatch.setattr(PackedEncoder, "embed", counting)
    pairs = [(first, second) for first in TEXTS[:100] for second in TEXTS[:100]]  # more than a chunk
    scores = Classifier(siamese_folder).scores(pairs).reshape(100, 100)
    assert sorted(encoded) == sorted(TEXTS[:100]) and np.array_equal(scores, scores.T)


def test_int8_gives_nearly_the_same_probabilities(siamese_folder):
    exact, rounded = (Classifier(siamese_folder, precision=name).scores(TEXT_PAIRS) for name in ("fp32", "int8"))
    assert 0 < np.abs(exact - rounded).mean() < 0.02


def test_duplicates_takes_it_as_its_encoder_and_as_its_classifier(siamese_folder, cli):
    Path("texts.txt").write_text("\n".join(TEXTS[:40]))
    both = ["--model", siamese_folder, "--classifier", siamese_folder]
    rows = cli("duplicates", "--input", "texts.txt", *both, "--threshold", 0.5).rows
    expected = Classifier(siamese_folder).scores([(row["sentence1"], row["sentence2"]) for row in rows])
    assert rows and [row["score"] for row in rows] == pytest.approx(expected, abs=1e-3)


def test_a_model_in_memory_is_read_anew_at_each_call(tiny):
    model = SiameseClassifier.from_encoder(tiny())
    classifier = Classifier(model)
    before = classifier.scores(TEXT_PAIRS)
    model.get_input_embeddings().weight.data.normal_()
    assert not np.allclose(classifier.scores(TEXT_PAIRS), before)


def test_a_shared_banner_does_not_hide_where_long_texts_differ(siamese_folder):
    banner = " ".join(TEXTS[:20])
    same, other = Classifier(siamese_folder).scores([(banner, banner), (f"{banner} {TEXTS[50]}", f"{banner} Why?")])
    assert other < same - 1e-3


def test_a_release_that_reads_format_1_refuses_it_and_opens_the_rest(siamese_folder, classifier_folder, monkeypatch):
    monkeypatch.setattr(saved, "FORMAT_VERSION", 1)
    with pytest.raises(InputError, match="format version 2"):
        Encoder(siamese_folder)
    assert Classifier(classifier_folder).classes == ["no", "yes"]


def test_a_resumed_run_ends_on_the_same_model_without_its_folds_again(tiny, files, cli):
    flags = ["pair-cls", "--model_name_or_path", tiny(), "--train_file", files / "held.jsonl", "--learning_rate", 3e-3]
    flags += ["--save_steps", 10, "--threshold", "f1"]
    unbroken = cli(*flags, "--output_dir", "unbroken", "--save_total_limit", 9).json
    shutil.copytree("unbroken/checkpoint-10", "out/checkpoint-10")
    resumed = cli(*flags, "--output_dir", "out", "--resume_from_checkpoint", "last")
    assert "Resuming" in resumed.err and "Fold" not in resumed.err and unbroken["beats_baseline"]
    for name in ("eval_loss", "threshold", "baseline_eval_average_precision"):
        assert resumed.json[name] == unbroken[name]
    for file in ("model.safetensors", "hf_pairs.safetensors"):
        assert_same(load_file(f"out/{file}"), load_file(f"unbroken/{file}"), 0)


@pytest.mark.parametrize("flags", [{"freeze_encoder": True}, {"early_stopping_patience": 1}, {"average_decay": 0.9}])
def test_it_takes_the_other_flags(tiny, flags):
    trainer = trained(tiny(), PAIRS[:60], num_train_epochs=2, class_weights="balanced", **flags)
    start = AutoModel.from_pretrained(tiny())
    assert_same(trainer.model.encoder.embeddings.state_dict(), start.embeddings.state_dict(), 0)
    assert trainer.results["eval_samples"] == (6 if "early_stopping_patience" in flags else 60)


def test_replayed_steps_on_a_gpu_end_where_eager_ones_do(tiny, files, gpu_cli):
    flags = ["pair-cls", "--model_name_or_path", tiny(), "--train_file", files / "held.jsonl", "--dropout", 0]
    flags += ["--learning_rate", 3e-3, "--max_steps", 9, "--folds", 2, "--bf16", "false"]
    eager = gpu_cli(*flags, "--output_dir", "eager")
    replayed = gpu_cli(*flags, "--output_dir", "replayed", "--fast_gpu")
    assert "on cuda" in replayed.err and "eagerly" not in replayed.err and replayed.json["beats_baseline"]
    assert replayed.json["eval_loss"] == pytest.approx(eager.json["eval_loss"], abs=1e-3)
    assert_same(load_file("replayed/model.safetensors"), load_file("eager/model.safetensors"), 5e-3)


def test_it_trains_in_fp16(tiny, files, gpu_cli):
    flags = ["--model_name_or_path", tiny(), "--train_file", files / "held.jsonl", "--learning_rate", 3e-3]
    assert gpu_cli("pair-cls", *flags, "--fp16", "--folds", 2).json["beats_baseline"]
