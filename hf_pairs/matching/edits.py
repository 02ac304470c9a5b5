"""Small differences that change what a text says, and that every similarity overlooks.

Two texts that are alike but for a number, a negation or one word have as high a similarity as two copies. So a pair
that is about to be accepted, and is that much alike, is decided by its difference. `screening` rules out the
other pairs in bulk, so a rule that applies to more pairs needs a change there too.
"""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise, product

from rapidfuzz.distance import Hamming, LCSseq, Levenshtein, Postfix, Prefix

from hf_pairs.matching.claims import amounts_differ, have_opposites, one_denies
from hf_pairs.matching.slips import IsKnown, is_respelling
from hf_pairs.matching.words import Kind, kind_of, without_fillers

FEW_WORDS = 3  # that the two texts have of their own between them, in a pair that is otherwise alike
LONG_PASSAGE = 40  # words in common that make a pair alike whatever else the texts say
_NEW_STATEMENT = 3  # words
WORDS_FOR_EACH_SLOT = 3
SEVERAL = 3
_LONGEST_ROLE = 6  # words in a party that swaps places with another
_SYMMETRIC = (("and",), ("or",), ("vs",), ("versus",), ("和",))
_SHORTEST_SPLIT_NUMBER = 5  # digits
_MOST_WORDS_TRIED = 2500
_KINDS = tuple(Kind)


class Contrast(IntEnum):
    """What sets two texts apart that are otherwise alike."""

    NONE = 0
    NUMBER = 1
    LINK = 2
    NEGATION = 3
    ROLES = 4
    WORD = 5
    ADDITION = 6

    @property
    def reason(self) -> str:
        """The contrast in words, for a reader."""
        return _REASONS[self]


_REASONS = {
    Contrast.NONE: "",
    Contrast.NUMBER: "they differ in a number",
    Contrast.LINK: "they differ in a link",
    Contrast.NEGATION: "one has a negation",
    Contrast.ROLES: "two things swap places",
    Contrast.WORD: "each has a word or passage of its own",
    Contrast.ADDITION: "one says more",
}


def find_contrast(first: Sequence[str], second: Sequence[str], is_known: IsKnown, is_sentence: bool = True) -> Contrast:
    """What sets two texts apart, if they are otherwise alike or their claims clash.

    Args:
        first: One text's words.
        second: The other's.
        is_known: Whether a word is in the dictionary.
        is_sentence: Whether the texts are prose. A listing or a title may say more and still name the same thing.
    """
    edit = _Edit(first, second, is_known)
    if edit.adds_a_statement(is_sentence):
        return Contrast.ADDITION
    if edit.negates() or one_denies(first, second):
        return Contrast.NEGATION
    if amounts_differ(first, second):
        return Contrast.NUMBER
    for kind, contrast in ((Kind.NUMBER, Contrast.NUMBER), (Kind.LINK, Contrast.LINK)):
        if edit.changes(kind):
            return contrast
    if edit.is_slight and _roles_swapped(first, second):
        return Contrast.ROLES
    if edit.replaces_a_word() or _fills_one_form(first, second, is_known) or have_opposites(first, second):
        return Contrast.WORD
    return Contrast.NONE


class _Edit:
    """The words that each of two texts has of its own, respellings aside.

    Attributes:
        is_long: Whether the texts share a long passage.
        is_slight: Whether they are alike enough to be decided by their difference.
    """

    def __init__(self, first: Sequence[str], second: Sequence[str], is_known: IsKnown) -> None:
        self.first, self.second = first, second
        self.is_long = LCSseq.similarity(first, second) >= LONG_PASSAGE
        self.ours = _own_words(first, second, self.is_long)
        self.theirs = _own_words(second, first, self.is_long)
        _drop_respellings(self.ours[Kind.CONTENT], self.theirs[Kind.CONTENT], is_known)
        self.fewer, self.more = sorted([len(self.ours[Kind.CONTENT]), len(self.theirs[Kind.CONTENT])])
        self.is_slight = self.is_long or self.fewer + self.more <= FEW_WORDS

    def adds_a_statement(self, is_sentence: bool) -> bool:
        if self.fewer or not self.more:
            return False
        if min(len(self.first), len(self.second)) == 1:
            return True
        return self.more >= _NEW_STATEMENT and (self.is_long or (is_sentence and _says_more(self.first, self.second)))

    def negates(self) -> bool:
        if len(self.ours[Kind.NEGATION]) != len(self.theirs[Kind.NEGATION]):
            return self.is_slight or (not self.fewer and self.more <= 2 * FEW_WORDS)
        return self.is_slight and _negation_moved(self.first, self.second)

    def changes(self, kind: Kind) -> bool:
        """Whether a number or a link is changed, or is all that one text adds."""
        ours, theirs = self.ours[kind], self.theirs[kind]
        if not self.is_slight or not (ours or theirs):
            return False
        if ours and theirs:
            return self.is_long or not self.more or _replaces(self.first, self.second, ours, theirs)
        return not self.more and _only_inserts(self.first, self.second)

    def replaces_a_word(self) -> bool:
        if not (self.fewer and self.is_slight):
            return False
        return self.is_long or _replaces(self.first, self.second, self.ours[Kind.CONTENT], self.theirs[Kind.CONTENT])


def _fills_one_form(first: Sequence[str], second: Sequence[str], is_known: IsKnown) -> bool:
    """Whether the texts go word for word, but for a few places where each has something else: `plan A`, `plan B`."""
    if len(first) != len(second) or Hamming.distance(first, second) > max(1, len(first) // WORDS_FOR_EACH_SLOT):
        return False
    our_words, their_words = set(first), set(second)
    for ours, theirs in zip(first, second, strict=True):
        has_moved = ours in their_words or theirs in our_words
        are_fillers = kind_of(ours) is Kind.FILLER and kind_of(theirs) is Kind.FILLER
        if not (has_moved or are_fillers or is_respelling(ours, theirs, is_known)):
            return True
    return False


def _says_more(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the longer text starts or ends with all of the shorter one, or is several times as long."""
    shorter, longer = sorted((len(first), len(second)))
    shared_end = max(Prefix.similarity(first, second), Postfix.similarity(first, second))
    return shared_end == shorter or longer >= SEVERAL * shorter


def _only_inserts(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the longer text is the shorter one with something put in at one place."""
    first, second = without_fillers(first), without_fillers(second)
    return Prefix.similarity(first, second) + Postfix.similarity(first, second) >= min(len(first), len(second))


def _replaces(first: Sequence[str], second: Sequence[str], ours: list[str], theirs: list[str]) -> bool:
    """Whether one of `ours` stands where the other text has one of `theirs`, and little else is different."""
    first, second = without_fillers(first), without_fillers(second)
    if Levenshtein.distance(first, second) > min(len(ours), len(theirs)) + 1:
        return False
    for edit in Levenshtein.opcodes(first, second):
        replaced, replacing = first[edit.src_start : edit.src_end], second[edit.dest_start : edit.dest_end]
        if edit.tag == "replace" and not (set(replaced).isdisjoint(ours) and set(replacing).isdisjoint(theirs)):
            return True
    return False


def _own_words(words: Sequence[str], others: Sequence[str], is_long: bool) -> dict[Kind, list[str]]:
    """The words that `others` lacks, by kind. `log in` and `login` are the same words."""
    unmatched, their_counts = Counter(words), Counter(others)
    lacking = their_counts.keys() - unmatched.keys()
    for start, end in pairwise(words):
        if start + end in lacking and _may_be_split(start + end):
            unmatched.subtract((start, end))
    split_there = {start + end for start, end in pairwise(others) if start in lacking or end in lacking}
    own: dict[Kind, list[str]] = {kind: [] for kind in _KINDS}
    for word, count in unmatched.items():
        surplus = count - their_counts.get(word, 0)
        if surplus <= 0 or (word in split_there and _may_be_split(word)):
            continue
        kind = kind_of(word)
        # A short text may name its brand twice, and says no more by it.
        if is_long or word not in their_counts or kind is not Kind.CONTENT:
            own[kind] += [word] * surplus
    return own


def _may_be_split(word: str) -> bool:
    """A word, or a long number such as `10 000` or `555-0100`. But `1 2` is not 12."""
    return word.isalpha() or (word.isdecimal() and len(word) >= _SHORTEST_SPLIT_NUMBER)


def _drop_respellings(ours: list[str], theirs: list[str], is_known: IsKnown) -> None:
    """Remove from both lists the words that are another form of a word in the other."""
    if len(ours) * len(theirs) > _MOST_WORDS_TRIED:
        return
    for word in ours.copy():
        twin = next((other for other in theirs if is_respelling(word, other, is_known)), None)
        if twin is not None:
            ours.remove(word)
            theirs.remove(twin)


def _negation_moved(first: Sequence[str], second: Sequence[str]) -> bool:
    """As in `paid, not sent` and `not paid, sent`."""

    def negated(words: Sequence[str]) -> set[str]:
        return {after for word, after in pairwise(without_fillers(words)) if kind_of(word) is Kind.NEGATION}

    ours, theirs = negated(first), negated(second)
    return bool((ours - theirs).intersection(second)) and bool((theirs - ours).intersection(first))


def _roles_swapped(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the shared words read `x verb y` in one text and `y verb x` in the other."""
    shared = set(first).intersection(second)
    ours = tuple(word for word in first if word in shared)
    theirs = tuple(word for word in second if word in shared)
    if ours == theirs or len(ours) != len(theirs):
        return False
    start, end = Prefix.similarity(ours, theirs), len(ours) - Postfix.similarity(ours, theirs)
    ours, theirs = ours[start:end], theirs[start:end]
    if f" {' '.join(theirs)} " in f" {' '.join(ours * 2)} ":  # a phrase has only moved
        return False
    for x, y in product(range(1, _LONGEST_ROLE + 1), repeat=2):
        between = ours[x:-y]
        if between and between not in _SYMMETRIC and theirs == ours[-y:] + between + ours[:x]:
            return True
    return False
