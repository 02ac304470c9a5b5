"""Which of two labels means yes."""

import re
from collections.abc import Sequence

from hf_pairs.data.cells import Label, as_number

_YES = re.compile(
    r"\+|y|t|1|yes|true|ja|oui|s[ií]|sim|tak|да|是|はい|wahr|vrai|ok|good|right|pos(itive)?|same|dupe?s?|duplicat\w+|"
    r"para(phras\w+)?|match(es|ed|ing)?|entail\w*|equiv\w*|similar|relevant|related|equal|identical|correct|valid|"
    r"accept(ed)?|agrees?"
)
_NO = re.compile(
    r"-|n|f|0|no|not|non|none|false|nein|nee|nie|não|нет|否|不是|いいえ|falsch|faux|bad|wrong|neg(ative)?|diff(er\w*)?|"
    r"distinct|unique|other|contra(dict\w+)?|reject(ed)?"
)
_NEGATING_PREFIX = re.compile(r"not|non|no|un|in|im|ir|dis|mis")
_WORD = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def find_positive(first: Label, second: Label) -> Label | None:
    """The higher number, or the name that says yes or whose partner says no. None if the two don't say."""
    numbers = [as_number(label) if isinstance(label, str) else label for label in (first, second)]
    if numbers[0] is not None and numbers[1] is not None:
        return first if numbers[0] > numbers[1] else second
    if _negates(second, first):
        return first
    if _negates(first, second):
        return second
    if affirmation(first) == affirmation(second):
        return None
    return max(first, second, key=affirmation)


def positive_last(labels: Sequence[Label | None]) -> list[Label]:
    """Two labels, with the one that means yes last. If they don't say which, they keep their order."""
    first, second = ("" if label is None else label for label in labels)
    return [second, first] if find_positive(first, second) is first else [first, second]


def affirmation(label: Label) -> int:
    """1 for a label that says yes, -1 for one that says no, and 0 for one that says neither."""
    words = _words(label)
    if len(words) > 1:  # a letter or a digit says yes or no only when it stands alone
        words = [word for word in words if len(word) > 1]
    if any(_NO.fullmatch(word) or _is_negated_yes(word) for word in words):
        return -1
    return 1 if any(map(_YES.fullmatch, words)) else 0


def _words(label: Label) -> list[str]:
    name = _CAMEL_HUMP.sub(" ", str(label)).casefold()
    return _WORD.findall(name) or [name]


def _is_negated_yes(word: str) -> bool:
    """Whether a word is one such as `unrelated` or `mismatch`."""
    prefix = _NEGATING_PREFIX.match(word)
    if not prefix:
        return False
    rest = word[prefix.end() :]
    return len(rest) > 2 and bool(_YES.fullmatch(rest))


def _negates(label: Label, other: Label) -> bool:
    """Whether a label is the other with a prefix, as `incorrect` and `not_spam` are."""
    name = "".join(_words(label))
    stem = "".join(_words(other))
    return name.endswith(stem) and bool(_NEGATING_PREFIX.fullmatch(name.removesuffix(stem)))
