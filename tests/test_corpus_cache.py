"""The cache of a corpus is private and bounded, and a run never depends on it."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import datasets
import pytest
from tiny import TEXTS

from hf_pairs import TsdaeArguments, TsdaeModel, TsdaeTrainer
from hf_pairs.training.tsdae import cache, corpus, sentences


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").resolve())


@pytest.fixture
def prepared(tiny):
    def columns():
        trainer = TsdaeTrainer(TsdaeModel.from_encoder(tiny()), TsdaeArguments(output_dir="out", anchor=1), TEXTS)
        return trainer.training_examples().dataset.to_dict()

    return columns


def blocks():
    return sorted(cache.cache_folder().iterdir())


def test_only_the_user_can_read_it(prepared):
    cache.cache_folder().mkdir(0o755, parents=True)
    prepared()
    assert cache.cache_folder().stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in blocks()} == {0o600}


def flip_a_bit(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda contents: contents[:-100], flip_a_bit])
def test_a_damaged_block_is_rebuilt(prepared, damage):
    expected = prepared()
    sound = {path: path.read_bytes() for path in blocks()}
    for path, contents in sound.items():
        path.unlink()
        path.write_bytes(damage(contents))
    assert prepared() == expected and {path: path.read_bytes() for path in blocks()} == sound


def test_a_cache_that_cant_be_written_is_done_without(prepared, monkeypatch):
    Path("cache").write_text("a file, where the folder should be")
    without = prepared()
    Path("cache").unlink()

    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(cache, "atomic_write", full_disk)
        assert prepared() == without and not blocks()
    assert prepared() == without and blocks()


def test_it_is_bounded_even_within_a_run(prepared, monkeypatch):
    expected = prepared()
    stale = cache.cache_folder() / "stale.arrow"
    stale.write_bytes(bytes(1000))
    os.utime(stale, (0, 0))
    monkeypatch.setattr(cache, "MOST_BYTES", sum(path.stat().st_size for path in blocks()) - 1)
    before = blocks()
    cache.trim_cache()
    assert set(before) - set(blocks()) == {stale}
    monkeypatch.setattr(cache, "MOST_BYTES", 0)
    assert prepared() == expected and not blocks()


def test_other_processes_wait_for_one_block_at_a_time(prepared, monkeypatch):
    written = []

    @contextmanager
    def barrier(_):
        before = len(blocks())
        yield
        written.append(len(blocks()) - before)

    for module in (corpus, sentences):
        monkeypatch.setattr(module, "BLOCK", 50)
    monkeypatch.setattr(TsdaeArguments, "main_process_first", barrier)
    assert len(prepared()["bag_ids"]) == 228
    assert written == [1] * 11  # five blocks of tokens, five of targets, and the validation texts
