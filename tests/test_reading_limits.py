"""Damaged files end in a table or an `InputError`, and huge ones are refused quickly."""

import gzip
import io
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from hf_pairs import InputError, Texts, read_table
from hf_pairs.data.labels import LabelSet
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.writing import write_rows

CASES = Path(__file__).parent / "cases" / "files"
PIECES = [bytes([byte]) for byte in b'"",,;;\t\t|\n\n\r\\{}[]:0 \0\xff']
PIECES += [b"text", b"id", b"label", b"null", b"1e999", b"\xef\xbb\xbf", b"\\ud83d", b"[]", b"{}", b"sep=;\n"]
ROWS = [{"id": n, "sentence1": f'Text "{n}", é', "sentence2": "Two\nlines", "label": n % 2} for n in range(4)]


def mutated(content, generator):
    content = bytearray(content)
    for _ in range(generator.randint(1, 5)):
        start = generator.randint(0, len(content))
        end = start + generator.choice([0, 0, 1, 1, 3, 10, 60, len(content)])
        content[start:end] = generator.choice([b"", generator.randbytes(1), *PIECES])
    return bytes(content)


def with_member(content, member, change):
    """A workbook with one of its parts changed."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(member) else old.read(name))
    return packed.getvalue()


def damaged(name, content, generator):
    if name.endswith(".xlsx") and generator.random() < 0.7:
        member = generator.choice(["sheet1.xml", "workbook.xml", "styles.xml"])
        return with_member(content, member, lambda xml: mutated(xml, generator))
    if name.endswith(".parquet"):
        content = bytearray(content)
        content[generator.randrange(len(content))] = generator.randrange(256)
        return bytes(content)
    return mutated(content, generator)


def is_read(name, generator):
    """Whether the file is a table. Any error but an `InputError` fails the test."""
    try:
        table = read_table(name, generator.choice([(), (), ["text"], ["2"]]), no_header=generator.random() < 0.1)
        write_rows((row.cells for row in table), "copy.jsonl", ())
    except InputError:
        return False
    for use in (Texts.read, lambda table: LabelSet.infer(Pairs.read(table))):
        try:
            use(table)
        except InputError as error:
            assert name in str(error)
    return True


@pytest.mark.parametrize("seed", [0])
def test_a_damaged_file_is_a_table_or_an_input_error(seed):
    samples = {path.name: path.read_bytes() for path in sorted(CASES.glob("[a-z]*"))}
    for name in ("own.csv", "own.tsv", "own.jsonl", "own.xlsx", "own.parquet"):
        write_rows(ROWS, name, list(ROWS[0]))
        samples[name] = Path(name).read_bytes()
    samples["own.csv.gz"] = gzip.compress(samples["own.csv"], mtime=0)
    generator = random.Random(seed)
    outcomes = []
    for name, content in samples.items():
        for _ in range(25):
            Path(name).write_bytes(damaged(name, content, generator))
            outcomes.append(is_read(name, generator))
    assert 0.2 < sum(outcomes) / len(outcomes) < 0.8


REFUSE_UNDER_A_CAP = """
import resource, sys, time
import openpyxl, pyarrow.parquet
from hf_pairs import InputError, Texts
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for name in sys.argv[1:]:
    start = time.process_time()
    try:
        Texts.read(name)
    except InputError as error:
        print(error if time.process_time() - start < 10 else "slow")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_what_is_over_a_limit_is_refused_within_seconds_under_a_cap_on_memory():
    write_rows([{"text": "a"}], "small.xlsx", ["text"])

    def sheet_with(rows):
        small = Path("small.xlsx").read_bytes()
        return with_member(small, "sheet1.xml", lambda xml: xml.replace(b"</sheetData>", rows + b"</sheetData>"))

    repeated = pyarrow.DictionaryArray.from_arrays([0] * 50_000, ["a" * 900_000])
    pyarrow.parquet.write_table(pyarrow.table({"text": repeated}), "bomb.parquet", store_schema=False)
    files = {
        "wide.csv": (b"a," * 4_000_000 + b"\n", "cells in a row"),
        "late.csv": (b"id,text\n" + b"1,a\n" * 300 + b"," * 9_000_000, "cells in a row"),
        "wide.jsonl": (b"[" + b"0," * 4_000_000 + b"0]", "cells in a row"),
        "bomb.txt.gz": (gzip.compress(b"a\n" * 5_000_000) * 200, "unpacks to over"),
        "wide.xlsx": (sheet_with(b"<row>" + b"<c/>" * 5_000_000 + b"</row>"), "cells in a row"),
        "sparse.xlsx": (sheet_with(b'<row><c r="XFD3"/></row>' * 100_000), "cells in a sheet"),
        "bomb.xlsx": (sheet_with(b" " * 101_000_000), "unpacks to over"),
        "bomb.parquet": (Path("bomb.parquet").read_bytes(), "unpacks to over"),
    }
    for name, (content, _) in files.items():
        Path(name).write_bytes(content)
    result = subprocess.run([sys.executable, "-c", REFUSE_UNDER_A_CAP, *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line, (name, (_, message)) in zip(result.stdout.splitlines(), files.items(), strict=True):
        assert line.startswith(name) and message in line
