"""Labels stay text in CSV output, whichever separator a spreadsheet expects."""

import csv

import numpy as np

from nonlin.cli.predictions import Block, Headings, write_predictions

WRITTEN = {
    "a\r=1+1": "a\r'=1+1",
    "b;@A1": "b;'@A1",
    " +A1": "' +A1",
    "＝1": "'＝1",
    'c"\n,d': 'c"\n,d',
    "-2.5": "-2.5",
    "+": "+",
    "-": "-",
    "+/-": "+/-",
    "-1e-3": "-1e-3",
    "-1+cmd|x": "'-1+cmd|x",
}


def test_no_label_breaks_its_row_or_starts_a_formula(tmp_path):
    write_predictions(
        [Block(np.eye(len(WRITTEN)))], Headings("p", list(WRITTEN)), tmp_path / "a.csv"
    )
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["prediction", *WRITTEN.values()]
