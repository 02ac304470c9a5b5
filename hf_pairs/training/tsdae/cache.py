"""Blocks of a corpus on disk, so that it needn't fit in memory and is tokenised only once.

The files hold the user's text, so only the user can read them. The cache is never needed: a block that is damaged is
computed again, and one that can't be written stays in memory.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import datasets
import pyarrow
import xxhash

from hf_pairs import __version__
from hf_pairs.data.writing import atomic_write
from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

MOST_BYTES = 10 * 2**30
_DIGEST_BYTES = 8


def cache_folder() -> Path:
    """Return where the blocks are kept."""
    return Path(datasets.config.HF_DATASETS_CACHE, "hf_pairs")


def cached_block(key: object, compute: Callable[[], pyarrow.Table]) -> pyarrow.Table:
    """Return a block from the cache, mapped into memory.

    Args:
        key: Its `repr` holds all that the block depends on.
        compute: Makes the block, if the cache doesn't have it.
    """
    name = xxhash.xxh3_128_hexdigest(repr((key, __version__)).encode())
    path = cache_folder() / f"{name}.arrow"
    with suppress(OSError):
        return _read(path)
    block = compute()
    try:
        _write(path, block)
        return _read(path)
    except (OSError, InputError) as error:
        logger.debug("Keeping a block of the corpus in memory: %s", error)
        return block


def trim_cache() -> None:
    """Delete the blocks that were used longest ago, down to `MOST_BYTES`. A run that has one mapped keeps it."""
    with suppress(OSError):  # another run may be trimming too
        files = [(path.stat(), path) for path in cache_folder().glob("*.arrow*")]
        files.sort(key=lambda file: file[0].st_mtime, reverse=True)
        total = 0
        for status, path in files:
            total += status.st_size
            if total > MOST_BYTES:
                path.unlink()


def _read(path: Path) -> pyarrow.Table:
    with pyarrow.memory_map(str(path)) as file:
        contents = memoryview(file.read_buffer())
    stream, digest = contents[:-_DIGEST_BYTES], contents[-_DIGEST_BYTES:]
    if xxhash.xxh3_64_digest(stream) != bytes(digest):
        raise OSError(f"{path} is damaged")
    os.utime(path)
    return pyarrow.ipc.open_stream(pyarrow.py_buffer(stream)).read_all()


def _write(path: Path, block: pyarrow.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, block.schema) as writer:
        writer.write_table(block)
    stream = sink.getvalue()
    with atomic_write(path, private=True) as partial, partial.open("wb") as file:
        file.write(stream)
        file.write(xxhash.xxh3_64_digest(memoryview(stream)))
