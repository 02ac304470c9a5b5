import csv
import gzip
import io
import json
from datetime import datetime
from pathlib import Path

import datasets
import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_pairs import InputError, Texts
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.reading import read_files
from hf_pairs.errors import command_line
from hf_pairs.training.tsdae.corpus import Corpus

HEADER = ["sentence1", "sentence2", "score"]
ROWS = [
    ["NA", "null", 1.5],
    ["None", "007", 0],
    ["2024-01-05", "The café’s open, isn't it?", 4.25],
    ['"Quoted" at the start; and more', 'A 5" disk is here', 3],
    ["One more text", "And its own pair", 2],
]


def table(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def read(source, *columns):
    pairs = Pairs.read(source, *columns)
    return [list(row) for row in zip(pairs.first, pairs.second, pairs.labels, strict=True)]


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMS = {
    "plain.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "tabs.csv": table(delimiter="\t"),
    "quoted.tsv": table(delimiter="\t"),
    "all_quoted.csv": table(quoting=csv.QUOTE_ALL),
    "quotes_are_text.tsv": "\n".join("\t".join(map(str, row)) for row in [HEADER, *ROWS]),
    "bom.csv": table().encode("utf-8-sig"),
    "unicode.txt": table(delimiter="\t").encode("utf-16"),
    "windows.csv": table().replace("\n", "\r\n").encode("cp1252"),
    "empty_rows.csv": "\n" + table().replace("\n", "\n\n,,\n"),
    "title.csv": "Export, March 2024\n\n" + table(),
    "padded_title.csv": "Our pairs;;\n;;\n" + table(delimiter=";"),
    "header_case.CSV": table(header=[" Sentence1", "SENTENCE2 ", "Score"]),
    "trailing.csv": table().replace("\n", ",\n"),
    "decimal_comma.csv": table([[a, b, str(score).replace(".", ",")] for a, b, score in ROWS], delimiter=";"),
    "spaces.csv": table([[f" {cell} " for cell in row] for row in ROWS]),
    "no_header.csv": table(header=None),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": pandas.DataFrame(RECORDS).to_json(),
    "zipped.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(name):
    assert read(saved(name, FORMS[name])) == ROWS


def test_other_sources_give_the_same():
    frame, dataset = pandas.DataFrame(RECORDS), datasets.Dataset.from_list(RECORDS)
    frame.to_parquet("pairs.parquet")
    dataset.save_to_disk("one")
    datasets.DatasetDict(train=dataset).save_to_disk("splits")
    Path("repository").mkdir()
    frame.to_parquet("repository/test.parquet")
    book = openpyxl.Workbook()
    for row in [["Our pairs"], [], HEADER, *ROWS]:
        book.active.append([datetime(2024, 1, 5) if cell == "2024-01-05" else cell for cell in row])
    book.save("pairs.xlsx")
    for source in (
        frame,
        dataset,
        RECORDS,
        ROWS,
        "pairs.parquet",
        "pairs.xlsx",
        "one",
        "splits",
        "hub:repository::test",
    ):
        assert read(source) == ROWS


def test_several_files_and_globs():
    saved("a.csv", table(ROWS[:2]))
    saved("b.csv", table([row[::-1] for row in ROWS[2:]], ["Score", "Sentence2", "Sentence1"]))
    assert read("*.csv") == read(read_files(["a.csv", "b.csv"])) == ROWS


CELLS = st.text(st.sampled_from("ab é漢,;\t\"\n|'"), min_size=1, max_size=12).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS, st.integers(0, 5)).map(list), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(rows, delimiter):
    assert read(saved("any.csv", table(rows, delimiter=delimiter))) == rows


@pytest.mark.parametrize("delimiter", ",\t")
def test_an_unbalanced_quote_merges_no_rows(delimiter):
    rows = [['"Open here', "b", 1], ["c", "d", 0], ['and shut"', "f", 1]]
    assert read(saved("a.csv", "\n".join(delimiter.join(map(str, row)) for row in [HEADER, *rows]))) == rows


def test_windows_1252_is_found_far_into_a_file():
    assert Texts.read(saved("a.txt", ("plain line\n" * 50_000 + "café’s").encode("cp1252"))).texts[-1] == "café’s"


def test_a_first_row_without_a_label_is_no_title():
    rows = [["The first text", "has no score", None], *ROWS]
    assert read(saved("a.csv", table(rows, header=None))) == rows


def test_one_column_keeps_its_commas():
    texts = ["Hello, you", "Well, then", "No comma"]
    assert Texts.read(saved("a.csv", "\n".join(["text", *texts]))).texts == texts
    assert Texts.read(saved("b.csv", table([[text] for text in texts], None))).texts == texts
    assert Texts.read(saved("c.txt", "\n \n".join(texts))).texts == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "sentence1,sentence2,label\n", "a.csv is empty"),
        ("a.txt", " \n", "a.txt is empty"),
        ("a.csv", table() + "only,two\n", r"a.csv, line 7: found 2 cell"),
        ("a.csv", table() + "one,too,many,1\n", r"a.csv, line 7: found 4 cell"),
        ("a.csv", table() + '"never, closed,b,1\nc,d,0\n', r"a.csv, line 7: a quote"),
        ("a.jsonl", json.dumps(RECORDS[0]) + "\n{oops", "a.jsonl, line 2: not valid JSON"),
        ("a.jsonl", '{"text_a": ["a"], "text_b": "b", "label": 1}', "line 1: expected a text"),
        (
            "a.csv",
            "left,right,kind\na b,c d,1",
            r"'left', 'right', 'kind'. Add, for example, --text_columns left right",
        ),
        ("a.csv", "text_a,text_b,verdict\na,b,1", "--label_column verdict"),
        ("a.csv", "text_a,text_b,label,label\na,b,1,0", "two columns are named 'label'"),
        ("a.csv.gz", gzip.compress(table().encode())[:-9], "is damaged"),
        ("a.parquet", "not parquet", "not a readable Parquet"),
        ("a.xlsx", "not a workbook", "not a readable workbook"),
        ("a.csv", "text_a,text_b,label\n" + "x" * 1_000_001 + ",b,1", "line 2: a text has 1,000,001 characters"),
        ("a.txt.gz", gzip.compress(b"x" * 30_000_000), "line 1: over the limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_input_is_named(name, content, message):
    with command_line(), pytest.raises(InputError, match=message):
        read(saved(name, content))


def test_an_edited_file_is_not_served_from_the_cache():
    assert Corpus.read(saved("a.txt", "one\ntwo\none")).counts == {"read": 3, "duplicate": 1, "empty": 0}
    assert sorted(Corpus.read(saved("a.txt", "one\nsix\none")).as_list()) == ["one", "six"]
