"""What the trainers make of the arguments and the data that a Python user passes."""

import copy
import threading
from pathlib import Path

import pytest
import torch
from datasets import Dataset, DatasetDict
from hub_server import TOKEN, Hub
from huggingface_hub import constants
from openpyxl import Workbook
from tiny import PAIRS, TEXTS, save_tiny
from transformers import TrainingArguments

from hf_pairs import (
    Classifier,
    InputError,
    PairArguments,
    PairClassifier,
    PairTrainer,
    TsdaeArguments,
    TsdaeModel,
    TsdaeTrainer,
)


class Method:
    def __init__(self, trainer, model, arguments, rows):
        self.trainer, self.model, self.arguments, self.rows = trainer, model, arguments, rows

    def build(self, folder, args, *data):
        return self.trainer(self.model.from_encoder(folder), args, *data)


TSDAE = Method(TsdaeTrainer, TsdaeModel, TsdaeArguments, [{"text": text} for text in TEXTS])
PAIR = Method(PairTrainer, PairClassifier, PairArguments, PAIRS)
both = pytest.mark.parametrize("method", [TSDAE, PAIR], ids=["tsdae", "pairs"])


@both
@pytest.mark.parametrize("stock", [False, True])
def test_the_users_arguments_never_change(tiny, method, stock):
    flags = {"output_dir": "out", "max_steps": 2}
    args = TrainingArguments(**flags) if stock else method.arguments(**flags, fast_gpu=True, hub_token="hf_secret")
    before = copy.deepcopy(args.to_dict())
    trainer = method.build(tiny(), args, method.rows[:60])
    trainer.train()
    assert args.to_dict() == before and trainer.args.hub_token == args.hub_token


def test_one_arguments_object_serves_two_starting_models(tiny, encoder_folder):
    args = TsdaeArguments(output_dir="out")
    tuned, plain = (TSDAE.build(folder, args, TEXTS).settings() for folder in (encoder_folder, tiny()))
    assert (tuned["recipe"], tuned["anchor"], tuned["freeze_layers"]) == ("fast", 1, 0)
    assert plain["recipe"] == "default" and not {"anchor", "freeze_layers"} & plain.keys()


@both
def test_a_value_assigned_later_wins_over_the_recipe(tiny, method):
    args = method.arguments(output_dir="out")
    args.learning_rate = 0.125
    args.num_train_epochs = shown = args.num_train_epochs  # even the value that it had
    args.early_stopping_patience = 2
    trainer = method.build(tiny(), args, method.rows)
    assert trainer.settings().items() >= {"learning_rate": 0.125, "num_train_epochs": shown}.items()
    assert trainer.args.load_best_model_at_end and trainer.args.save_strategy == "epoch"


def test_a_value_assigned_later_is_checked_and_named_as_a_keyword(tiny):
    args = TsdaeArguments(output_dir="out")
    args.noise_ratio = 2
    with pytest.raises(InputError, match="`noise_ratio` is 2"):
        TSDAE.build(tiny(), args, TEXTS)


@both
def test_stock_arguments_mean_what_they_say(tiny, method):
    args = TrainingArguments("out", learning_rate=5e-5, per_device_train_batch_size=8, num_train_epochs=3)
    settings = method.build(tiny(), args, method.rows).settings()
    assert settings.items() >= {"learning_rate": 5e-5, "batch_size": 8, "num_train_epochs": 3}.items()


def test_the_files_in_the_arguments_are_read(tiny, files):
    Path("held.txt").write_text("\n".join(TEXTS[:7]))
    Path("odd.csv").write_text("left,right,grade\nmy order,my parcel,4.5\nmy card,is late,1.5\nthe app,my app,3.5")
    named = {"train_file": files / "texts.txt", "validation_file": "held.txt", "test_file": ["held.txt"]}
    similarity = {"similarity_file": "odd.csv", "similarity_columns": ["left", "right", "grade"]}
    trainer = TSDAE.build(tiny(), TsdaeArguments(output_dir="out", max_steps=1, **named, **similarity))
    trainer.train()
    assert len(trainer.eval_dataset) == 7 and "eval_spearman" in trainer.results
    assert trainer.results["test_loss"] == pytest.approx(trainer.results["eval_loss"])

    named = {"validation_file": str(files / "held.jsonl"), "test_file": str(files / "pairs.jsonl")}
    splits = PAIR.build(tiny(), PairArguments(output_dir="out", **named), PAIRS[450:]).splits
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (50, 101, 300)


@both
@pytest.mark.parametrize("by_name", [False, True])
def test_a_data_set_supplies_its_splits(tiny, method, by_name):
    parts = {"dev": method.rows[:20], "train": method.rows[20:70], "test": method.rows[70:80]}
    data = DatasetDict({name: Dataset.from_list(rows) for name, rows in parts.items()})
    data.save_to_disk("data")
    args = method.arguments(output_dir="out", dataset_name="data" if by_name else None)
    splits = method.build(tiny(), args, None if by_name else data).splits
    assert (len(splits.train), len(splits.validation)) == (50, 20)
    assert method is TSDAE or len(splits.test) == 10


@both
def test_training_data_is_asked_for(tiny, method):
    with pytest.raises(InputError, match="`train_dataset`, `train_file`"):
        method.build(tiny(), method.arguments(output_dir="out"))
    with pytest.raises(InputError, match="no rows in a split named 'train'"):
        method.build(tiny(), None, DatasetDict(test=Dataset.from_list(method.rows)))


@pytest.mark.parametrize(("verb", "count"), [("tsdae", "read_texts"), ("pair-cls", "test_samples")])
def test_the_commands_take_a_sheet_a_missing_header_and_an_encoding(cli, tiny, verb, count):
    rows = [(f"zażółć {a}", b, n % 2) for n, (a, b) in enumerate(zip(TEXTS[:20], TEXTS[20:40], strict=True))]
    book = Workbook()
    sheet = book.create_sheet("mine")
    for row in rows:
        sheet.append(row)
        book.active.append(("other", "rows", 1))
    book.save("a.xlsx")
    Path("a.tsv").write_text("\n".join("\t".join(map(str, row)) for row in rows), "cp1250")
    usual = [verb, "--model_name_or_path", tiny(), "--max_steps", 1, "--no_header", "--text_columns", 1, 2]
    from_book = cli(*usual, "--train_file", "a.xlsx", "--test_file", "a.xlsx", "--sheet", "mine").json
    from_text = cli(*usual, "--train_file", "a.tsv", "--test_file", "a.tsv", "--encoding", "cp1250").json
    assert from_book[count] == (40 if verb == "tsdae" else 20) and from_book["eval_loss"] == from_text["eval_loss"]
    assert cli(*usual, "--train_file", "a.tsv", "--encoding", "utf-8").status == 2


def test_true_and_false_are_predicted_as_such(tiny):
    rows = [row | {"label": row["label"] == "yes"} for row in PAIRS[:40]]
    trainer = PAIR.build(tiny(), PairArguments(output_dir="out", max_steps=1), rows)
    trainer.train()
    trainer.save_model()
    assert {type(row["prediction"]) for row in Classifier("out").predict(rows)} == {bool}


@both
@pytest.mark.parametrize(
    ("width", "has_bf16", "flags", "expected"),
    [
        (256, True, {}, torch.bfloat16),
        (256, True, {"bf16": False}, torch.float32),
        (256, False, {}, torch.float32),
        (32, True, {}, torch.float32),
    ],
)
def test_a_cpu_computes_in_bf16_where_that_is_faster(monkeypatch, method, width, has_bf16, flags, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_bf16})
    folder = save_tiny("bert", "start", hidden_size=width, num_hidden_layers=1)
    args = method.arguments(output_dir="out", max_steps=1, use_cpu=True, **flags)
    trainer, seen = method.build(folder, args, method.rows[:10]), set()

    def note(layer, _, output):
        if layer.training:
            seen.add(output.dtype)

    trainer.model.encoder.base_model.encoder.layer[0].intermediate.register_forward_hook(note)
    trainer.train()
    assert seen == {expected} and {weight.dtype for weight in trainer.model.parameters()} == {torch.float32}


@both
def test_push_to_hub_honours_its_arguments_and_sends_no_local_path(tiny, method, monkeypatch, tmp_path):
    args = method.arguments(output_dir=str(tmp_path / "model"), model_name_or_path=tiny(), max_steps=1)
    trainer = method.build(tiny(), args, method.rows[:20])
    trainer.train()
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        for name, value in (("ENDPOINT", hub.url), ("HF_HUB_OFFLINE", False), ("HF_HUB_DISABLE_XET", True)):
            monkeypatch.setattr(constants, name, value)
        try:
            assert trainer.push_to_hub("Try this", token=TOKEN, revision="draft") == "me/model"
        finally:
            hub.shutdown()
    assert hub.commits == [("me/model", "draft", "Try this")]
    assert str(tmp_path.parent) not in Path("model/README.md").read_text()
