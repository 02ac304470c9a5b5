"""An overwrite touches only our own files, and leaves a complete model at every instant."""

import errno
import os
import shutil
import stat
from itertools import count
from pathlib import Path

import pytest
from tiny import TEXTS, assert_same

from hf_pairs import Encoder, InputError
from hf_pairs.publishing.staging import MANIFEST, check_replaceable, holds_our_model, staging
from hf_pairs.publishing.swapping import Swap

OUT = Path("out")
OLD = {"config.json": "old", "model.safetensors": "old", "hf_pairs.json": "old", "README.md": "old"}
OLD |= {"modules.json": "old", "1_Pooling/config.json": "old", "2_Dense/model.safetensors": "old"}
NEW = {"config.json": "new", "model.safetensors": "new", "hf_pairs.json": "new", "README.md": "new"}
NEW |= {"report.html": "new", "1_Pooling/config.json": "new", "2_LayerNorm/config.json": "new"}
CHANGES = ("replace", "unlink", "symlink", "link", "rmdir", "mkdir")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def save(files):
    with staging(OUT, ["report.html"]) as stage:
        write(stage, files)


def visible(folder=OUT):
    """What a loader finds."""
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return {name: (folder / name).read_text() for name in names if not name.startswith(".")}


def after_each_change(patch, action):
    """Call `action` after each change to the file system."""

    def watched(function):
        def call(*args, **options):
            function(*args, **options)
            action()

        return call

    for name in CHANGES:
        patch.setattr(os, name, watched(getattr(os, name)))


def without_links(*_, **__):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("before", [{}, OLD])
def test_every_instant_has_the_old_model_or_the_new(monkeypatch, before):
    save(before)
    inode, seen = OUT.stat().st_ino, []
    with monkeypatch.context() as patch:
        after_each_change(patch, lambda: seen.append(visible()))
        save(NEW)
    switch = seen.index(NEW)
    assert switch > 5 and seen == [before] * switch + [NEW] * (len(seen) - switch)
    assert {path.name for path in OUT.iterdir()} == {MANIFEST, *(name.partition("/")[0] for name in NEW)}
    assert not any(path.is_symlink() for path in OUT.rglob("*")) and OUT.stat().st_ino == inode


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_that_stops_anywhere_leaves_a_model_that_the_next_replaces(monkeypatch, killed):
    for last in count(step=1 if killed else 3):
        shutil.rmtree(OUT, ignore_errors=True)
        save(OLD)
        changes = count()

        def stop(last=last, changes=changes):
            if next(changes) == last:
                if killed:  # nothing gets to tidy up
                    patch.setattr(Swap, "end", lambda _: None)
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            after_each_change(patch, stop)
            try:
                save(NEW)
                break
            except KeyboardInterrupt:
                pass
        assert visible() in (OLD, NEW)
        check_replaceable(OUT, ["report.html"])
        save(NEW)
        assert visible() == NEW and not any(path.is_symlink() for path in OUT.rglob("*"))
    assert last > 20


def test_without_links_no_mixture_loads_and_one_model_is_always_complete(monkeypatch):
    save(OLD)
    monkeypatch.setattr(os, "symlink", without_links)

    def check():
        found = visible()
        assert found in (OLD, NEW) or ("config.json" not in found and visible(Swap(OUT).new) == NEW)

    with monkeypatch.context() as patch:
        after_each_change(patch, check)
        save(NEW)
    assert visible() == NEW and not Swap(OUT).work.exists()


def test_the_users_other_files_stay():
    theirs = {"vocab.txt": "mine", "notes.md": "mine", "2_Dense/notes.txt": "mine", "checkpoint-1/config.json": "mine"}
    save(OLD)
    write(OUT, theirs)
    (OUT / "3_Normalize").mkdir()
    check_replaceable(OUT)
    save(NEW)
    assert visible() == NEW | theirs and not (OUT / "3_Normalize").exists()


@pytest.mark.parametrize("before", [{}, OLD])
@pytest.mark.parametrize("name", ["README.md", "report.html", "model.safetensors", "added_tokens.json"])
def test_a_file_that_the_user_wrote_or_edited_is_never_lost(before, name, caplog):
    save(before)
    write(OUT, {name: "mine"})
    with pytest.raises(InputError, match=name):
        check_replaceable(OUT, ["report.html"])
    save(NEW)  # as if it had appeared during training
    kept = name.replace(".", ".kept-1.")
    assert visible() == NEW | {kept: "mine"} and kept in caplog.text


def test_a_model_without_a_manifest_is_known_by_its_own_config():
    write(OUT, OLD | {"README.md": "Trained with hf_pairs", "report.html": "old"})
    assert holds_our_model(OUT)
    check_replaceable(OUT, ["report.html"])
    (OUT / "hf_pairs.json").rename("moved")
    assert not holds_our_model(OUT)
    with pytest.raises(InputError, match=r"config\.json"):
        check_replaceable(OUT)
    Path("moved").rename(OUT / "hf_pairs.json")
    save(NEW)
    assert visible() == NEW


def test_a_replaced_file_keeps_its_mode():
    save(OLD)
    (OUT / "model.safetensors").chmod(0o640)
    save(NEW)
    assert stat.S_IMODE((OUT / "model.safetensors").stat().st_mode) == 0o640


def test_a_users_vocabulary_beside_a_model_changes_no_vector(tiny):
    shutil.copytree(tiny(), OUT)
    config = OUT / "tokenizer_config.json"
    config.write_text(config.read_text().replace("TokenizersBackend", "BertTokenizer"))
    before = Encoder(OUT).encode(TEXTS[:5])
    write(OUT, {"vocab.txt": "my\norder\n"})
    assert_same(Encoder(OUT).encode(TEXTS[:5]), before, 0)
