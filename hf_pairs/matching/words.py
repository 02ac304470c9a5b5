"""Texts as words, numbers, links and codes, spelt so that what people vary doesn't count."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Self

import numpy as np
import regex

from hf_pairs.matching.arrays import Ragged


class Kind(IntEnum):
    """What a word is to a comparison."""

    CONTENT = 0
    FILLER = 1  # can come or go without changing what a text says
    NEGATION = 2
    NUMBER = 3
    LINK = 4


_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# What stands between spaces or, in a script without them, one character.
PIECE = regex.compile(rf"[^\s{_UNSPACED}]+|\S\p{{M}}*")

_LINK = r"(?:https?://|www\.)\S*[\w/=]|[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w"
_NUMBER = r"(?:(?<![\w.,-])[-.])?\d+(?:\.\d+)*"
_FACE = r"(?<!\S)[:;]-?[()]"
_SIGN = r"!=|[\p{So}\p{Sc}%<>≤≥=+]|(?<=\b\w)#(?!\w)"  # emoji, currencies, comparisons, and the end of C#
_WORD = regex.compile(rf"{_LINK}|{_NUMBER}|[\p{{L}}\p{{M}}]+|{_FACE}|{_SIGN}")
_IS_LINK = regex.compile(_LINK)
_DIGIT = re.compile(r"\d")
_PUNCTUATION = regex.compile(r"[^\p{L}\p{M}\p{N}\p{So}]+")
_LATIN_ACCENT = regex.compile(r"(?<=[a-z])\p{M}+")
_IGNORED = regex.compile(r"[\p{Cf}\ufe0f®™©]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ZERO_CENTS = re.compile(r"(?<![\d.])(\d+)\.00?(?![\d.]*\d)")
_LINK_START = re.compile(r"^(https?://)?(www\.)?")
_AUXILIARY = "do|does|did|is|are|was|were|has|have|had|could|should|would|must|need|ca|wo|ai"
_NOT = re.compile(rf"\b(?:({_AUXILIARY})n'?t|(can)not|n't)\b")
_BROKEN_NOT = re.compile(r"[nN][ '’‘ʼ`´;]{1,3}[tT](?![\w-])")  # as in `didn;t`, `didn 't` and `didn t`
_VERB_BEFORE_NOT = {"ca": "can", "wo": "will", "ai": "is"}
_SUBJECT_FORMS = {"me": "i", "him": "he", "her": "she", "them": "they"}
_CLITIC = re.compile(r"(?<=\w)'(s|m|re|ve|ll|d)\b")

_FILLERS = frozenset(
    """
    a an the this that these those my our some any it its i we there here
    am is are be been being do does did has have had would can could may might should
    and also just really very still yet already so then now of as please pls kindly hi hello hey dear thanks thank
    le la les un une des der die das ein eine el los las una il lo bitte
    的 了 吗 呢 啊 呀 吧 请
    """.split()
)
NEGATIONS = frozenset(
    """
    not no never none nothing nobody nowhere neither nor non without unable
    nicht kein keine keinen keinem keiner nie niemals ohne pas jamais aucun aucune sans nunca sin nao sem senza mai
    niet geen nooit zonder inte ikke ei degil yok tidak bukan khong не нет ни без никогда لا لم لن ليس नहीं לא δεν 안 못
    不 没 沒 无 無 未 别 非
    """.split()
)


@dataclass(frozen=True)
class Words:
    """Some texts, split into pieces, and each distinct piece into words.

    Attributes:
        cells: Each text's cells in turn, as indices into `letters`.
        pieces: Each text as indices into `letters`.
        letters: The distinct pieces, in lower case and without their punctuation.
        sequences: Each text as indices into `vocabulary`.
        vocabulary: The distinct words.
        kinds: The `Kind` of each of those.
    """

    cells: Ragged
    pieces: Ragged
    letters: list[str]
    sequences: Ragged
    vocabulary: list[str]
    kinds: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[Sequence[str]]) -> Self:
        """Split the texts that these columns make. All but the first step is done once for each distinct piece."""
        cells, piece_list = number_pieces([[_BROKEN_NOT.sub("n't", cell) for cell in column] for column in columns])
        pieces = Ragged(cells.values, cells.bounds[:: len(columns)])
        folded = list(map(_fold, piece_list))
        letters = [piece if piece.isalnum() else _PUNCTUATION.sub("", piece) for piece in folded]
        words_of_piece, vocabulary = Ragged.numbered(map(_split_words, folded))
        kinds = np.array(list(map(kind_of, vocabulary)), np.int8)
        return cls(cells, pieces, letters, pieces.expand(words_of_piece), vocabulary, kinds)

    def of_text(self, text: int) -> list[str]:
        """The words of the text at this index."""
        return [self.vocabulary[number] for number in self.sequences[text].tolist()]

    def codes(self) -> tuple[Ragged, list[str]]:
        """Each text's pieces that hold a digit, such as `kx-tg9348t` or `8gb`, and the vocabulary of those."""
        code_of_piece, vocabulary = Ragged.numbered([text] if _DIGIT.search(text) else [] for text in self.letters)
        return self.pieces.expand(code_of_piece), vocabulary


def number_pieces(columns: Sequence[Sequence[str]]) -> tuple[Ragged, list[str]]:
    """The pieces of each text's cells in turn, as indices into a vocabulary, and that vocabulary."""
    return Ragged.numbered(_split_pieces(cell) for cells in zip(*columns, strict=True) for cell in cells)


def _split_pieces(text: str) -> list[str]:
    return text.split() if text.isascii() else PIECE.findall(text)


def _fold(piece: str) -> str:
    """Without case, Latin accents and typographic variants."""
    if piece.isascii():
        return piece.lower()
    piece = _IGNORED.sub("", piece).replace("’", "'").replace("−", "-")
    decomposed = unicodedata.normalize("NFKD", piece).casefold()
    return unicodedata.normalize("NFC", _LATIN_ACCENT.sub("", decomposed))


def _split_words(piece: str) -> list[str]:
    if piece.isdecimal() or (piece.isalpha() and not piece.endswith("t")):
        return [_SUBJECT_FORMS.get(piece, piece)]
    piece = _CLITIC.sub("", _NOT.sub(_spell_out_not, piece))
    piece = _ZERO_CENTS.sub(r"\1", _THOUSANDS.sub("", piece))
    return list(map(_usual_form, _WORD.findall(piece)))


def _spell_out_not(match: re.Match[str]) -> str:
    verb = match[1] or match[2] or ""
    return f"{_VERB_BEFORE_NOT.get(verb, verb)} not"


def _usual_form(word: str) -> str:
    """One spelling for a link, with or without its scheme, `www.` or last slash, and one for a pronoun."""
    if _IS_LINK.fullmatch(word):
        return "//" + _LINK_START.sub("", word).rstrip("/")
    return _SUBJECT_FORMS.get(word, word)


@lru_cache(maxsize=2**16)
def kind_of(word: str) -> Kind:
    """The kind of a word of `Words.vocabulary`."""
    if word.startswith("//"):
        return Kind.LINK
    if word[-1].isdecimal():
        return Kind.NUMBER
    if word in NEGATIONS:
        return Kind.NEGATION
    return Kind.FILLER if word in _FILLERS else Kind.CONTENT


def without_fillers(words: Sequence[str]) -> list[str]:
    """The words that say something."""
    return [word for word in words if word not in _FILLERS]
