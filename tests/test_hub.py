import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hub_server import TOKEN, Hub
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, assert_same

from hf_pairs import Classifier, Encoder, InputError, push
from hf_pairs.publishing.access import resolve_repository
from hf_pairs.publishing.contents import model_files

# In a process of its own, since the Hub's address is read on import.
SCRIPT = """
import json, sys
import numpy
from hf_pairs.cli import main
statuses = [main(argv) for argv in json.loads(sys.argv[1])]
from sentence_transformers import CrossEncoder, SentenceTransformer
from hf_pairs import TsdaeModel
numpy.save("loaded.npy", SentenceTransformer("me/encoder").encode(["my order"]))
assert CrossEncoder("me/classifier").predict([("a", "b")]).shape == (1,)
assert "decoder" in TsdaeModel.from_pretrained("me/encoder").objectives
json.dump(statuses, open("statuses.json", "w"))
"""


def test_the_round_trip(tiny, files, encoder_folder, classifier_folder):
    Path("out").mkdir()
    Path("out/.env").write_text("SECRET=1")
    corpus = str(files / "texts.txt")
    train = ["tsdae", "--model_name_or_path", tiny(), "--train_file", corpus, "--max_steps", "2"]
    train += ["--push_to_hub", "--save_steps", "1", "--pooling", "pooler", "--hub_token"]
    commands = [
        [*train, TOKEN, "--output_dir", "out", "--hub_model_id", "encoder"],
        [*train, "hf_wrong", "--output_dir", "never", "--hub_model_id", "encoder"],
        [*train, TOKEN, "--output_dir", "kept", "--hub_model_id", "me/refused"],
        ["push", "--model", encoder_folder, "--hub_model_id", "me/classifier", "--hub_private_repo", "false"],
        ["push", "--model", classifier_folder, "--hub_model_id", "me/classifier"],
        ["predict", "--model", "me/classifier", "--input", str(files / "held.jsonl"), "--output", "predicted.jsonl"],
        ["push", "--model", encoder_folder, "--hub_model_id", "me/classifier", "--hub_private_repo"],
        [*train, TOKEN, "--output_dir", "never", "--hub_model_id", "classifier", "--hub_private_repo"],
        ["push", "--model", "me/encoder", "--hub_model_id", "me/copy"],
        ["search", "--model", "me/copy", "--classifier", "me/classifier", "--corpus", corpus, "--query", "my order"],
    ]
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1", "HF_TOKEN": TOKEN}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT, json.dumps(commands)],
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("statuses.json").read_text()) == [0, 2, 1, 0, 0, 0, 2, 2, 0, 0]
    assert done.stderr.count("me/classifier is public") == 2 and not Path("never").exists()
    assert_same(np.load("loaded.npy"), Encoder("out").encode(["my order"]))
    assert "hf-pairs push --model kept --hub_model_id me/refused" in done.stderr and Encoder("kept").dim == 32

    assert hub.private == {"me/encoder": True, "me/refused": True, "me/classifier": False, "me/copy": True}
    assert hub.files["me/copy"].keys() == hub.files["me/encoder"].keys()
    shared = {"README.md", "config.json", "model.safetensors", "hf_pairs.json", "hf_pairs.safetensors"}
    shared |= {"tokenizer.json", "tokenizer_config.json"}
    modules = {"1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"}
    assert set(hub.files["me/encoder"]) == shared | modules | {"modules.json", "sentence_bert_config.json"}
    assert set(hub.files["me/classifier"]) == shared
    assert b'CrossEncoder("me/classifier")' in hub.files["me/classifier"]["README.md"]
    sent = b"".join(content for files in hub.files.values() for content in files.values())
    assert not any(secret.encode() in sent for secret in (TOKEN, tiny(), *TEXTS[10:]))
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())


def test_a_model_is_sent_whole_or_not_at_all(tiny):
    parts = [modules.Transformer(tiny()), modules.Pooling(32), modules.Dense(32, 8), modules.Dropout()]
    SentenceTransformer(modules=parts).save("model")
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "own.OwnModel"}}))
    Path("model/own.py").write_text("from .layers import Layer")
    Path("model/layers.py").touch()
    whole = {path.relative_to("model").as_posix() for path in Path("model").rglob("*") if path.is_file()}
    for name in ("train.py", "1_Pooling/notes.txt"):
        Path("model", name).touch()
    assert set(model_files(Path("model"))) == whole - {"README.md"}

    SentenceTransformer(modules=[parts[0], modules.CNN(32, 4), modules.Pooling(12)]).save("other")
    with pytest.raises(InputError, match="1_CNN"):
        model_files(Path("other"))


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("token", "name", "allowed"),
    [
        (TOKEN, "me/model", True),
        (TOKEN, "team/model", True),
        (TOKEN, "visited/model", False),
        (TOKEN, "stranger/model", False),
        ("hf_read", "me/model", False),
        ("hf_fine_read", "me/model", False),
        ("hf_fine_write", "me/model", True),
        ("hf_fine_write", "team/model", False),
    ],
)
def test_a_token_that_cant_write_to_a_name_is_found_out(hub, token, name, allowed, exists):
    if exists:
        hub.private[name] = True
    if allowed:
        assert resolve_repository(name, token) == name
    else:
        with pytest.raises(InputError, match=f"can't write to {name}"):
            resolve_repository(name, token)
    assert list(hub.private) == ([name] if exists else [])


def test_a_token_that_cant_write_stops_a_run_before_it_trains(hub, cli, tiny, files):
    flags = ["--model_name_or_path", tiny(), "--train_file", files / "texts.txt", "--output_dir", "out"]
    result = cli("tsdae", *flags, "--push_to_hub", "--hub_model_id", "model", "--hub_token", "hf_fine_read")
    assert result.status == 2 and "can't write to me/model" in result.err
    assert not Path("out").exists()


def test_pushing_over_another_model_leaves_none_of_its_weights(hub, classifier_folder):
    earlier = [
        *("pytorch_model.bin", "pytorch_model-00001-of-00002.bin", "pytorch_model.bin.index.json"),
        *("model-00001-of-00002.safetensors", "model.safetensors.index.json", "model.fp16.safetensors"),
        *("tf_model.h5", "flax_model.msgpack", "rust_model.ot", "model.onnx", "small-q8.gguf"),
        *("onnx/model_O4.onnx", "onnx/config.json", "openvino/openvino_model.xml"),
        *("adapter_config.json", "adapter_model.safetensors", "last-checkpoint/model.safetensors"),
        *("modules.json", "sentence_roberta_config.json", "1_CNN/cnn_config.json", "vocab.txt"),
    ]
    others = [".gitattributes", "LICENSE", "train.py", "data/embeddings.safetensors", "2024_results/table.csv"]
    hub.private["me/model"] = True
    hub.files["me/model"] = dict.fromkeys(earlier + others, b"earlier")
    push(classifier_folder, "me/model", token=TOKEN, revision="next", commit_message="Train on March")
    assert set(hub.files["me/model"]) == {*others, *model_files(Path(classifier_folder))}
    assert hub.commits == [("me/model", "next", "Train on March")]


def test_no_local_path_and_no_file_of_the_users_is_uploaded(hub, encoder_folder, tmp_path):
    shutil.copytree(encoder_folder, "model")
    secret = str(tmp_path / "project-x")
    notes = {
        "config.json": {"_name_or_path": secret},
        "tokenizer_config.json": {"name_or_path": "../project-x", "special_tokens_map_file": f"{secret}/map.json"},
        "hf_pairs.json": {"base_model": secret},
    }
    for name, note in notes.items():
        path = Path("model", name)
        path.write_text(json.dumps(json.loads(path.read_text()) | note))
    Path("model/vocab.txt").write_text("the words of project-x")
    Path("model/config_sentence_transformers.json").write_text('{"truncate_dim": 8}')
    push("model", "me/model", token=TOKEN)
    assert "config_sentence_transformers.json" in hub.files["me/model"]  # the user's too, but a part of the model
    assert not any(b"project-x" in content for content in hub.files["me/model"].values())
    assert json.loads(hub.files["me/model"]["config.json"])["hidden_size"] == 32


def test_a_siamese_model_is_uploaded_with_all_that_its_probability_needs(hub):
    folder = Path(__file__).with_name("formats") / "2/siamese-export"
    push(folder, "me/model", token=TOKEN)
    for name, content in hub.files["me/model"].items():
        Path("copy", name).parent.mkdir(parents=True, exist_ok=True)
        Path("copy", name).write_bytes(content)
    pairs = [("a b", "c")]
    assert Classifier("copy").scores(pairs) == Classifier(folder).scores(pairs)
