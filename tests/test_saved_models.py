"""A saved model gives sentence-transformers' vectors or an error, and never other vectors."""

import json
import shutil
from pathlib import Path

import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, assert_same

from hf_pairs import Classifier, Encoder, InputError, PairClassifier, TsdaeModel
from hf_pairs.formats.saved import Layout, ModelKind, SavedModel
from hf_pairs.inference.backends.library import LibraryClassifier, LibraryEncoder
from hf_pairs.inference.backends.packed import PackedClassifier, PackedEncoder

SOME = TEXTS[:6]
TRANSFORMER = "sentence_bert_config.json"
STORED = Path(__file__).with_name("formats") / "1"


@pytest.fixture(scope="module")
def stack(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    parts = [modules.Transformer(tiny()), modules.Pooling(32, "cls"), modules.Dense(32, 32), modules.Normalize()]
    SentenceTransformer(modules=parts).save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def model(stack):
    return Path(shutil.copytree(stack, "model"))


def update(path, settings):
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | settings))


def cached(folder, name, missing=()):
    """Put a folder in a Hub cache, with notes of the files that it is known to lack."""
    repository, commit = Path("cache", "models--" + name.replace("/", "--")), "a" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    for path in (repository / "refs/main", *(repository / ".no_exist" / commit / file for file in missing)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(commit)
    return name


def test_layouts_and_kinds(tiny, stack):
    expected = {
        tiny(): (Layout.STOCK, ModelKind.ENCODER),
        stack: (Layout.STOCK, ModelKind.ENCODER),
        STORED / "encoder-export": (Layout.EXPORT, ModelKind.ENCODER),
        STORED / "encoder-checkpoint": (Layout.CHECKPOINT, ModelKind.ENCODER),
        STORED / "classifier-export": (Layout.EXPORT, ModelKind.CLASSIFIER),
        STORED / "classifier-checkpoint": (Layout.CHECKPOINT, ModelKind.CLASSIFIER),
    }
    for name, layout_and_kind in expected.items():
        saved = SavedModel.read(name)
        assert (saved.layout, saved.kind) == layout_and_kind


@pytest.mark.parametrize(
    ("file", "settings", "backend"),
    [
        (TRANSFORMER, {}, PackedEncoder),
        (TRANSFORMER, {"max_seq_length": 5, "model_args": {}}, PackedEncoder),
        ("config_sentence_transformers.json", {"truncate_dim": 8}, PackedEncoder),
        (TRANSFORMER, {"config_args": {"num_hidden_layers": 1}}, LibraryEncoder),
        (TRANSFORMER, {"model_args": {"add_pooling_layer": False}}, LibraryEncoder),
        (TRANSFORMER, {"tokenizer_args": {"model_max_length": 5}}, LibraryEncoder),
        ("2_Dense/config.json", {"module_output_name": "elsewhere"}, LibraryEncoder),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, LibraryEncoder),
        ("2_Dense/config.json", {"use_residual": True}, LibraryEncoder),
        ("3_Normalize/config.json", {"module_input_name": "token_embeddings"}, LibraryEncoder),
        ("config_sentence_transformers.json", {"from_a_later_release": 1}, LibraryEncoder),
    ],
)
def test_a_setting_is_implemented_or_left_to_sentence_transformers(model, file, settings, backend):
    update(model / file, settings)
    if "module_input_name" in settings:
        update(model / file, {"module_output_name": settings["module_input_name"]})
    encoder = Encoder(model)
    assert type(encoder.backend) is backend
    assert_same(encoder.encode(SOME), SentenceTransformer(str(model)).encode(SOME))


def test_training_refuses_a_setting_that_it_would_drop(model):
    update(model / "2_Dense/config.json", {"module_output_name": "elsewhere"})
    with pytest.raises(InputError, match="module_output_name"):
        TsdaeModel.from_encoder(model)


def test_an_old_name_of_the_transformers_settings_is_read(model):
    (model / TRANSFORMER).unlink()
    update(model / "sentence_roberta_config.json", {"max_seq_length": 5})
    assert Encoder(model).max_seq_length == 5
    assert_same(Encoder(model).encode(SOME), SentenceTransformer(str(model)).encode(SOME))


@pytest.mark.parametrize(
    ("settings", "backend"),
    [({"max_seq_length": 60}, PackedClassifier), ({"config_args": {"num_hidden_layers": 1}}, LibraryClassifier)],
)
def test_so_is_a_cross_encoders_setting(tiny, settings, backend):
    CrossEncoder(tiny()).save("cross")
    update(Path("cross", TRANSFORMER), settings)
    classifier, stock, pairs = Classifier("cross"), CrossEncoder("cross"), [(text, "my order") for text in SOME]
    assert type(classifier.backend) is backend and classifier.backend.max_seq_length == stock.max_seq_length
    assert_same(classifier.scores(pairs), stock.predict(pairs).astype(float))


@pytest.mark.parametrize(
    "file", ["modules.json", "1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
)
@pytest.mark.parametrize("load", [Encoder, TsdaeModel.from_encoder])
def test_a_missing_module_file_is_named(model, file, load):
    (model / file).unlink()
    with pytest.raises(InputError, match=f"lacks {file}"):
        load(model)


@pytest.mark.parametrize(
    ("kind", "file", "load"),
    [
        ("encoder", "modules.json", Encoder),
        ("encoder", "hf_pairs.safetensors", TsdaeModel.from_pretrained),
        ("classifier", "hf_pairs.safetensors", PairClassifier.from_pretrained),
    ],
)
def test_a_missing_file_of_an_export_is_named(kind, file, load):
    shutil.copytree(STORED / f"{kind}-export", "export", ignore=shutil.ignore_patterns(file))
    with pytest.raises(InputError, match=f"lacks {file}"):
        load("export")


@pytest.mark.parametrize("text", ["{", "[1]", '[{"path": ""}]'])
def test_a_damaged_list_of_modules_is_named(model, text):
    (model / "modules.json").write_text(text)
    with pytest.raises(InputError, match=r"modules\.json"):
        Encoder(model)


def test_offline_a_list_of_modules_that_is_not_cached_is_not_taken_for_none(model, tiny):
    expected = Encoder(model).encode(SOME)
    assert_same(Encoder(cached(model, "someone/complete"), cache_dir="cache").encode(SOME), expected)
    (model / "modules.json").unlink()
    with pytest.raises(InputError, match="out of reach"):
        Encoder(cached(model, "someone/partial"), cache_dir="cache")
    assert Encoder(cached(model, "someone/bare", ["modules.json"]), cache_dir="cache").dim == 32
    pretrained = TsdaeModel.from_encoder(cached(tiny(), "someone/pretrained"), cache_dir="cache")
    assert pretrained.config.base_model == "someone/pretrained"


def test_offline_other_settings_that_are_not_cached_are_not_taken_for_none(model, classifier_folder):
    (model / TRANSFORMER).unlink()
    with pytest.raises(InputError, match=f"whether someone/encoder has a {TRANSFORMER}"):
        Encoder(cached(model, "someone/encoder"), cache_dir="cache")
    shutil.copytree(
        classifier_folder, "cross", ignore=shutil.ignore_patterns("hf_pairs.*")
    )  # as CrossEncoder caches it
    with pytest.raises(InputError, match=r"whether someone/classifier has a hf_pairs\.json"):
        Classifier(cached("cross", "someone/classifier"), cache_dir="cache")
    assert Classifier(cached("cross", "someone/tuned", ["hf_pairs.json"]), cache_dir="cache").classes == [0, 1]
