import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, assert_same

from hf_pairs import DataCollatorForDenoising, Encoder, TsdaeArguments, TsdaeModel, TsdaeTrainer
from hf_pairs.training.tsdae import corpus, sentences, setup, targets
from hf_pairs.training.tsdae.recipes import epochs_for


def trainer_for(folder, texts=TEXTS, similarity=None, **flags):
    args = TsdaeArguments(**{"output_dir": "out", "overwrite_output_dir": True, "max_steps": 4} | flags)
    torch.manual_seed(0)
    return TsdaeTrainer(TsdaeModel.from_encoder(folder), args, texts, similarity_dataset=similarity)


def trained(folder, **flags):
    trainer = trainer_for(folder, **flags)
    trainer.train()
    return trainer


@pytest.fixture
def embedder(tiny):
    """A sentence-transformers model with everything that must be kept."""
    torch.manual_seed(0)
    parts = [modules.Transformer(tiny(), max_seq_length=20), modules.Pooling(32, "max"), modules.Dense(32, 12)]
    prompts = {"prompts": {"query": "my order: "}, "default_prompt_name": "query"}
    SentenceTransformer(modules=[*parts, modules.Normalize()], **prompts).save("embedder")
    return "embedder"


def test_every_objective_trains_on_every_type(each_type):
    results = trained(each_type, anchor=1, learning_rate=3e-3, max_steps=8, per_device_train_batch_size=16).results
    assert results["eval_loss"] < results["before_loss"] - 0.2


def test_the_papers_recipe_is_exact_and_flags_win(tiny):
    settings = trainer_for(tiny(), recipe="paper").settings()
    expected = {"decoder": 1, "pooling": "cls", "tie_decoder": True, "noise": "delete", "noise_ratio": 0.6}
    expected |= {"batch_size": 8, "learning_rate": 3e-5, "lr_scheduler_type": "constant", "warmup_steps": 0}
    assert settings.items() >= (expected | {"weight_decay": 0, "word_boundaries": "treebank"}).items()
    assert not {"bag", "anchor", "dropout", "freeze_layers"} & settings.keys()
    flags = {"pooling": "max", "learning_rate": 5e-5, "num_train_epochs": 3, "noise_ratio": 0.1, "freeze_layers": 0}
    assert trainer_for(tiny(), recipe="fast", max_steps=-1, **flags).settings().items() >= flags.items()


def test_the_fast_recipe_has_no_decoder(tiny):
    trainer = trained(tiny(), recipe="fast")
    assert list(trainer.model.objectives) == ["bag"]
    bias, tokenizer = trainer.model.heads[0].bias, trainer.processing_class
    count = sum(ids.count(tokenizer.vocab["my"]) for ids in trainer.train_dataset["input_ids"])
    assert bias[tokenizer.vocab["my"]].exp().item() == pytest.approx(count, abs=0.1)


def test_training_length_follows_the_corpus():
    assert epochs_for(100) == 10 and epochs_for(3000) > 3 and epochs_for(3_000_000) < 1
    seen = [size * epochs_for(size) for size in 10 ** np.arange(2, 9)]
    assert seen == sorted(seen)


@pytest.mark.parametrize("recipe", ["default", "fast"])
def test_accumulation_equals_one_large_batch(tiny, recipe):
    flags = {"recipe": recipe, "anchor": 1, "dropout": 0, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
    small = trained(tiny(), per_device_train_batch_size=4, gradient_accumulation_steps=4, **flags)
    large = trained(tiny(), per_device_train_batch_size=16, **flags)
    assert_same(small.model.state_dict(), large.model.state_dict())
    assert small.results["train_loss"] == pytest.approx(large.results["train_loss"])


def test_a_batch_that_is_too_large_for_a_laptop_is_taken_in_parts(tiny, monkeypatch):
    flags = {"dropout": 0, "optim": "sgd", "learning_rate": 0.1, "save_steps": 3}
    whole = trained(tiny(), **flags)
    monkeypatch.setattr(setup, "_MOST_STATE_BYTES", 100_000)
    parts = trained(tiny(), output_dir="parts", **flags)
    assert parts.args.gradient_accumulation_steps == 4 and parts.settings() == whole.settings()
    assert_same(parts.model.state_dict(), whole.model.state_dict())
    resumed = trainer_for(tiny(), output_dir="resumed", **flags)
    resumed.train("out/checkpoint-3")
    assert_same(resumed.model.state_dict(), whole.model.state_dict())
    assert trainer_for(tiny(), per_device_train_batch_size=64).args.gradient_accumulation_steps == 1


def test_noise_is_new_each_epoch_whatever_the_workers(tiny):
    def epochs(**flags):
        trainer = trainer_for(tiny(), train_sampling_strategy="sequential", **flags)
        loader, found = trainer.get_train_dataloader(), []
        for trainer.state.epoch in (0, 1):
            found.append([batch["input_ids"].tolist() for batch in loader])
        return found

    first, second = epochs()
    assert first != second
    assert epochs(dataloader_num_workers=2, dataloader_persistent_workers=True) == [first, second]


def test_the_validation_loss_repeats_at_any_batch_size(tiny):
    losses = [trainer_for(tiny(), per_device_eval_batch_size=size).evaluate()["eval_loss"] for size in (64, 64, 5)]
    assert losses[0] == losses[1] == pytest.approx(losses[2])


def test_duplicates_truncation_and_unknown_tokens_are_counted(tiny, caplog):
    texts = [*TEXTS, *TEXTS[:7], "", *(f"{'ж ' * 90}{n}" for n in range(60))]
    trainer = trainer_for(tiny(), texts, max_seq_length=60)
    held = trainer.splits.validation.as_list()
    assert not set(held) & set(trainer.splits.train.as_list()) and len(held) + trainer.results["train_samples"] == 300
    assert (trainer.results["duplicate_texts"], trainer.results["empty_texts"]) == (7, 1)
    assert trainer.results["truncated_texts"] == 60 - sum("ж" in text for text in held)
    assert "tokens are unknown" in caplog.text


def test_tokens_are_cached(tiny, monkeypatch):
    trainer_for(tiny(), TEXTS[:50])
    monkeypatch.setattr(DataCollatorForDenoising, "tokenize", None)
    assert len(trainer_for(tiny(), TEXTS[:50]).train_dataset) == 48


def test_neighbours_are_found_in_bounded_blocks(tiny, monkeypatch):
    sizes, find = [], targets.bag_targets
    monkeypatch.setattr(sentences, "BLOCK", 100)
    monkeypatch.setattr(targets, "bag_targets", lambda ids, *rest: sizes.append(len(ids)) or find(ids, *rest))
    trainer_for(tiny(), neighbours=0.123).get_train_dataloader()
    assert sizes == [76, 76, 76]


def test_bf16_stays_near_fp32(tiny):
    half, full = (trained(tiny(), bf16=bf16, dropout=0) for bf16 in (True, False))
    assert 0 < abs(half.results["train_loss"] - full.results["train_loss"]) < 0.05
    assert {weight.dtype for weight in half.model.parameters()} == {torch.float32}


def test_a_tuned_embedder_is_kept_and_anchored(embedder):
    texts = [*TEXTS[:30], " ".join(TEXTS[:9])]
    start = SentenceTransformer(embedder).encode(texts)
    assert_same(Encoder(embedder).encode(texts), start)

    def drift(**flags):
        trainer = trained(embedder, learning_rate=3e-3, max_steps=20, **flags)
        trainer.save_model()
        saved = SentenceTransformer("out")
        assert [type(module).__name__ for module in saved] == ["Transformer", "Pooling", "Dense", "Normalize"]
        assert (saved.max_seq_length, saved.default_prompt_name, saved[1].pooling_mode) == (20, "query", "max")
        assert_same(Encoder(trainer.model).encode(texts), saved.encode(texts))
        return 1 - (saved.encode(texts) * start).sum(1).mean()

    assert drift() < drift(anchor=0) / 2


def test_the_papers_recipe_takes_only_a_tuned_embedders_encoder(embedder):
    trainer = trained(embedder, recipe="paper")
    trainer.save_model()
    assert list(trainer.model.objectives) == ["decoder"] and SentenceTransformer("out").encode("a").shape == (32,)


def scored_like(model):
    """Pairs whose scores are this model's own cosines, so that no other weights do as well on them."""
    vectors = Encoder(model).encode(TEXTS[:100], normalize=True)
    return [(TEXTS[i], TEXTS[i + 1], float(vectors[i] @ vectors[i + 1])) for i in range(99)]


def test_the_best_weights_are_kept(tiny):
    flags = {"learning_rate": 5e-3, "lr_scheduler_type": "constant", "recipe": "fast", "eval_steps": 2}
    halfway = trained(tiny(), max_steps=4, blend=1, **flags).model
    trainer = trained(tiny(), similarity=scored_like(halfway), max_steps=8, **flags)
    assert trainer.results["best_step"] == 4 and trainer.results["eval_spearman"] > 0.999
    assert_same(trainer.model.state_dict(), halfway.state_dict(), 0)


def test_the_starting_weights_are_kept_if_training_does_not_help(tiny, caplog):
    trainer = trained(tiny(), similarity=scored_like(tiny()), learning_rate=1e-2)
    assert trainer.results["eval_spearman"] == trainer.results["before_spearman"] and "didn't help" in caplog.text
    assert_same(Encoder(trainer.model).encode(TEXTS), Encoder(tiny()).encode(TEXTS))


def test_streaming_reads_every_block_and_stores_none(tiny, monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK", 100)
    for module in (corpus, sentences):
        monkeypatch.setattr(module, "cached_block", None)
    trainer = trained(tiny(), streaming=True, max_steps=9, anchor=1, learning_rate=3e-3)
    first_pass = [example for example, _ in zip(trainer.training_examples(), range(236), strict=False)]
    assert len({tuple(example["input_ids"]) for example in first_pass[:-1]}) == 235 and first_pass[-1]["epoch"] == 1
    assert trainer.results["eval_loss"] < trainer.results["before_loss"]


def test_the_command_reads_a_data_sets_column_and_splits_documents(tiny, cli):
    Path("snli").mkdir()
    rows = [
        {"premise": f"{a} {b}", "hypothesis": "unused", "label": 0}
        for a, b in zip(TEXTS[:40], TEXTS[40:], strict=False)
    ]
    Path("snli/train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("test.txt").write_text("\n".join(TEXTS[100:110]))
    flags = ["--dataset_name", "snli", "--text_columns", "premise", "--split_sentences", "--test_file", "test.txt"]
    results = cli("tsdae", "--model_name_or_path", tiny(), "--max_steps", 1, *flags).json
    assert results["read_texts"] == 80 and results["test_loss"] > 0
