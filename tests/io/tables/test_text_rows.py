"""The cells and the line numbers that a text table gives, whatever falls on the edge of a block."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecast_recal.io.options import ReadOptions
from forecast_recal.io.tables.text import files
from forecast_recal.io.tables.text.parsing import read_csv

TITLES = ["time", "site", "note"]
CELLS = st.text('a7.ü€,"\n', min_size=1, max_size=40).filter(str.strip)
FILLERS = ["", ",,", '"","",""', "# a note", "time,site,note", '"time","site","note"']


def cells_of(path):
    return read_csv(path, [lambda title: title == "time"], lambda title: True, ReadOptions()).frame


@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3) | st.sampled_from(FILLERS), max_size=12),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(1, 200),
)
def test_what_the_csv_module_writes_is_read_with_its_lines(tmp_path_factory, rows, quoting, newline, block):
    text, expected = io.StringIO(), {}
    writer = csv.writer(text, quoting=quoting, lineterminator="\n")
    for row in [TITLES, ["2024", "a", "b"], *rows]:
        if isinstance(row, str):
            text.write(f"{row}\n")
        else:
            writer.writerow(row)
            expected[text.getvalue().count("\n")] = [cell.replace("\n", newline) for cell in row]
    del expected[1]
    path = tmp_path_factory.mktemp("rows") / "table.csv"
    path.write_text(text.getvalue(), "utf-8", newline=newline)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK_CHARACTERS", block)
        frame = cells_of(path)
    assert dict(zip(frame.index, frame.to_numpy().tolist(), strict=True)) == expected


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33])
def test_late_labels_that_differ_in_their_last_byte_stay_apart(tmp_path, size):
    sites = ["0"] * 500 + ["1".zfill(size), "2".zfill(size)]
    (path := tmp_path / "table.csv").write_text("time,site\n" + "".join(f"2024,{site}\n" for site in sites))
    assert cells_of(path)["site"].tolist() == sites
