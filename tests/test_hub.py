import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hub_server import TOKEN, Hub
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, assert_same

from hf_pairs import Encoder, InputError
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
