import csv
import json
from pathlib import Path

import numpy as np
import pytest

from hf_pairs.reports.plots import _pair_figures
from hf_pairs.reports.run import PairEvidence


@pytest.mark.parametrize(("threshold", "point"), [(0.21, [[0.5, 1.0]]), (0.89, [[0.0, 0.5]]), (0.95, [])])
def test_the_report_marks_the_point_that_the_threshold_gives(threshold, point):
    predictions, targets = np.array([0.9, 0.88, 0.87, 0.2, 0.19, 0.88]), np.array([1, 0, 1, 0, 0, 0])
    evidence = PairEvidence("test", [0, 1], threshold, predictions, targets, [])
    assert dict(_pair_figures(evidence))["ROC curve"].lines[1].get_xydata().tolist() == point


def test_the_confusion_matrix_has_true_classes_as_rows():
    evidence = PairEvidence("test", ["a", "b", "c"], 0.5, np.eye(3)[[1, 1, 0]], np.array([0.0, 0.0, 0.0]), [])
    axes = dict(_pair_figures(evidence))["Confusion matrix"]
    assert axes.images[0].get_array().tolist() == [[1, 2, 0], [0, 0, 0], [0, 0, 0]] and axes.get_ylabel() == "true"


def test_texts_stay_text(cli, tiny, classifier_folder):
    risky = ["<script>alert(1)</script>", "=SUM(A1)", "@cmd", "-2+3"]
    rows = [
        {"text_a": f"{risky[n % 4]} {n} <script>", "text_b": risky[n % 3], "label": ["<b>$x$", "$^"][n % 2]}
        for n in range(60)
    ]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = cli("predict", "--model", classifier_folder, "--input", "a.jsonl").rows
    assert [row["text_a"] for row in found] == [row["text_a"] for row in rows]
    cli("predict", "--model", classifier_folder, "--input", "a.jsonl", "--output", "a.csv")
    cells = [row[1] for row in csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines())]
    assert cells[1:4] == [risky[0], "'=SUM(A1)", "'@cmd"]
    for verb, plots, own in (("tsdae", 2, []), ("pair-cls", 6, ["--test_file", "a.jsonl", "--positive_label", "$^"])):
        cli(
            verb,
            "--model_name_or_path",
            tiny(),
            "--train_file",
            "a.jsonl",
            "--max_steps",
            2,
            "--output_dir",
            verb,
            *own,
        )
        page = Path(verb, "report.html").read_text()
        assert (
            "&lt;script&gt;" in page
            and "<script" not in page
            and "<b>$" not in page
            and "//" not in page.partition("<img")[0]
        )
        assert page.count('src="data:image/svg+xml') == page.count("src=") == plots
