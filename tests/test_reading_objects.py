"""What notebook users pass is read as its rows, or refused."""

import io
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import datasets
import numpy as np
import pandas
import pyarrow
import pytest

from hf_pairs import InputError, Texts, read_table
from hf_pairs.data.labels import LabelSet
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.texts import as_texts

TEXTS = ["My parcel is late", "", "I want a refund"]
CELLS = [text or None for text in TEXTS]
COLUMNS = {"text": CELLS, "price": [1.5, 2.0, 3.0]}
DATASET = datasets.Dataset.from_dict(COLUMNS)
Ticket = namedtuple("Ticket", "price text")


class OnlySpeaksArrow:
    """All that is used of a polars table."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pyarrow.table(COLUMNS).__arrow_c_stream__(requested_schema)


SOURCES = {
    "Dataset": lambda: DATASET,
    "a Dataset's column": lambda: DATASET["text"],
    "streamed Dataset": lambda: DATASET.to_iterable_dataset(),
    "DatasetDict": lambda: datasets.DatasetDict(test=DATASET.select([2]), train=DATASET),
    "dict of lists": lambda: COLUMNS,
    "dict of arrays": lambda: {name: np.array(cells) for name, cells in COLUMNS.items()},
    "dict of Series": lambda: dict(pandas.DataFrame(COLUMNS)),
    "dict of dicts": lambda: pandas.DataFrame(COLUMNS).to_dict(),
    "DataFrame": lambda: pandas.DataFrame(COLUMNS),
    "Series with NA": lambda: pandas.Series(CELLS, dtype="string", name="id"),
    "categories": lambda: pandas.Series(CELLS, dtype="category"),
    "array": lambda: np.array(TEXTS),
    "array of one column": lambda: np.array(TEXTS).reshape(-1, 1),
    "array with fields": lambda: pandas.DataFrame(COLUMNS).to_records(),
    "Arrow table": lambda: pyarrow.table(COLUMNS),
    "Arrow column": lambda: pyarrow.array(CELLS),
    "Arrow stream": OnlySpeaksArrow,
    "generator": lambda: (text for text in CELLS),
    "named tuples": lambda: [Ticket(1, text) for text in CELLS],
    "NaN": lambda: [text or np.float32("nan") for text in TEXTS],
    "NA": lambda: [text or pandas.NA for text in TEXTS],
    "NaT": lambda: [{"text": text or pandas.NaT} for text in TEXTS],
    "NumPy's NaT": lambda: [{"text": text or np.datetime64("NaT", "ns")} for text in TEXTS],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_source_gives_its_rows(kind):
    assert Texts.read(SOURCES[kind]()).texts == TEXTS
    assert as_texts(SOURCES[kind]()) == TEXTS


def test_strings_to_encode_are_kept_exactly():
    exact = [" spaces ", "", "a.csv"]
    for source in (exact, tuple(exact), np.array(exact), pandas.Series(exact), iter(exact)):
        assert as_texts(source) == exact
    assert as_texts([]) == []
    assert as_texts(pandas.DataFrame({"id": [1, 1], "text": [None, None]})) == ["", ""]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (datasets.DatasetDict(test=DATASET), "no split named 'train'.*'test'"),
        ({"text": ["a", "b"], "id": [1]}, "columns of different lengths"),
        ({}, "is empty"),
        ([], "is empty"),
        (pandas.DataFrame(), "is empty"),
        (None, "of type NoneType"),
        (b"bytes", "of type bytes"),
        (io.StringIO("id,text"), "of type StringIO"),
        (["a", {"text": "b"}], "row 2: found an object"),
        ([object()], "row 1: expected a text"),
        (pandas.DataFrame({"what": ["a b"], "why": ["c d e"]}), r"`text_columns=\['why'\]`"),
        (pandas.Series(["a", "b"], index=[0, 0]), "reset_index"),
    ],
)
def test_what_has_no_one_reading_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        Texts.read(source)


def test_ids_find_the_rows_of_a_frame_again():
    frame = pandas.DataFrame({"text": ["a", "b", "c"]})
    named = frame.set_axis(pandas.Index(["x", "y", "z"], name="ticket"))
    for source in (frame, frame[1:], frame[::-1], named):
        found = Texts.read(source)
        assert source.loc[found.ids, "text"].tolist() == found.texts
    assert Texts.read(named, id_column="ticket").ids == ["x", "y", "z"]
    assert repr(Texts.read(frame.assign(id=[7, 8, 9])).ids) == "[7, 8, 9]"
    assert Texts.read(["a", "b"]).ids == [1, 2]


def test_a_list_of_paths_is_several_files():
    for name in "ab":
        Path(f"{name}.txt").write_text(f"in {name}")
    assert Texts.read(sorted(Path().glob("*.txt"))).texts == ["in a", "in b"]


def test_true_and_false_stay_booleans():
    columns = {"text_a": ["a", "b"], "text_b": ["c", "d"], "label": np.array([True, False])}
    for source in (columns, pandas.DataFrame(columns), datasets.Dataset.from_dict(columns)):
        assert repr(LabelSet.infer(Pairs.read(source)).classes) == "(False, True)"


def test_class_labels_read_as_their_names():
    dataset = datasets.Dataset.from_dict({"premise": ["a"] * 3, "hypothesis": ["b"] * 3, "label": [0, 1, -1]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["entailment", "not_entailment"]))
    dataset.to_parquet("rte.parquet")
    assert Pairs.read(dataset).labels == Pairs.read("rte.parquet").labels == ["entailment", "not_entailment", None]


def test_reading_imports_nothing_heavy():
    DATASET.to_parquet("a.parquet")
    code = "import sys; from hf_pairs import Texts; Texts.read('a.parquet'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pyarrow" in modules and not {"datasets", "torch", "openpyxl", "chardet"}.intersection(modules)


def test_no_progress_bar_goes_into_a_redirected_log(capfd):
    Path("repository").mkdir()
    pandas.DataFrame(COLUMNS).to_parquet("repository/train.parquet")
    datasets.enable_progress_bars()  # a training command in this process may have turned them off
    assert len(list(read_table("hub:repository"))) == 3
    assert "Generating" not in capfd.readouterr().err and not datasets.are_progress_bars_disabled()
