"""Folders of files that are kept between runs: private, bounded, and named for a checksum of their contents."""

import logging
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import xxhash
from huggingface_hub import constants

from hf_pairs.data.writing import atomic_write
from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

_OWNER_ONLY = 0o700
_BYTES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Store:
    """One folder of the cache. Nothing depends on it: a file that is damaged or can't be written is done without.

    Attributes:
        name: The folder's name, which says what it holds.
        most_files: How many files it keeps. Those that were used longest ago go first.
        most_bytes: How much they may hold together.
    """

    name: str
    most_files: int
    most_bytes: int

    @property
    def folder(self) -> Path:
        """Where the files are."""
        return Path(constants.HF_ASSETS_CACHE, "hf_pairs", self.name)

    def find(self, key: str) -> Path | None:
        """The file that `keep` wrote under this `key`, if it is still there and intact."""
        for path in self.latest_first(f"{key}-*"):
            with suppress(OSError):
                if path.name == f"{key}-{file_digest(path)}":
                    mark_used(path)
                    return path
            remove(path)
        return None

    def read(self, key: str) -> bytes | None:
        """The contents of the file that `find` gives for this `key`."""
        path = self.find(key)
        with suppress(OSError):  # just removed by another run
            return path.read_bytes() if path else None
        return None

    def keep(self, key: str, contents: bytes) -> None:
        """Store the `contents` under a `key`, if they fit."""
        if len(contents) <= self.most_bytes:
            name = f"{key}-{xxhash.xxh3_128_hexdigest(contents)}"
            with self.doing_without(), self.writing(name) as file:
                file.write(contents)

    @contextmanager
    def writing(self, name: str, superseded: Container[Path] = ()) -> Iterator[BinaryIO]:
        """Open a new file of this `name`, which takes the place of any `superseded` ones once it is complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(_OWNER_ONLY)
        path = self.folder / name
        with atomic_write(path, private=True) as partial, partial.open("wb") as file:
            yield file
        self._make_room(path, superseded)

    @contextmanager
    def doing_without(self) -> Iterator[None]:
        """While open, a failure to write becomes a warning."""
        try:
            yield
        except (OSError, InputError) as error:
            logger.warning("The %s can't be cached in %s, so the next run is slower: %s", self.name, self.folder, error)

    def latest_first(self, pattern: str) -> list[Path]:
        """The files whose names match the `pattern`, by when they were last used."""
        times = {}
        with suppress(OSError):
            for path in self.folder.glob(pattern):
                with suppress(FileNotFoundError):
                    times[path] = path.stat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)

    def _make_room(self, newest: Path, superseded: Container[Path]) -> None:
        """The bounds also take in what a killed run left half written."""
        count, size = 1, newest.stat().st_size
        for path in self.latest_first("*"):
            if path == newest:
                continue
            with suppress(FileNotFoundError):  # just removed by another run
                own_size = path.stat().st_size
                if path in superseded or count == self.most_files or size + own_size > self.most_bytes:
                    remove(path)
                else:
                    count += 1
                    size += own_size


def digest(*parts: object) -> str:
    """A hash of values that have an exact `repr`."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def file_digest(path: Path) -> str:
    """A hash of a file's contents."""
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(_BYTES_AT_ONCE):
            state.update(block)
    return state.hexdigest()


def mark_used(path: Path) -> None:
    """Put a file last in line to be removed."""
    with suppress(OSError):
        os.utime(path)


def remove(path: Path) -> None:
    """Delete a file if that is possible."""
    with suppress(OSError):
        path.unlink()
