"""Which of a table's columns hold the texts, the labels and the ids of a pair."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from hf_pairs.data import names
from hf_pairs.data.cells import as_number, count_words, has_words
from hf_pairs.data.names import column_key, is_id_name, is_known, quoted
from hf_pairs.errors import ColumnError, InputError, setting

if TYPE_CHECKING:
    from hf_pairs.data.table import Table


def text_columns(table: Table, chosen: Sequence[str] | None, count: int | None, setting_name: str) -> list[str]:
    """The columns of text, as `Table.text_columns` describes."""
    if chosen:
        return _named_columns(table, chosen, count, setting_name)
    if table.parts:
        return _shared_text_columns(table, count, setting_name)
    found = [] if count == 1 else find_pair(table)
    if not found and count != 2:
        found = _find_text(table)
    if not found:
        raise _no_text_error(table, count, setting_name)
    for column in found:
        _check_not_repeated(table, column, setting_name, found)
    return found


def find_pair(table: Table) -> list[str]:
    """The two columns of a pair of texts, or none if the table doesn't show them."""
    if table.has_header:
        return _first_pair(table, names.PAIR_NAMES)
    return _unnamed_texts(table, 2)


def is_one_text(table: Table, chosen: Sequence[str] | None) -> bool:
    """Whether the text columns were found, not `chosen`, and are one text such as a title and its body."""
    return not chosen and not find_pair(table)


def find_id_pair(table: Table) -> list[str]:
    """The two columns of a pair of ids, or none if the table doesn't show them."""
    if not table.has_header:
        first_two = list(table.columns[:2])
        has_text = set(first_two) & set(_wordy_columns(table))
        return [] if has_text or len(first_two) < 2 else first_two
    if found := _first_pair(table, names.ID_PAIR_NAMES):
        return found
    ids = list(filter(is_id_name, table.columns))
    return ids if len(ids) == 2 else []


def label_column(table: Table, chosen: str | None, texts: Sequence[str]) -> str | None:
    """The column of labels, as `Table.label_column` describes."""
    if chosen:
        return table.column(chosen, "label_column")
    if not table.has_header:
        filled = [column for column in table.columns if column not in texts and table.sample[column]]
        return filled[0] if len(filled) == 1 else None
    for column in _present(table, names.LABEL_NAMES):
        if column not in texts and not _is_our_score(table, column):
            _check_not_repeated(table, column, "label_column", column)
            return column
    return None


def required_label_column(table: Table, chosen: str | None, texts: Sequence[str]) -> str:
    """The column of labels, or an error that suggests one."""
    if found := label_column(table, chosen, texts):
        return found
    for part in table.parts:
        required_label_column(part, None, _present(part, texts))
    others = [column for column in table.columns if column not in texts and not is_id_name(column)]
    own = [column for column in others if column_key(column) not in names.RESULT_NAMES]
    likely = own or _present(table, ["score"])
    fix = f"Add, for example, {setting('label_column', likely[-1])}" if likely else "Add a column named 'label'."
    raise table.column_error("does not show which column holds the labels", fix)


def _present(table: Table, wanted: Iterable[str]) -> list[str]:
    return list(filter(None, map(table.find, wanted)))


def _first_pair(table: Table, pairs: Iterable[tuple[str, str]]) -> list[str]:
    for pair in pairs:
        if len(found := _present(table, pair)) == 2:
            return found
    return []


def _named_columns(table: Table, chosen: Sequence[str], count: int | None, setting_name: str) -> list[str]:
    wanted = [chosen] if isinstance(chosen, str) else list(map(str, chosen))
    if len(wanted) == 1 and not table.find(wanted[0]):
        wanted = wanted[0].split(",")
    if count == 2 and len(wanted) != 2:
        raise InputError(f"{setting(setting_name)} names {len(wanted)} column(s), but a pair has 2.")
    return [table.column(name, setting_name) for name in wanted]


def _shared_text_columns(table: Table, count: int | None, setting_name: str) -> list[str]:
    """Each file chooses alone, so that no column wins only because all of the files have it."""
    first, *others = table.parts
    found = text_columns(first, None, count, setting_name)
    for part in others:
        own = text_columns(part, None, count, setting_name)
        if list(map(column_key, own)) != list(map(column_key, found)):
            problem = f"{part.name} has its text in {quoted(own)}, but {first.name} has it in {quoted(found)}."
            raise ColumnError(problem, f"Give the columns the same names, or choose with {setting(setting_name)}.")
    return found


def _find_text(table: Table) -> list[str]:
    """The columns that together are a row's one text."""
    if len(table.columns) == 1 and not table.nested:
        return [column for column in table.columns if not is_id_name(column)]
    if not table.has_header:
        return _unnamed_texts(table, 1)
    titles = _present(table, names.TITLE_NAMES)
    bodies = _present(table, names.BODY_NAMES)
    if text := table.find("text"):
        if bodies or not titles or _repeats_title(table, text, titles[0]):
            return [text]
        bodies = [text]
    if len(bodies) > 1:
        return []
    if titles or bodies:
        return _title_and_body(table, titles, bodies)
    wordy = _wordy_columns(table)
    return wordy if len(wordy) == 1 and wordy[0] in table.columns else []


def _title_and_body(table: Table, titles: list[str], bodies: list[str]) -> list[str]:
    if not bodies:
        summary = [column for column in titles[1:] if column_key(column) == "summary"]
        return titles[:1] + summary
    # Beside a message or a question, `name` is the name of whoever wrote it.
    is_author = titles == _present(table, ["name"]) and bodies != _present(table, names.DESCRIPTION_NAMES)
    return bodies if is_author else titles[:1] + bodies


def _repeats_title(table: Table, text: str, title: str) -> bool:
    """Whether the texts already start with their titles, as in the groups that we write."""
    texts = tuple(table.sample[text])
    return all(any(cell.startswith(start) for cell in texts) for start in table.sample[title])


def _unnamed_texts(table: Table, count: int) -> list[str]:
    """With no header: the columns of phrases, or else of words, or else of anything but numbers, if `count` are."""
    wordy = _wordy_columns(table)
    phrases = [column for column in wordy if _mean_words(table, column) > 1.5]
    not_numbers = [column for column, cells in table.sample.items() if None in map(as_number, cells)]
    if count == 2 and len(phrases) == 1:  # a text and its id or class, unless the columns leave no such room
        return not_numbers if len(not_numbers) == 2 < len(table.columns) and wordy == not_numbers else []
    return next((found for found in (phrases, wordy, not_numbers) if len(found) == count), [])


def _wordy_columns(table: Table) -> list[str]:
    """The columns that could be text: mostly words, under a name that is not that of ids or labels."""
    labels = _present(table, names.LABEL_NAMES)
    return [
        column
        for column, cells in table.sample.items()
        if 2 * sum(map(has_words, cells)) > len(cells) and not is_id_name(column) and column not in labels
    ]


def _mean_words(table: Table, column: str) -> float:
    return fmean(map(count_words, table.sample[column]))


def _is_our_score(table: Table, column: str) -> bool:
    """Whether this is the score that `duplicates`, `link` or `search` wrote, which is not the user's judgement."""
    if column_key(column) != "score":
        return False
    return any(all(map(table.find, ours)) for ours in (("id1", "id2", "sentence1"), ("query", "rank", "text")))


def _check_not_repeated(table: Table, column: str, setting_name: str, example: object) -> None:
    repeat = re.compile(re.escape(column) + r" \(\d+\)")
    if repeats := list(filter(repeat.fullmatch, table.columns)):
        problem = f"{table.name}: two columns are named {column!r}."
        raise ColumnError(problem, f"Add {setting(setting_name, example)} for the first, or name {repeats[0]!r}.")


def _no_text_error(table: Table, count: int | None, setting_name: str) -> ColumnError:
    needed = 2 if count == 2 else 1
    wordy = _wordy_columns(table)
    if len(wordy) < needed and (ids := find_id_pair(table)):
        tables = f"{setting('left')} and {setting('right')}"
        fix = f"Give the tables that they refer to with {tables}; one table alone serves both sides."
        return ColumnError(f"{table.name} holds pairs of ids in {quoted(ids)}, and no texts.", fix)
    longest = sorted(wordy, key=lambda column: _mean_words(table, column))[-needed:]
    if len(longest) == needed:
        fix = f"Add, for example, {setting(setting_name, sorted(longest, key=wordy.index))}"
    else:
        fix = f"Name {'them' if count == 2 else 'it'} with {setting(setting_name)}"
    if table.has_header and not any(map(is_known, table.columns)):
        fix += f" (or, if a file's first row is data, add {setting('no_header', True)})"
    wanted = "two columns hold the pair" if count == 2 else "column holds the text"
    return table.column_error(f"does not show which {wanted}", fix)
