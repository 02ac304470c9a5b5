"""The lines of a text file, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import chardet

from hf_pairs.errors import InputError

MAX_LINE = 10_000_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932", "cp949", "gb18030")
_SAMPLE_BYTES = 200_000


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a file as text, with `\\n` for whichever line ending it has."""
    try:
        with _open(path, "rt", encoding=_encoding(path)) as file:
            yield file
    except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or is not text ({error}). Save it again as UTF-8.") from error


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{path}, line {number}: over the limit of {MAX_LINE:,} characters. Split it.")
            if "\0" in line:
                raise InputError(f"{path}, line {number}: holds binary data. Save the file as UTF-8 text.")
            yield line


def _open(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def _encoding(path: Path) -> str:
    with _open(path, "rb") as file:
        # ASCII reads the same in UTF-8 and Windows-1252, so the first block that is more than that decides.
        blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    return chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8"
