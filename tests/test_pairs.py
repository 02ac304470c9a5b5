import json
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from tiny import PAIRS, TEXTS, assert_same, gradients
from torch.nn import functional
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from hf_pairs import Classifier, DataCollatorForPairs, InputError, PairArguments, PairClassifier, PairTrainer
from hf_pairs.models.kernels import set_dropout

SOME = [
    {"sentence1": a, "sentence2": b, "label": i % 2}
    for i, (a, b) in enumerate(zip(TEXTS[:9], TEXTS[50:], strict=False))
]
TEXT_PAIRS = [(row["sentence1"], row["sentence2"]) for row in PAIRS[400:]]


def trainer_for(folder, rows=PAIRS[:200], validation=None, test=None, **flags):
    args = PairArguments(**{"output_dir": "out", "overwrite_output_dir": True, "learning_rate": 3e-3} | flags)
    torch.manual_seed(0)
    return PairTrainer(PairClassifier.from_encoder(folder, pooling=args.pooling), args, rows, validation, test)


def trained(*arguments, **flags):
    trainer = trainer_for(*arguments, **flags)
    trainer.train()
    return trainer


def relabelled(label):
    return [row | {"label": label(row)} for row in PAIRS[:400]]


def questions(row):
    return row["sentence1"].endswith("?") + row["sentence1"].startswith(("How", "Can", "Wh")) * row[
        "sentence1"
    ].endswith("?")


def test_packed_pairs_equal_the_stock_classifier(each_type):
    model, tokenizer = PairClassifier.from_encoder(each_type).eval(), AutoTokenizer.from_pretrained(each_type)
    model.encoder.save_pretrained("stock")
    stock = AutoModelForSequenceClassification.from_pretrained("stock")
    inputs = tokenizer(*([row[f"sentence{n}"] for row in SOME] for n in (1, 2)), padding=True, return_tensors="pt")
    logits, batch = stock(**inputs).logits, DataCollatorForPairs(tokenizer)(SOME)
    output = model(**batch)
    assert_same(output.logits, logits)
    assert_same(model(**inputs).logits, logits)
    expected = functional.binary_cross_entropy_with_logits(logits[:, 0], batch["labels"])
    assert_same(gradients(model.encoder, output.loss), gradients(stock, expected))


def test_a_stock_trainer_trains_and_accumulates(tiny):
    def train(batch, accumulation):
        torch.manual_seed(0)
        model = PairClassifier.from_encoder(AutoModel.from_pretrained(tiny()))
        set_dropout(model, 0)
        flags = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation, "optim": "sgd"}
        args = TrainingArguments("out", learning_rate=0.1, max_grad_norm=0, save_strategy="no", use_cpu=True, **flags)
        trainer = Trainer(
            model, args, DataCollatorForPairs(AutoTokenizer.from_pretrained(tiny())), Dataset.from_list(SOME)
        )
        before = trainer.predict(trainer.train_dataset)
        trainer.train()
        assert before.predictions.shape == (9, 1)
        assert trainer.predict(trainer.train_dataset).metrics["test_loss"] < before.metrics["test_loss"]
        return model.state_dict()

    assert_same(train(2, 3), train(6, 1))


def test_it_learns_and_its_seed_repeats_exactly(tiny):
    first, again, other = (trained(tiny(), PAIRS[:400], PAIRS[400:], seed=seed) for seed in (1, 1, 2))
    assert first.results["eval_accuracy"] > 0.8 and "collapsed" not in first.results
    assert_same(first.model.state_dict(), again.model.state_dict(), 0)
    assert first.results["eval_loss"] != other.results["eval_loss"]


def test_three_classes_learn_and_reload(tiny):
    trainer = trained(tiny(), relabelled(lambda row: ["plain", "closed", "open"][questions(row)]))
    trainer.save_model()
    assert trainer.results["eval_accuracy"] > 0.75 and "threshold" not in trainer.results
    rows = list(Classifier("out").predict(TEXT_PAIRS))
    assert {row["prediction"] for row in rows} >= {"plain", "open"} and min(row["probability"] for row in rows) >= 1 / 3


def test_a_regression_learns_on_the_scores_own_scale(tiny):
    trainer = trained(tiny(), relabelled(lambda row: 500.5 + 100 * questions(row)))
    trainer.save_model()
    assert trainer.results["eval_pearson"] > 0.8
    errors = Classifier("out").scores(TEXT_PAIRS) - [500.5 + 100 * questions(row) for row in PAIRS[400:]]
    assert np.abs(errors).mean() < 50 and abs(errors.mean()) < 15


@pytest.mark.parametrize("flags", [{"freeze_encoder": True}, {"freeze_layers": 1}])
def test_frozen_tensors_stay_and_cost_no_backward_pass(each_type, flags):
    trainer = trainer_for(each_type, max_steps=3, **flags)
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    outputs = []
    trainer.model.encoder.base_model.embeddings.register_forward_hook(lambda *call: outputs.append(call[2]))
    trainer.train()
    changed = {name for name, weight in trainer.model.named_parameters() if not torch.equal(weight, before[name])}
    assert not any(output.requires_grad for output in outputs)
    assert not any("embedding" in name or (".0." in name and "albert" not in name) for name in changed)
    in_layers = {name for name in changed if ".1." in name or "albert_layers" in name}
    assert bool(in_layers) == ("freeze_layers" in flags) and changed - in_layers


def test_balanced_weights_weigh_the_loss(tiny):
    trainer = trainer_for(tiny(), relabelled(lambda row: int(row["id"] % 4 == 0)), class_weights="balanced")
    assert trainer.model.config.class_weights == pytest.approx([2 / 3, 2], abs=0.01)
    losses = trainer.model.losses(torch.zeros(2, 1), torch.tensor([0.0, 1.0]))
    assert (losses / np.log(2)).tolist() == pytest.approx(trainer.model.config.class_weights)


def test_calibration_leaves_the_effect_of_balanced_weights(tiny):
    rows = [row | {"label": int(row["label"] == "yes" and row["id"] % 4 == 0)} for row in PAIRS]
    results = trained(tiny(), rows[:250], rows[250:], class_weights="balanced", learning_rate=1e-3).results
    assert results["calibration_shift"][0] < -0.5 and results["threshold"] < 0.4 and results["eval_recall"] > 0.2


def test_a_stratified_tenth_is_held_out_and_copies_stay_together(tiny):
    rows = relabelled(lambda row: int(row["id"] < 50))
    swapped = [row | {"sentence1": row["sentence2"], "sentence2": row["sentence1"]} for row in rows]
    splits = trainer_for(tiny(), rows + swapped).splits
    assert np.bincount(splits.validation.labels).tolist() == pytest.approx([70, 10], abs=2)
    assert splits.counts["eval_pairs_in_train"] == 0


def test_early_stopping_keeps_the_epoch_with_the_least_loss(tiny):
    noise = relabelled(lambda row: hash((row["id"], 1)) % 7 % 2)[:100]
    trainer = trained(tiny(), noise, PAIRS_AS_BITS, num_train_epochs=40, early_stopping_patience=2, warmup_steps=0)
    losses = [log["eval_loss"] for log in trainer.state.log_history if "eval_loss" in log]
    assert len(losses) < 40 and np.argmin(losses) == len(losses) - 3
    best = PairClassifier.from_pretrained(trainer.state.best_model_checkpoint)
    assert_same(trainer.model.encoder.bert.state_dict(), best.encoder.bert.state_dict(), 0)


PAIRS_AS_BITS = [row | {"label": int(row["label"] == "yes")} for row in PAIRS[400:]]


def test_the_average_of_the_weights_is_what_is_kept(tiny):
    averaged, last = (trained(tiny(), PAIRS[:100], max_steps=2, warmup_steps=0, average_decay=d) for d in (0.99, 0))
    start = trainer_for(tiny()).model
    moved = [
        (t.model.encoder.bert.pooler.dense.weight - start.encoder.bert.pooler.dense.weight).norm()
        for t in (averaged, last)
    ]
    assert 0.8 * moved[1] < moved[0] < 0.99 * moved[1]


def test_a_collapse_is_called_out(tiny, caplog):
    trainer = trained(tiny(), relabelled(lambda row: int(row["id"] % 10 == 0)), max_steps=6)
    assert trainer.results["collapsed"] and "collapsed to one class" in caplog.text


def test_a_symmetric_model_trains_on_both_orders_and_scores_them_alike(tiny):
    trainer = trained(tiny(), symmetric=True, num_train_epochs=2)
    trainer.save_model()
    example = trainer.train_dataset[0] | {"row": 0}
    seen = [trainer.data_collator([example | {"epoch": epoch}])["input_ids"][0].tolist() for epoch in (0, 1)]
    assert seen == [example["input_ids"], example["swapped_input_ids"]] and seen[0] != seen[1]
    classifier, swapped = Classifier("out"), [pair[::-1] for pair in TEXT_PAIRS]
    assert np.array_equal(classifier.scores(TEXT_PAIRS), classifier.scores(swapped))
    together = classifier.scores(TEXT_PAIRS + swapped)
    assert np.array_equal(together[:100], together[100:])
    both = classifier.logits(TEXT_PAIRS)
    trainer.model.config.symmetric = False
    classifier = Classifier(trainer.model, trainer.processing_class)
    assert_same(both, (classifier.logits(TEXT_PAIRS) + classifier.logits(swapped)) / 2)


def test_a_long_pair_keeps_part_of_both_sides(tiny):
    columns = DataCollatorForPairs(AutoTokenizer.from_pretrained(tiny()), max_length=20).tokenize(
        ["my " * 99], ["is " * 50]
    )
    assert sorted(np.bincount(columns["token_type_ids"][0])) in ([9, 11], [10, 10]) and columns["truncated"] == [True]


def test_two_huge_texts_give_the_tokens_of_two_long_ones(tiny):
    tokenizer, text = AutoTokenizer.from_pretrained(tiny()), " ".join(TEXTS)
    found = DataCollatorForPairs(tokenizer, max_length=20).tokenize([text * 20, text], [text[9:] * 9, "is"])
    expected = tokenizer([text[:900], text[:900]], [text[9:500], "is"], truncation=True, max_length=20)
    assert found["input_ids"] == expected["input_ids"]


def test_test_data_is_counted_but_never_moves_the_model(tiny):
    flipped = [row | {"label": "yes" if row["label"] == "no" else "no"} for row in PAIRS[190:260]]
    one, other = (
        trained(tiny(), PAIRS[:200], PAIRS[400:], test, threshold="recall:0.9") for test in (PAIRS[300:350], flipped)
    )
    assert one.model.config.threshold == other.model.config.threshold != 0.5 and one.results["eval_recall"] >= 0.9
    assert_same(one.model.state_dict(), other.model.state_dict(), 0)
    assert other.results["test_pairs_in_train"] >= 10


def test_calibration_is_folded_into_the_head(tiny):
    trainer = trainer_for(tiny(), PAIRS[:300], PAIRS[300:], num_train_epochs=12)
    trainer.model.rescale(30, 0)  # overconfident
    trainer.train()
    trainer.save_model()
    raw = [log["eval_loss"] for log in trainer.state.log_history if "eval_loss" in log][-1]
    assert trainer.results["calibration_scale"] < 1 and trainer.results["eval_loss"] < raw
    logits = torch.from_numpy(Classifier("out").logits([(row["sentence1"], row["sentence2"]) for row in PAIRS[300:]]))
    truth = torch.tensor([[float(row["label"] == "yes")] for row in PAIRS[300:]])
    assert functional.binary_cross_entropy_with_logits(logits, truth).item() == pytest.approx(
        trainer.results["eval_loss"], abs=1e-5
    )


def test_an_unseen_label_is_named_before_training(tiny):
    with pytest.raises(InputError, match="row 3: the label 'maybe'"):
        trainer_for(tiny(), test=[*PAIRS[:2], PAIRS[2] | {"label": "maybe"}])


def test_it_starts_from_a_tsdae_output_or_another_classifier(encoder_folder, classifier_folder):
    for folder in (encoder_folder, classifier_folder):
        model = trainer_for(folder, relabelled(questions)).model
        assert model.output_layer.out_features == 3 and model.config.threshold == 0.5
        assert_same(model.encoder.bert.state_dict(), AutoModel.from_pretrained(folder).state_dict(), 0)


def test_predictions_keep_every_row_and_column(classifier_folder, files, cli):
    saved = [json.loads(line) for line in Path(classifier_folder, "predictions.jsonl").read_text().splitlines()]
    rows = cli("predict", "--model", classifier_folder, "--input", files / "held.jsonl").rows
    assert [row["probability"] for row in rows] == pytest.approx([row["probability"] for row in saved])
    assert [{name: row[name] for name in PAIRS[0]} for row in rows] == PAIRS[300:401]
    threshold = json.loads(Path(classifier_folder, "all_results.json").read_text())["threshold"]
    assert all((row["prediction"] == "yes") == (row["probability"] >= threshold) for row in rows)

    Path("new.csv").write_text("text_a,text_b,prediction\nWhy?,How?,mine\n,lost,\nWhy?,How?,\n")
    rows = cli("predict", "--model", classifier_folder, "--input", "new.csv", "--threshold", 1).rows
    assert [row["prediction"] for row in rows] == ["no", None, "no"] and rows[0]["input_prediction"] == "mine"


def test_the_command_takes_a_glue_style_data_set(tiny, cli):
    Path("glue").mkdir()
    for split, rows in (("train", PAIRS[:60]), ("validation", PAIRS[60:80]), ("test", PAIRS[80:90])):
        rows = [row | {"label": -1 if split == "test" else int(row["label"] == "yes")} for row in rows]
        Dataset.from_list(rows).class_encode_column("id").remove_columns("id").to_parquet(f"glue/{split}.parquet")
    results = cli("pair-cls", "--model_name_or_path", tiny(), "--dataset_name", "glue", "--output_dir", "out").json
    assert (results["train_samples"], results["eval_samples"]) == (60, 20) and "test_accuracy" not in results
    assert len(Path("out/predictions.jsonl").read_text().splitlines()) == 10
