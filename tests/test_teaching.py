"""Training on what `duplicates` finds: the lessons, the objective, the focus and the blend."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sloppy import write_csv
from tiny import LISTINGS, TEXTS, assert_same, gradients
from torch.nn import functional

from hf_pairs import Encoder, InputError, TsdaeArguments, TsdaeModel, TsdaeTrainer
from hf_pairs.inference.cache import VECTORS
from hf_pairs.metrics.retrieval import same_label_map
from hf_pairs.training.tsdae import teacher
from hf_pairs.training.tsdae.corpus import Corpus, text_keys
from hf_pairs.training.tsdae.lessons import Lesson, for_training
from hf_pairs.training.tsdae.outcome import Effect, Outcome, safest_outcome

PRODUCT_OF = {key: place // 2 for place, key in enumerate(text_keys(LISTINGS).tolist())}


@pytest.fixture(scope="module")
def embedder(tiny, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("embedder"))
    SentenceTransformer(modules=[modules.Transformer(tiny()), modules.Pooling(32, "mean")]).save(folder)
    return folder


def trainer_for(folder, texts=LISTINGS, validation=None, **flags):
    args = TsdaeArguments(**{"output_dir": "out", "max_steps": 4} | flags)
    torch.manual_seed(0)
    return TsdaeTrainer(TsdaeModel.from_encoder(folder), args, texts, validation)


def trained(folder, *data, **flags):
    trainer = trainer_for(folder, *data, overwrite_output_dir=True, **flags)
    trainer.train()
    return trainer


def test_partners_are_duplicates_and_rivals_are_not(embedder):
    lessons = trainer_for(embedder).lessons
    assert len(lessons) > len(LISTINGS) / 2
    for lesson in lessons:
        assert {PRODUCT_OF[key] for key in lesson.partners} == {PRODUCT_OF[lesson.key]}
        assert lesson.rivals and PRODUCT_OF[lesson.key] not in {PRODUCT_OF[key] for key in lesson.rivals}
    assert not VECTORS.latest_first("*")


def test_training_helps_on_products_that_it_never_saw(embedder, caplog):
    caplog.set_level("INFO")

    def unseen_map(model):
        return same_label_map(Encoder(model).encode(LISTINGS[240:], normalize=True), np.arange(60) // 2).mean()

    trainer = trained(embedder, LISTINGS[40:240], LISTINGS[:40], max_steps=120, learning_rate=3e-3)
    assert trainer.args.focus == "duplicates" and list(trainer.model.objectives) == ["pairs"]
    assert unseen_map(embedder) < 0.98 and unseen_map(trainer.model) > 0.995
    assert trainer.results["eval_agreement"] > trainer.results["before_agreement"]
    trainer.save_model()
    assert_same(SentenceTransformer("out").encode(TEXTS[:3]), Encoder(trainer.model).encode(TEXTS[:3]))
    for told in (caplog.text, Path("out/report.html").read_text()):
        assert "Training made the encoder better at finding duplicates" in told
    assert "Focusing on duplicates" in caplog.text
    with pytest.raises(InputError, match="no decoder"):
        trainer.model.reconstruct(["a text"], trainer.processing_class)


def test_the_loss_and_its_gradients_are_those_of_a_plain_loop(embedder):
    trainer = trainer_for(embedder, per_device_train_batch_size=5)
    model, batch = trainer.model, next(iter(trainer.get_train_dataloader()))

    def alone(rows):
        sentences = [rows["input_ids"][rows["sentence_ids"] == place] for place in range(len(rows["starts"]))]
        return torch.cat([model.encoder(ids[None]).last_hidden_state.mean(1) for ids in sentences])

    terms = []
    for own, (partner, *rivals) in zip(alone(batch), alone(batch["pairs"]["rows"]).chunk(5), strict=True):
        for query, wanted in ((own, partner), (partner, own)):
            logits = 20 * functional.cosine_similarity(query[None], torch.stack([wanted, *rivals]))
            terms.append(functional.cross_entropy(logits, torch.tensor(0)))
    output = model(**batch)
    expected = 10 * sum(terms) / output.token_counts.sum()
    assert_same(output.loss, expected)
    assert_same(gradients(model, output.loss), gradients(model, expected))


@pytest.mark.parametrize("flags", [{}, {"bag": 1, "pairs": 1}, {"bag": 1, "pairs": 1, "streaming": True}])
def test_accumulation_equals_one_large_batch(embedder, flags):
    flags = flags | {"optim": "sgd", "learning_rate": 0.02, "max_grad_norm": 0, "blend": 1}
    texts = LISTINGS + TEXTS[:60]
    small = trained(embedder, texts, per_device_train_batch_size=4, gradient_accumulation_steps=4, **flags)
    large = trained(embedder, texts, per_device_train_batch_size=16, **flags)
    assert "pairs" in large.model.objectives
    assert_same(small.model.state_dict(), large.model.state_dict())


def test_replayed_steps_equal_eager_ones(embedder):
    flags = {"max_steps": 12, "optim": "sgd", "learning_rate": 0.02}
    replayed = trained(embedder, fast_gpu=True, **flags)
    assert replayed.replayed_step.graphs
    assert_same(replayed.model.state_dict(), trained(embedder, **flags).model.state_dict())


def test_a_resumed_run_is_exact_and_needs_no_teacher(embedder, cli, monkeypatch):
    Path("listings.txt").write_text("\n".join(LISTINGS))
    flags = ["tsdae", "--model_name_or_path", embedder, "--train_file", "listings.txt", "--learning_rate", 3e-3]
    flags += ["--max_steps", 24, "--save_steps", 18]
    whole = cli(*flags, "--output_dir", "whole").json
    shutil.copytree("whole/checkpoint-18", "resumed/checkpoint-18")
    monkeypatch.setattr(teacher, "find_duplicates", None)
    resumed = cli(*flags, "--output_dir", "resumed", "--resume_from_checkpoint", "last").json
    assert Path("resumed/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert resumed["blend"] == whole["blend"] > 0


def test_a_run_from_before_there_was_a_focus_resumes_on_topics(embedder):
    trained(embedder, focus="topics", save_steps=2)
    shutil.rmtree("out/checkpoint-4")
    file = Path("out/checkpoint-2/run.json")
    saved = json.loads(file.read_text())
    del saved["identity"]["focus"], saved["identity"]["blend"]
    del saved["notes"]["lessons"], saved["notes"]["precisions_before"]
    file.write_text(json.dumps(saved))
    trainer = trainer_for(embedder, save_steps=2)
    assert trainer.train(resume_from_checkpoint=True).global_step == 4
    assert list(trainer.model.objectives) == ["bag", "anchor"]


def test_the_focus_follows_the_corpus_unless_a_flag_settles_it(embedder, tiny):
    def recipe(*data, **flags):
        settings = trainer_for(*data, **flags).settings()
        return settings["focus"], settings["neighbours"], "pairs" in settings

    assert recipe(embedder) == recipe(embedder, recipe="fast") == ("duplicates", 0, True)
    topics = ("topics", 0.8, False)
    assert recipe(embedder, TEXTS) == recipe(embedder, focus="topics") == recipe(embedder, anchor=2) == topics
    assert recipe(embedder, pairs=0) == recipe(embedder, streaming=True) == recipe(embedder, noise="swap") == topics
    assert recipe(tiny()) == ("duplicates", 0, False)
    assert recipe(tiny(), TEXTS) == ("topics", 0.6, False)
    with pytest.raises(InputError, match="no duplicates to learn from"):
        trainer_for(embedder, TEXTS[::40], focus="duplicates")


def test_duplicates_that_shade_into_other_texts_mean_topics():
    def focus(clear, texts):
        return teacher.choose_focus([Lesson(key, key, [0], [0], key < clear) for key in range(100)], texts)[0]

    assert (focus(80, 200), focus(30, 200), focus(80, 2000)) == ("duplicates", "topics", "topics")


def test_the_papers_recipe_has_no_teacher(tiny, monkeypatch):
    monkeypatch.setattr(teacher, "find_duplicates", None)
    assert trained(tiny(), recipe="paper").results["blend"] == 1


def test_answers_about_rows_reach_the_lessons(embedder):
    texts = [*LISTINGS, TEXTS[0], TEXTS[100]]
    parts = [text.partition(" ") for text in texts]
    write_csv("rows.csv", [{"sku": f"s{n}", "a": first, "b": rest} for n, (first, _, rest) in enumerate(parts)])
    write_csv(
        "answers.csv", [{"id1": "s300", "id2": "s301", "label": "yes"}, {"id1": "s0", "id2": "s1", "label": "no"}]
    )
    flags = {"text_columns": ["a", "b"], "id_column": "sku"}
    trainer = trainer_for(embedder, "rows.csv", labels="answers.csv", **flags)
    partners = {lesson.key: lesson.partners for lesson in trainer.lessons}
    keys = text_keys(texts).tolist()
    assert partners[keys[300]] == [keys[301]] and keys[1] not in partners.get(keys[0], [])
    assert trainer.data_identity() != trainer_for(embedder, "rows.csv", join_columns=True, **flags).data_identity()
    with pytest.raises(InputError, match="every row whole"):
        TsdaeArguments(labels="answers.csv", split_sentences=True)


def test_a_title_and_its_body_are_one_text_and_other_cells_are_each_their_own():
    rows = [{"title": "Late parcel", "description": "It never came."}, {"title": "Refund", "description": ""}]
    assert set(Corpus.read(rows).as_list()) == {"Late parcel It never came.", "Refund"}
    assert len(Corpus.read(rows, ["title", "description"])) == 3
    assert len(Corpus.read(rows, ["title", "description"], join=True)) == 2
    assert len(Corpus.read([{"sentence1": "One thing.", "sentence2": "Another."}])) == 2


keys = st.integers(0, 12)
some_keys = st.lists(keys, max_size=4)


@given(st.lists(st.builds(Lesson, keys, keys, some_keys, some_keys, st.booleans())), some_keys)
def test_no_held_out_text_is_trained_on(lessons, held_out):
    for lesson in for_training(lessons, np.array(held_out)):
        assert lesson.partners and lesson.rivals and lesson.is_clear
        assert not {lesson.key, *lesson.others} & set(held_out)


@pytest.mark.parametrize(
    ("most", "gains", "kept"),
    [
        (1, {1: 0.1}, 1),
        (1, {1: 0.001, 0.5: 0}, 0.5),
        (1, {1: -0.1, 0.5: -0.05, 0.25: 0}, 0.25),
        (0.5, {0.5: 0.1}, 0.5),
        (0.5, {0.5: -0.1, 0.25: -0.1, 0: 0}, 0),
    ],
)
def test_only_a_clear_gain_keeps_all_and_no_clear_loss_is_kept(most, gains, kept):
    assert safest_outcome(most, lambda blend: Outcome(blend, [0.5] * 9, [0.5 + gains[blend]] * 9)).blend == kept


@pytest.mark.parametrize(("loss", "kept"), [(0.001, 1), (0.05, 0)])
def test_a_large_check_that_shows_no_loss_keeps_all(loss, kept):
    assert safest_outcome(1, lambda blend: Outcome(blend, [0.9] * 200, [0.9 - loss] * 200)).blend == kept


def test_a_change_within_the_noise_is_no_change():
    assert Outcome(1, [0.5] * 4, [0.1, 1, 0.1, 1]).effect is Effect.LEVEL
    assert safest_outcome(1, lambda blend: Outcome(blend, [], [])).verdict.startswith("Too few")


def test_training_that_harms_is_dropped(embedder, caplog):
    trained(embedder, max_steps=120, learning_rate=3e-3, blend=1).save_model("good")
    ruinous = {"focus": "topics", "anchor": 0, "learning_rate": 1.0, "head_lr_scale": 0, "max_steps": 10}
    trainer = trained("good", **ruinous)
    assert trainer.results["blend"] == 0 and "the starting weights are kept" in caplog.text
    assert_same(Encoder(trainer.model).encode(LISTINGS), Encoder("good").encode(LISTINGS))
    forced = trained("good", blend=1, **ruinous)
    assert forced.results["eval_agreement"] < forced.results["before_agreement"] and "worse" in forced.evidence.verdict


def test_similarity_data_can_choose_the_blend(embedder):
    flags = {"max_steps": 8, "learning_rate": 3e-3, "output_dir": "out", "overwrite_output_dir": True}
    blend = trained(embedder, max_steps=8, learning_rate=3e-3, blend=0.5).model
    vectors = Encoder(blend).encode(TEXTS[:50], normalize=True)
    scored = [(TEXTS[n], TEXTS[n + 1], float(vectors[n] @ vectors[n + 1])) for n in range(49)]
    trainer = TsdaeTrainer(TsdaeModel.from_encoder(embedder), TsdaeArguments(**flags), LISTINGS, None, scored)
    trainer.train()
    assert trainer.results["blend"] == 0.5 and trainer.results["eval_spearman"] > 0.999
    assert_same(trainer.model.state_dict(), blend.state_dict())


def test_a_blend_lies_between_the_start_and_the_end(embedder):
    start = TsdaeModel.from_encoder(embedder).encoder.state_dict()
    end, quarter = (trained(embedder, learning_rate=3e-3, blend=blend).model.encoder for blend in (1, 0.25))
    expected = {name: 0.75 * start[name] + 0.25 * weight for name, weight in end.state_dict().items()}
    assert_same(dict(quarter.state_dict()), expected)
