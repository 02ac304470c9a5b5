"""Tables whose rows are objects, lists or texts, as JSON and Python have them."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from hf_pairs.data.limits import MAX_COLUMNS, too_many_cells
from hf_pairs.data.names import Named, column_key, is_id_name, is_known, quoted
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Notes, Table
from hf_pairs.errors import InputError

Records = Callable[[], Iterable[tuple[int, object]]]  # each row's number, and its dict, list or text

_OBJECT = "an object"
_LIST = "a list"
_VALUE = "a single value"
_CONTAINERS = (list, dict)
_MAX_NESTING = 4
_ROW_KEYS = {"text", "query", "anchor"}  # with a text under one of these, an object is a row, whatever lists it has


class _Keys:
    """The keys that rows have. `Text` is the same column as `text`, unless one row has both."""

    def __init__(self) -> None:
        self.columns: dict[str, None] = {}
        self.nested: dict[str, None] = {}
        self.spellings: dict[str, str] = {}

    def add(self, row: Row) -> None:
        """Take in the keys of a row that is already respelled."""
        for key, value in row.cells.items():
            if key not in self.columns:
                self.columns[key] = None
                self.spellings.setdefault(column_key(key), key)
            if isinstance(value, dict):
                self.nested.update(dict.fromkeys(_paths(key, value, _MAX_NESTING)))
        if len(self.columns) + len(self.nested) > MAX_COLUMNS:
            raise too_many_cells(row.place)

    def has_all(self, named: Named) -> bool:
        """Whether each named column has been seen. Nested fields and lists such as `a,b` aren't waited for."""
        return all(key in self.spellings or "." in key or "," in key for key in named)

    def respelled(self, cells: dict[str, object]) -> dict[str, object]:
        """The cells, under the spelling that each key had first."""
        if cells.keys() <= self.columns.keys():
            return cells
        respelled: dict[str, object] = {}
        for key, value in cells.items():
            usual = key if key in self.columns else self.spellings.get(column_key(key), key)
            is_taken = usual in cells or usual in respelled
            respelled[key if is_taken else usual] = value
        return respelled


def records_table(
    name: str,
    records: Records,
    named: Named = frozenset(),
    unit: str = "row",
    notes: Notes | None = None,
    head_rows: int = 10_000,
) -> Table:
    """A table of records, which must be all objects, all lists or all texts. None is an empty row.

    Args:
        name: What messages call the input.
        records: Starts a new pass over them.
        named: The columns that the user has named, which are looked for beyond the first rows too.
        unit: What the records' numbers count.
        notes: What the reader has decided so far.
        head_rows: How many of the first rows show the columns.
    """
    origin = f"{name}, {unit}"
    first = next((record for _, record in records() if record is not None), None)
    kind = _kind(first)
    keys = _Keys()

    def rows() -> Iterator[Row]:
        for number, record in records():
            if isinstance(record, _CONTAINERS) and len(record) > MAX_COLUMNS:
                raise too_many_cells(f"{origin} {number}")
            if isinstance(record, dict) and kind == _OBJECT:
                yield Row(origin, number, keys.respelled(record))
            elif record is None and kind != _VALUE:
                yield Row(origin, number, {})
            elif _kind(record) == kind:
                yield Row(origin, number, _cells(record))
            else:
                raise InputError(f"{origin} {number}: found {_kind(record)} where the first row is {kind}.")

    for count, row in enumerate(rows(), 1):
        keys.add(row)
        if count >= head_rows and keys.has_all(named):
            break
    if not keys.columns:
        raise InputError(f"{name} is empty. Expected at least one row of text.")
    return Table(name, list(keys.columns), rows, kind != _LIST, notes or Notes(), list(keys.nested))


def rows_in(name: str, holder: dict[str, object], named: Named) -> list[object]:
    """The rows that one object holds: as its columns, as its one list of rows, by their ids, or as itself.

    Args:
        name: What messages call the input.
        holder: The object.
        named: The columns that the user has named.
    """
    lists = {key: value for key, value in holder.items() if isinstance(value, list)}
    objects = {key: value for key, value in holder.items() if isinstance(value, dict)}
    if any(column_key(key) in _ROW_KEYS and isinstance(value, str) for key, value in holder.items()):
        return [holder]
    if "columns" in lists and "data" in lists:  # as pandas writes with orient="split"
        return _with_header(name, lists["columns"], lists["data"])
    if any(lists.values()):
        return _rows_in_lists(name, lists, named)
    wrappers = [inner for inner in objects.values() if any(isinstance(value, list) for value in inner.values())]
    if len(wrappers) == len(objects) == 1:
        return rows_in(name, wrappers[0], named)
    if objects and len(objects) == len(holder):
        return _rows_in_objects(objects, named)
    return [] if lists or not holder else [holder]


def _rows_in_lists(name: str, lists: Mapping[str, list[object]], named: Named) -> list[object]:
    of_rows = [key for key, value in lists.items() if value and isinstance(value[0], dict | list)]
    are_columns = not of_rows or any(is_known(key, named) for key in lists)
    if not are_columns:
        if len(of_rows) > 1:
            raise InputError(f"{name} holds several lists of rows: {quoted(of_rows)}. Give one of them alone.")
        return lists[of_rows[0]]
    lengths = {key: len(value) for key, value in lists.items()}
    if len(set(lengths.values())) > 1:
        wanted = {key: value for key, value in lists.items() if column_key(key) in named}
        if wanted and len(wanted) < len(lists):
            return _rows_in_lists(name, wanted, named)
        if len(of_rows) == 1 and not is_known(of_rows[0]):
            return lists[of_rows[0]]
        raise InputError(f"{name} has columns of different lengths: {str(lengths)[:500]}. Give each a cell a row.")
    return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]


def _rows_in_objects(objects: Mapping[str, dict[str, object]], named: Named) -> list[object]:
    """Rows under their ids, or columns whose cells are matched by key."""
    inner_keys = dict.fromkeys(key for inner in objects.values() for key in inner)
    are_columns = any(is_known(key, named) for key in objects)
    if not are_columns and any(is_known(key, named) for key in inner_keys):
        return [inner if any(map(is_id_name, inner)) else {"id": key} | inner for key, inner in objects.items()]
    rows: dict[str, dict[str, object]] = {key: {} for key in inner_keys}
    for column, cells in objects.items():
        for key, cell in cells.items():
            rows[key][column] = cell
    return list(rows.values())


def _with_header(name: str, header: list[object], rows: list[object]) -> list[object]:
    named_rows: list[object] = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, dict):
            named_rows.append(row)
        elif isinstance(row, list) and len(row) == len(header):
            named_rows.append(dict(zip(map(str, header), row, strict=True)))
        else:
            raise InputError(f"{name}, row {number}: expected a list of {len(header)} cell(s), one for each column.")
    return named_rows


def _kind(record: object) -> str:
    if isinstance(record, dict):
        return _OBJECT
    return _LIST if isinstance(record, list) else _VALUE


def _cells(record: object) -> dict[str, object]:
    if not isinstance(record, list):
        return {"text": record}
    return {str(position): cell for position, cell in enumerate(record, 1)}


def _paths(prefix: str, fields: Mapping[str, object], depth: int) -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, dict) and depth > 1:
            yield from _paths(f"{prefix}.{key}", value, depth - 1)
        else:
            yield f"{prefix}.{key}"
