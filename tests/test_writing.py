"""What we write reads back as it was, and a file appears complete or not at all."""

import os
import stat
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_pairs import InputError, read_table
from hf_pairs.data import xlsx_writing
from hf_pairs.data.writing import atomic_write, check_ending, write_rows

ENDINGS = [".csv", ".tsv", ".jsonl", ".json", ".txt", ".xlsx", ".parquet"]
PIECES = [*"ab7 é漢🙂,;|\t\n\r\"'\\=+-@.#<&\0\x1b\u2028", "\r\n", "_x000D_", "_x005F_", "text", "NA", "007", "#N/A"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join).map(str.strip)
NAMES = st.lists(st.sampled_from(["id", "score", "Note, or two", "a;b", "=x", "2024", "ü"]), max_size=3, unique=True)


@st.composite
def tables(draw):
    columns = draw(st.permutations([draw(st.sampled_from(["text", "What went wrong"])), *draw(NAMES)]))
    row = st.fixed_dictionaries(dict.fromkeys(columns, CELLS)).filter(lambda row: any(row.values()))
    return columns, draw(
        st.lists(row.filter(lambda row: str([*row.values()]).lower() != str(columns).lower()), min_size=1, max_size=6)
    )


@pytest.mark.parametrize("ending", ENDINGS)
@settings(max_examples=60)
@given(tables())
def test_any_table_reads_back_equal(ending, table):
    columns, rows = table
    write_rows(rows, f"out{ending}", columns)
    found = read_table(f"out{ending}", ["text", "What went wrong"])
    assert sorted(found.columns) == sorted(columns)
    assert [{column: row.text(column) for column in columns} for row in found] == rows


@pytest.mark.parametrize("ending", [".xlsx", ".parquet"])
def test_cells_keep_their_types(ending):
    row = {"text": "007", "id": 7, "score": 0.25, "keep": True, "day": date(2024, 1, 5), "at": datetime(2024, 1, 5, 9)}
    write_rows([row, {"text": "1.5"}], f"out{ending}", list(row))
    first, second = read_table(f"out{ending}")
    assert repr(first.cells) == repr(row)
    assert second.cells == dict.fromkeys(row) | {"text": "1.5"}


@pytest.mark.parametrize("ending", [".xlsx", ".parquet"])
def test_what_has_no_type_in_a_format_becomes_text_that_keeps_it(ending):
    cells = [2**70, datetime(2024, 1, 5, tzinfo=UTC), date(1850, 1, 1), ["a"], "b"]
    write_rows([{"text": cell, "id": 2**70, "fields": {}} for cell in cells], f"out{ending}", ["text", "id", "fields"])
    rows = [row.cells for row in read_table(f"out{ending}")]
    assert [row["text"] for row in rows] == [str(2**70), "2024-01-05 00:00:00+00:00", "1850-01-01", '["a"]', "b"]
    assert (rows[0]["id"], rows[0]["fields"]) == (str(2**70), "{}")


def test_a_spreadsheet_runs_no_text():
    rows = [{"text": "=1+1"}, {"text": "-5"}]
    write_rows(rows, "out.xlsx", ["text"])
    assert [cell.data_type for cell in openpyxl.load_workbook("out.xlsx").active["A"]] == ["s", "s", "s"]
    write_rows(rows, "out.csv", ["text"])
    assert Path("out.csv").read_text("utf-8-sig").split() == ["text", "'=1+1", "-5"]


def test_what_a_sheet_cannot_hold_is_refused_and_the_old_file_stays(monkeypatch):
    Path("out.xlsx").write_text("earlier")
    with pytest.raises(InputError, match="'text' in row 3 is over the 32,767 characters"):
        write_rows([{"text": "a"}, {"text": "a" * 32_768}], "out.xlsx", ["text"])
    monkeypatch.setattr(xlsx_writing, "SHEET_ROWS", 3)
    with pytest.raises(InputError, match="a sheet holds 3 rows"):
        write_rows([{"text": "a"}] * 3, "out.xlsx", ["text"])
    assert os.listdir() == ["out.xlsx"] and Path("out.xlsx").read_text() == "earlier"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stopped_write_leaves_nothing(ending):
    def rows():
        yield {"text": "private"}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_rows(rows(), f"out{ending}", ["text"])
    assert os.listdir() == []


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_modes():
    Path("plain").touch()
    write_rows([], "out.csv", ["text"])
    assert mode("out.csv") == mode("plain")
    Path("out.csv").chmod(0o640)
    Path("link.csv").symlink_to("out.csv")
    with atomic_write("link.csv") as partial:
        assert mode(partial) == 0o600
    assert mode("out.csv") == 0o640 and Path("link.csv").is_symlink()
    with atomic_write("cache", private=True):
        pass
    assert mode("cache") == 0o600


def test_an_ending_that_is_not_written_is_refused():
    with pytest.raises(InputError, match=r"\.xlsx or \.parquet"):
        check_ending("out.xls")
