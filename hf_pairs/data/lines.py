"""Bytes to lines of text, from a file that may be gzipped."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

from hf_pairs.data.limits import MAX_LINE, check_unpacked, unpacked_limit
from hf_pairs.data.table import Notes
from hf_pairs.errors import InputError, setting

_BLOCK_BYTES = 100_000
_HEAD_LINES = 200
_HEAD_CHARACTERS = 3_000_000
_BYTE_ORDER_MARK = "\ufeff"
# Stands for bytes that the encoding lacks, so that an error can name their line. No valid text has half an emoji.
_UNDECODED = "\udfff"
_MARK_UNDECODED = "hf_pairs.mark"


def _mark_undecoded(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return _UNDECODED, error.end


codecs.register_error(_MARK_UNDECODED, _mark_undecoded)


@dataclass(frozen=True)
class TextFile:
    """A text file whose encoding is settled.

    Attributes:
        path: Where it is.
        encoding: Python's name for its encoding.
        may_be_ours: Whether it starts as our CSV files do, with UTF-8's byte order mark and a line that ends in CRLF.
            Such a file is read exactly. In any other, each line break becomes `\\n`.
    """

    path: Path
    encoding: str
    may_be_ours: bool

    @classmethod
    def open(cls, path: Path, encoding: str | None, notes: Notes) -> Self:
        """Settle the `encoding` of the file at `path`, if the user has not, and add a guess to the `notes`."""
        if _is_gzipped(path):
            _check_size(path)
        if encoding:
            _check_encoding(encoding)
            notes.add(f"read as {encoding}")
        elif encoding := _guess_other_encoding(path):
            notes.add(f"the encoding was guessed to be {encoding} ({setting('encoding')} sets it)", warn=True)
        with _open_bytes(path) as file:
            first = file.readline(MAX_LINE)
        may_be_ours = first.startswith(codecs.BOM_UTF8) and first.endswith(b"\r\n")
        return cls(path, encoding or "utf-8", may_be_ours)

    def lines(self, limit: int = MAX_LINE) -> Iterator[str]:
        """Each line with its line break. One of over `limit` characters is an error."""
        newline = "" if self.may_be_ours else None
        with _open_bytes(self.path) as raw, io.TextIOWrapper(raw, self.encoding, _MARK_UNDECODED, newline) as file:
            for number, line in enumerate(iter(partial(file.readline, limit + 1), ""), 1):
                if len(line) > limit:
                    raise InputError(f"{self.path}, line {number}: over the limit of {limit:,} characters. Split it.")
                if _UNDECODED in line or ("\0" in line and self._is_binary(line)):
                    raise self._not_text(line, number)
                yield line.removeprefix(_BYTE_ORDER_MARK)  # files that were joined have one each

    def head(self) -> list[str]:
        """The first lines, which show the file's format. They are fewer if they are very long."""
        head = []
        characters = 0
        for line in islice(self.lines(), _HEAD_LINES):
            head.append(line)
            characters += len(line)
            if characters > _HEAD_CHARACTERS:
                break
        return head

    def _is_binary(self, line: str) -> bool:
        """A pasted log may have a stray NUL, and so may a text that we wrote. Binary data and UTF-16 have many."""
        return not self.may_be_ours and 4 * line.count("\0") > len(line)

    def _not_text(self, line: str, number: int) -> InputError:
        found = f"bytes that are not {self.encoding} text" if _UNDECODED in line else "NUL bytes, as binary data does"
        fix = f"Mend the line, or name the file's encoding with {setting('encoding')}."
        return InputError(f"{self.path}, line {number}: holds {found}. {fix}")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _open_bytes(path: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    try:
        with gzip.GzipFile(path) if _is_gzipped(path) else path.open("rb") as file:
            yield file
    except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or is not text ({error}). Save it again as UTF-8.") from error


def _check_size(path: Path) -> None:
    limit = unpacked_limit(path)
    with _open_bytes(path) as file:
        while file.read(_BLOCK_BYTES):
            check_unpacked(path, file.tell(), limit)


def _check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError) as error:
        raise InputError(f"{setting('encoding', encoding)} is not an encoding. Try utf-8 or cp1252.") from error


def _guess_other_encoding(path: Path) -> str | None:
    """None for UTF-8, or else chardet's guess. ASCII says nothing, so the first block that is more decides."""
    with _open_bytes(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            if not block.isascii() or b"\0" in block:
                break
    is_utf8 = _is_utf8(block)
    if is_utf8 and b"\0" not in block:
        return None
    import chardet

    guess = chardet.detect(block, prefer_superset=True)["encoding"]
    is_wide = str(guess).lower().startswith(("utf-16", "utf-32"))  # English in these is valid UTF-8 too
    return guess if is_wide or not is_utf8 else None


def _is_utf8(block: bytes) -> bool:
    try:
        codecs.utf_8_decode(block, "strict", len(block) < 2 * _BLOCK_BYTES)  # a full block may end inside a character
    except UnicodeDecodeError:
        return False
    return True
