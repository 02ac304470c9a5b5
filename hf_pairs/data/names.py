"""The usual names of columns, and what they say that a column holds."""

import re
from collections.abc import Iterable, Sequence

Named = frozenset[str]  # the `column_key` of each column that the user has named

PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence_a", "sentence_b"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
)
ID_PAIR_NAMES = (
    ("id1", "id2"),
    ("ltable_id", "rtable_id"),
    ("ltable.id", "rtable.id"),
    ("left_id", "right_id"),
    ("id_left", "id_right"),
    ("l_id", "r_id"),
    ("id_a", "id_b"),
    ("source_id", "target_id"),
    ("qid1", "qid2"),
)
TITLE_NAMES = ("title", "summary", "subject", "headline", "short_description", "product_name", "product_title", "name")
DESCRIPTION_NAMES = ("body", "description", "content", "details", "abstract", "product_description")
BODY_NAMES = (*DESCRIPTION_NAMES, "message", "sentence", "question", "query")
LABEL_NAMES = (
    *("label", "labels", "gold_label", "is_duplicate", "quality", "score"),
    *("category", "class", "intent", "is_match"),
)
# What our own commands write beside the texts.
RESULT_NAMES = ("score", "similarity", "cosine", "probability", "prediction", "group", "rank", "reason")

_SEPARATORS = re.compile(r"[\s_]+")
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "qid", "idx"}
_WHOLE_ID_NAMES = {"key", "issuekey", "index", "sku"}


def column_key(name: str) -> str:
    """A column's name without the case, spaces and underscores that people vary."""
    return _SEPARATORS.sub("", name).casefold()


_PAIRED = [name for pair in PAIR_NAMES + ID_PAIR_NAMES for name in pair]
_USUAL_KEYS = frozenset(map(column_key, ["id", "text", *_PAIRED, *TITLE_NAMES, *BODY_NAMES, *LABEL_NAMES]))


def named_keys(columns: Iterable[str | None]) -> Named:
    """The keys of the columns that a user names, one by one or as `a,b`."""
    names = [str(name) for name in columns if name]
    parts = [part for name in names for part in name.split(",") if part]
    return frozenset(map(column_key, names + parts))


def is_known(name: str, named: Named = frozenset()) -> bool:
    """Whether a name is a usual one, or is among those that the user has `named`."""
    key = column_key(name)
    return key in _USUAL_KEYS or key in named


def is_id_name(name: str) -> bool:
    """Whether a name is that of a column of ids, such as `unique_id`, `ticketId` or `Issue key`."""
    words = {word.casefold() for word in _NAME_WORD.findall(name)}
    return bool(words & _ID_WORDS) or column_key(name) in _WHOLE_ID_NAMES


def distinct_names(header: Sequence[str]) -> list[str]:
    """A name for each cell of a header: its position if it is empty, and `Labels (7)` if it is a repeat."""
    taken = set(header)
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell or str(position)
        while name in names or (name != cell and name in taken):
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


def quoted(names: Sequence[object], most: int = 40) -> str:
    """Names as a message lists them, up to `most` of them."""
    shown = ", ".join(repr(name)[:80] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
