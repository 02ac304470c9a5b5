"""Files as they are really exported: each is read rightly, or the error shows a flag that works."""

import csv
import json
import logging
import shlex
from pathlib import Path

import openpyxl
import pytest

from hf_pairs import InputError, Texts, read_table
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.reading import read_files
from hf_pairs.errors import command_line

CASES = Path(__file__).parent / "cases" / "files"
LATE, REFUND, CRASH, TWICE = (
    "My parcel is late",
    "I want a refund",
    "The app crashes on start",
    "Card was charged twice",
)
FOUR = [LATE, REFUND, CRASH, TWICE]


@pytest.fixture(autouse=True)
def as_a_command(caplog):
    caplog.set_level(logging.INFO, "hf_pairs")
    with command_line():
        yield


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def texts(path, text_columns=None, **options):
    return Texts.read(read_table(path, text_columns or (), **options), text_columns).texts


def asked(path, read=texts):
    """The flag that the error ends with, and its values."""
    with pytest.raises(InputError, match="for example") as error:
        read(path)
    return shlex.split(str(error.value).partition("for example,")[2].partition(" (or,")[0])


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("data-row-taken-for-header.csv", 4, "Parcel late again"),
        ("real-header-ignored.csv", 4, "Parcel late again"),
        ("long-header.csv", 3, "Login page times out"),
        ("header-of-two-words.csv", 4, LATE),
        ("no-header-chinese.csv", 4, "我的包裹还没有到"),
        ("id-tab-text.txt", 3, LATE),
        ("jira-labels.csv", 3, "Login page times out It spins for a minute,\nthen fails."),
        ("repeated-header.csv", 4, "My parcel is late."),
        ("summary-ignored.csv", 5, "Footer links are broken See the screenshot."),
        ("id-suggested.csv", 9, "Oak bookshelf Five shelves, oiled finish"),
        ("one-column-with-commas.csv", 3, "Hi, my parcel is late and I am cross."),
        ("two-line-text-with-comma.csv", 2, "Hello\nRegards, Anna"),
        ("backslash-quotes.csv", 3, 'The "Save" button is grey'),
        ("own-output-with-apostrophes.csv", 4, "- the parcel is late"),
        ("other-code-page.csv", 4, "Zapomniałem hasła i nie mogę się zalogować."),
        ("polish-latin-2.txt", 3, "Moja paczka się spóźnia"),
        ("chinese-big5.txt", 3, "我的包裹還沒有到"),
        ("half-emoji.jsonl", 3, "My parcel is late."),
        ("hidden-first-sheet.xlsx", 4, LATE),
        ("note-beside-table.xlsx", 2, LATE),
        ("title-and-list-of-texts.json", 4, LATE),
        ("columns-in-other-key-order.json", 2, LATE),
        ("key-case-varies.jsonl", 2, LATE),
    ],
)
def test_an_export_needs_no_flags(name, count, first):
    found = texts(CASES / name)
    assert (len(found), found[0]) == (count, first) and all(found)


@pytest.mark.parametrize(
    "content",
    [
        "text\n{0}\n{1}",
        ",text\n0,{0}\n1,{1}",
        "sep=;\nid;text\n1;{0}\n2;{1}",
        "Summary\n\nid,text\n1,{0}\n2,{1}",
        "Export of March\n\ntext\n{0}\n{1}",
        "Title:,Our export,\nid,text,team\n1,{0},a\n2,{1},b",
        "Exported by,Anna\n\nid,text\n1,{0}\n2,{1}",
        "Report, March\nBy Anna\nPage 1\nid;text\n1;{0}\n2;{1}",
        "Details,,Values\nid,title,price\n1,{0},3\n2,{1},4",
        "id,text,2023,2024\n1,{0},5,6\n2,{1},7,8",
        "ticket_no,What went wrong with your order this time?\n1,{0}\n2,{1}",
        "unique_id,complaint\nab,{0}\ncd,{1}",
        "complaint\n{0}\n{1}",
        "AB-1,{0}\nAB-2,{1}",
        "1, {0}\n2, {1}",
        "abc\t{0}\ndef\t{1}",
        "id,body\n1,{0}\nID,Body\n2,{1}",
        "name,message\nAnna,{0}\nBen,{1}",
        "text,title,description\n{0},a,b\n{1},c,d",
        "text,title\n{0},{0}\n{1},{1}",
        "id,text\n1,{0}\n\ufeffid,text\n2,{1}",
    ],
)
def test_the_table_and_its_text_are_found(content):
    assert texts(saved("a.csv", content.format(LATE, REFUND))) == [LATE, REFUND]


@pytest.mark.parametrize("header", ["Subject,Body", "name,description", "title,text", "title,summary"])
def test_a_title_and_a_body_are_both_text(header):
    found = Texts.read(saved("a.csv", f"product_id,{header}\n7,Kettle,Boils fast\n8,Lamp,"))
    assert found.texts == ["Kettle Boils fast", "Lamp"]
    assert list(found.columns.values()) == [["Kettle", "Lamp"], ["Boils fast", ""]]
    assert [row.cells["product_id"] for row in found.table] == ["7", "8"]


def test_a_wide_export_with_pasted_logs_and_tables():
    table = "||Name||Description||\r\n" + '|a, "b"|c;d\te|\r\n' * 300
    header = ["Summary", "Issue key", "Description", *["Comment"] * 500]
    rows = [[LATE, "A-1", table, *["a stray \0 in Zoë's log"] * 500], [REFUND, "A-2", *[""] * 501]]
    with open("jira.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    assert texts("jira.csv") == [f"{LATE} {table}".replace("\r", "").strip(), REFUND]
    assert texts(saved("a.txt", f"{LATE}\n{REFUND}".encode("utf-16-le"))) == [LATE, REFUND]
    with pytest.raises(InputError, match="line 2: holds NUL bytes"):
        texts(saved("b.txt", f"{LATE}\n" + "\0" * 500))


@pytest.mark.parametrize("form", ["Hi, {}", "Hi,{}", "I paid 1,000 and {}"])
def test_a_comma_in_every_text_cuts_none(form):
    lines = [form.format(text.lower()) for text in FOUR]
    assert texts(saved("a.csv", "\n".join(lines))) == lines


def test_a_data_row_never_outbids_the_header():
    path = saved("a.csv", f"ref,issue,kind\nab,{LATE},Bug\ncd,{REFUND},Question")
    assert asked(path) == ["--text_columns", "issue"]
    assert texts(path, ["issue"]) == [LATE, REFUND]
    assert texts(saved("b.csv", f"{LATE}\nQuestion\n{REFUND}")) == [LATE, "Question", REFUND]


def test_what_the_user_names_settles_the_header():
    path = saved("a.csv", f"Late again\n{LATE}\n{REFUND}")
    with pytest.raises(InputError, match=r"--text_columns 'Late again' if .* or --no_header if"):
        texts(path)
    assert texts(path, ["Late again"]) == [LATE, REFUND]
    assert texts(path, no_header=True) == ["Late again", LATE, REFUND]
    long = "Tell us, in your own words, what went wrong."
    assert texts(saved("b.csv", f"{long}\n{LATE}\n{REFUND}"), [long]) == [LATE, REFUND]
    assert texts(saved("c.csv", f"Report,March\nref,issue\nab,{LATE}"), ["issue"]) == [LATE]
    assert texts(saved("d.csv", f"{LATE}, yes\n{REFUND}, no"), ["2"]) == ["yes", "no"]
    assert texts(saved("e.csv", f"id,text\n1,{LATE}"), ["2"], no_header=True) == ["text", LATE]


def test_a_repeated_column_matters_only_if_it_is_used():
    path = saved("a.csv", f"text,text\n{LATE},{REFUND}")
    with pytest.raises(InputError, match=r"Add --text_columns text for the first, or name 'text \(2\)'"):
        texts(path)
    assert texts(path, ["text"]) + texts(path, ["text (2)"]) == [LATE, REFUND]


def test_an_id_column_is_never_text():
    assert asked(saved("a.csv", f"ticketId,ref,what,who\nsome words,1,{LATE},Anna")) == ["--text_columns", "what"]
    with pytest.raises(InputError, match=r"Name it with --text_columns"):
        texts(saved("b.csv", "id\nab\ncd"))


def test_ids_that_repeat_give_way_to_row_numbers(caplog):
    path = CASES / "repeated-ids.csv"
    assert Texts.read(path).ids == [1, 2, 3]
    assert caplog.records[-1].levelname == "WARNING" and "the rows are numbered from 1" in caplog.text
    assert Texts.read(path, unique_ids=False).ids == ["007", "007", ""]
    with pytest.raises(InputError, match="the id '007' for both row 1 and row 2"):
        Texts.read(path, id_column="id")


def test_quotes_and_backslashes():
    content = r"""id,text
1,"Save \"as\" to C:\temp, please"
2,plain"""
    assert texts(saved("a.csv", content)) == [r'Save "as" to C:\temp, please', "plain"]
    assert texts(saved("b.csv", 'id,text\n0,"Hello\nRegards,Anna"\n1,plain')) == ["Hello\nRegards,Anna", "plain"]
    with pytest.raises(InputError, match="line 3: a quote"):
        texts(saved("c.csv", 'id,text\n1,"one"\n2,"a "b" c"\n3,"three"'))


def test_only_our_own_apostrophes_are_removed():
    assert Texts.read(CASES / "own-output-with-apostrophes.csv").ids == ["-A0", "-A1", "-A2", "-A3"]
    assert texts(saved("a.csv", "text\n'@anna' is her handle")) == ["'@anna' is her handle"]


@pytest.mark.parametrize("before", [99_997, 99_999, 199_997, 200_000])
def test_valid_utf8_is_never_anything_else(before):
    assert texts(saved("a.txt", "a" * before + "éé\nZoë"))[-1] == "Zoë"
    assert texts(saved("b.txt", "<meta charset=koi8-r> +AGE- ~{ Zoë")) == ["<meta charset=koi8-r> +AGE- ~{ Zoë"]


def test_a_guessed_encoding_is_logged_and_a_named_one_names_the_bad_line(caplog):
    path = CASES / "utf8-with-one-stray-byte.txt"
    texts(path)
    assert caplog.records[-1].levelname == "WARNING" and "guessed to be Windows-1252 (--encoding" in caplog.text
    with pytest.raises(InputError, match="line 4: holds bytes that are not utf-8"):
        texts(path, encoding="utf-8")
    assert texts(saved("a.txt", "naïve".encode("mac-roman")), encoding="mac-roman") == ["naïve"]
    for name in ("utf-9", "hex"):
        with pytest.raises(InputError, match=f"--encoding {name} is not an encoding"):
            texts(path, encoding=name)


def test_sheets():
    path = CASES / "two-data-sheets.xlsx"
    assert asked(path) == ["--sheet", "Jan"]
    assert texts(path, sheet="Jan") + texts(path, sheet="2") == FOUR
    with pytest.raises(InputError, match=r"no sheet 'Mar'. Its sheets: 'Jan', 'Feb'"):
        texts(path, sheet="Mar")
    data = [[], [None, "id", "text"], [None, 1, LATE], [None, "id", "text"], [None, 2, REFUND]]
    assert texts(workbook("a.xlsx", Help=[["Read this"], ["It is new."]], Empty=[], Data=data)) == [LATE, REFUND]
    assert texts(workbook("b.xlsx", Data=data, Other=[["ref", "issue"], [1, CRASH]]), ["issue"]) == [CRASH]


def test_a_workbooks_formulas_and_line_breaks(caplog):
    assert texts(CASES / "formulas-and-numbers.xlsx") == ["2024-01-05", "1.1", "True", "", "line1\nline2", "#N/A"]
    assert "1 formula(s) have no stored value" in caplog.text


def test_nested_fields_can_be_named():
    path = CASES / "nested-field.json"
    assert asked(path) == ["--text_columns", "fields.text"]
    assert texts(path, ["fields.text"]) == [LATE, REFUND]


@pytest.mark.parametrize(
    "value",
    [
        {"count": 2, "data": {"items": [{"text": LATE}, {"text": REFUND}]}},
        {"rows": [{"text": LATE}, {"text": REFUND}], "tags": ["a", "b"]},
        {"columns": ["id", "text"], "index": [0, 1], "data": [[1, LATE], [2, REFUND]]},
        {"a": {"text": LATE}, "b": {"text": REFUND}},
        {"source": "mail", "id": [1, 2], "text": [LATE, REFUND]},
    ],
)
def test_the_rows_in_a_json_object(value):
    assert texts(saved("a.json", json.dumps(value))) == [LATE, REFUND]


def test_json_that_could_mislead():
    assert texts(saved("a.json", json.dumps({"text": LATE, "tags": ["a", "b"]}))) == [LATE]
    assert texts(saved("b.jsonl", json.dumps([{"text": LATE}, {"text": REFUND}], indent=1))) == [LATE, REFUND]
    assert texts(CASES / "half-emoji.jsonl")[1] == "Thanks for the quick help \ufffd"
    late = saved("c.jsonl", '{"text": "a"}\n' * 10_001 + '{"note": "b"}')
    assert texts(late, ["note"])[-1] == "b"
    with pytest.raises(InputError, match="several lists of rows: 'train', 'test'"):
        texts(saved("d.json", json.dumps({"train": [{"text": LATE}], "test": [{"text": REFUND}]})))


def test_our_own_score_is_not_a_label():
    path = CASES / "labelled-duplicates-output.csv"
    assert asked(path, Pairs.read) == ["--label_column", "correct"]
    assert Pairs.read(path, label_column="correct").labels == ["yes", "no", "yes"]


def test_an_error_names_the_file_at_fault_and_the_callers_setting():
    files = [saved("a.csv", "id,title,brand\na1,usb key,lacie"), saved("b.csv", "id,name,brand\ns1,usb stick,lacie")]
    with pytest.raises(InputError, match=r"^b.csv has its text in 'name', but a.csv has it in 'title'"):
        Texts.read(read_files(files))
    with pytest.raises(InputError, match=r"^b.csv has no column 'title'.*--right_columns"):
        Texts.read(read_files(files), ["title"], columns_setting="right_columns")


def test_one_line_says_what_was_read(caplog):
    table = read_table(saved("a.csv", f"Our export\nid,title,body\n1,{LATE},\nid,title,body\n2,{REFUND},Now"))
    Texts.read(table)
    Texts.read(table)
    assert caplog.messages == [
        "Read 2 row(s) of a.csv: text from 'title', 'body'; ids from 'id'; 1 empty cell(s); "
        "skipped 1 row(s) of title above line 2; skipped 1 repeat(s) of the header"
    ]
