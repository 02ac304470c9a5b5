import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny import PAIRS, TEXTS, assert_same
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hf_pairs import Classifier, Encoder, InputError, PairClassifier, TsdaeModel
from hf_pairs.models.base import load_tokenizer
from hf_pairs.publishing.card import model_card
from hf_pairs.publishing.export import export

SOME = [*TEXTS[:12], " ".join(TEXTS[:30])]
TEXT_PAIRS = [(row["sentence1"], row["sentence2"]) for row in PAIRS[:12]] + [(SOME[-1], SOME[-1])]


def exported(model, tokenizer):
    Path("out").mkdir()
    export(model, tokenizer, Path("out"))
    return model.eval()


def assert_loads_cleanly(auto_class):
    model, info = auto_class.from_pretrained("out", output_loading_info=True)
    assert not any(info.values())
    return model


@pytest.mark.parametrize("pooling", ["cls", "mean", "max", "pooler"])
def test_an_encoder_gives_the_same_vectors_everywhere(each_type, pooling):
    model, tokenizer = TsdaeModel.from_encoder(each_type, pooling), load_tokenizer(each_type)
    if model.pooler:
        model.pooler.linear.weight.data += 0.05
    ours = Encoder(exported(model, tokenizer)).encode(SOME)
    assert_same(SentenceTransformer("out").encode(SOME), ours)
    output = assert_loads_cleanly(AutoModel)(**AutoTokenizer.from_pretrained("out")(SOME[0], return_tensors="pt"))
    if pooling == "pooler" and model.stock_pooler:
        assert_same(output.pooler_output[0].detach().numpy(), ours[0])
    again = TsdaeModel.from_pretrained("out")
    assert_same(again.objectives.state_dict(), model.objectives.state_dict(), 0)
    assert_same(Encoder(again).encode(SOME), ours)


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c"), ()])
def test_a_classifier_gives_the_same_scores_everywhere(each_type, classes):
    tokenizer = load_tokenizer(each_type)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]  # as ALBERT's has it
    model = PairClassifier.from_encoder(each_type, classes)
    model.rescale(20, 0.3)
    ours = Classifier(exported(model, tokenizer), tokenizer).scores(TEXT_PAIRS)
    assert_loads_cleanly(AutoModelForSequenceClassification)
    assert_same(Classifier("out").scores(TEXT_PAIRS), ours)
    cross = CrossEncoder("out")
    assert_same(cross.predict(TEXT_PAIRS, apply_softmax=len(classes) > 2).astype(float), ours)
    piped = pipeline("text-classification", "out")(
        [{"text": a, "text_pair": b} for a, b in TEXT_PAIRS], truncation=True
    )
    assert_same(np.array([row["score"] for row in piped]), ours.max(1) if ours.ndim > 1 else ours)
    if len(classes) == 2:
        assert piped[0]["label"] == "yes" and cross.rank(TEXT_PAIRS[0][0], [TEXT_PAIRS[0][1]])[0][
            "score"
        ] == pytest.approx(ours[0], abs=1e-5)


@pytest.mark.parametrize("pooling", ["cls", "mean", "layers"])
def test_other_poolings_load_in_cross_encoder(each_type, pooling):
    model = PairClassifier.from_encoder(each_type, pooling=pooling)
    model.rescale(20, 0.3)
    if pooling == "layers":
        model.layer_mix.data = torch.tensor([0.5, -0.5])
    ours = Classifier(exported(model, load_tokenizer(each_type))).logits(TEXT_PAIRS)
    assert_same(CrossEncoder("out").predict(TEXT_PAIRS), special.expit(ours[:, 0]))
    assert_same(Classifier("out").logits(TEXT_PAIRS), ours)


def test_outputs_and_their_cards_work_without_hf_pairs_and_without_a_warning(encoder_folder, classifier_folder):
    script = (
        "import sys; sys.modules['hf_pairs'] = None\nimport transformers; transformers.logging.disable_progress_bar()\n"
    )
    for folder in (encoder_folder, classifier_folder):
        card = Path(folder, "README.md").read_text()
        assert not any(text in card for text in TEXTS if "password" not in text) and folder not in card
        script += card.split("```")[1].removeprefix("python").replace("path/to/this/model", folder)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "tensor" in done.stdout


def test_exports_and_checkpoints_outlive_the_base_model_and_carry_a_version(tiny, files, cli):
    shutil.copytree(tiny(), "base")
    flags = ["tsdae", "--model_name_or_path", "base", "--train_file", files / "texts.txt", "--output_dir", "out"]
    flags += ["--max_steps", 4, "--save_steps", 2]
    first = cli(*flags).json
    shutil.rmtree("base")
    shutil.copytree("out/checkpoint-2", "kept")
    again = cli(*flags, "--resume_from_checkpoint", "kept", "--overwrite_output_dir").json
    assert again["eval_loss"] == first["eval_loss"]
    assert_same(Encoder("out/checkpoint-4").encode(SOME), Encoder("out").encode(SOME))
    assert_same(
        PairClassifier.from_encoder("kept").encoder.bert.state_dict(),
        TsdaeModel.from_pretrained("kept").encoder.state_dict(),
    )
    for path in map(Path, ("out/hf_pairs.json", "kept/config.json")):
        config = json.loads(path.read_text())
        assert config["format_version"] == 1
        path.write_text(json.dumps(config | {"format_version": 3}))
        with pytest.raises(InputError, match="format version 3"):
            TsdaeModel.from_pretrained(path.parent)


def test_a_models_own_code_runs_only_when_trusted(tiny, files, cli):
    shutil.copytree(tiny(), "custom")
    code = """
from pathlib import Path
from transformers import BertConfig, BertModel
Path("ran").touch()
class OwnConfig(BertConfig):
    model_type = "own"
class OwnModel(BertModel):
    config_class = OwnConfig
"""
    Path("custom/own.py").write_text(code)
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}}
    Path("custom/config.json").write_text(json.dumps(json.loads(Path("custom/config.json").read_text()) | own))
    flags = ["tsdae", "--model_name_or_path", "custom", "--train_file", files / "texts.txt", "--max_steps", 1]
    refused = cli(*flags)
    assert refused.status == 2 and "--trust_remote_code" in refused.err and not Path("ran").exists()
    assert cli(*flags, "--trust_remote_code").status == 0 and Path("ran").exists()


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_exported_weights_follow_the_umask(tiny, umask):
    before = os.umask(umask)
    try:
        exported(TsdaeModel.from_encoder(tiny(), "pooler"), load_tokenizer(tiny()))
    finally:
        os.umask(before)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in Path("out").rglob("*") if path.is_file()}
    assert modes == {0o666 & ~umask}


@pytest.mark.parametrize("folder", ["project-x/base", "{here}/project-x/base"])
def test_a_folder_that_is_gone_is_not_taken_for_a_hub_id(tiny, folder, tmp_path):
    folder = folder.format(here=tmp_path)
    shutil.copytree(tiny(), folder)
    stock, tokenizer = AutoModel.from_pretrained(folder), load_tokenizer(folder)
    tokenizer.init_kwargs["special_tokens_map_file"] = f"{folder}/map.json"
    shutil.rmtree(folder)
    model = exported(TsdaeModel.from_encoder(stock), tokenizer)
    card = model_card(
        model.config, {"train_file": "project-x.csv", "start": str(tmp_path / "project-x"), "seed": 1}, {}
    )
    assert "project-x" not in card and "| seed |" in card
    assert not any(b"project-x" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("model_type", "pooling", "needs"),
    [
        ("bert", "native", []),
        ("bert", "mean", ["sentence-transformers 6"]),
        ("modernbert", "native", ["transformers 4.48"]),
    ],
)
def test_the_card_says_where_a_newer_release_is_needed(tiny, model_type, pooling, needs):
    card = model_card(PairClassifier.from_encoder(tiny(model_type), pooling=pooling).config, {}, {})
    assert re.findall(r"It needs (\S+ \S+) or later", card) == needs


def test_true_and_false_stay_true_and_false(tiny):
    model = PairClassifier.from_encoder(tiny())
    weights = model.output_layer.weight
    assert not model.set_classes([False, True]) and model.output_layer.weight is weights
    exported(model, load_tokenizer(tiny()))
    for threshold, expected in ((0, True), (1, False)):
        (row,) = Classifier("out", threshold=threshold).predict(TEXT_PAIRS[:1])
        assert row["prediction"] is expected
    assert pipeline("text-classification", "out")("my order")[0]["label"] == "True"


def test_added_special_tokens_are_saved_as_transformers_4_and_5_read_them(tiny):
    model, tokenizer = TsdaeModel.from_encoder(tiny()), load_tokenizer(tiny())
    tokenizer.add_special_tokens({"extra_special_tokens": ["[TITLE]"]})
    model.resize_token_embeddings(len(tokenizer))
    exported(model, tokenizer)
    config = json.loads(Path("out/tokenizer_config.json").read_text())
    assert config["tokenizer_class"] == "PreTrainedTokenizerFast" and "extra_special_tokens" not in config
    again = load_tokenizer("out")
    assert "[TITLE]" in again.all_special_tokens and again("[TITLE] my") == tokenizer("[TITLE] my")
