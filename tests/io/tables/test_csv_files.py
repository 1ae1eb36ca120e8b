"""The cells and the line numbers that a text table gives, whatever falls on the edge of a block."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import forecast_recal as fr
from forecast_recal.errors import InputError
from forecast_recal.io.read_options import ReadOptions
from forecast_recal.io.tables import csv_files

TITLES = ["time", "site", "note"]
CELLS = st.text('a7.ü€,"\n', min_size=1, max_size=40).filter(str.strip) | st.text("a7", min_size=1)
FILLERS = ["", ",,", '"","",""', "# a note", "time,site,note", '"time","site","note"']


def cells_of(path):
    return csv_files.read_csv(path, "observation", ReadOptions(where={"note": "any"})).frame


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
            expected[text.getvalue().count("\n")] = row
    del expected[1]
    path = tmp_path_factory.mktemp("rows") / "table.csv"
    path.write_text(text.getvalue(), "utf-8", newline=newline)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_files, "_BLOCK_CHARACTERS", block)
        frame = cells_of(path)
    assert dict(zip(frame.index, frame.to_numpy().tolist(), strict=True)) == expected


@pytest.mark.parametrize("row", ['2024,a,"open', '2024,"a,open', '2024,a,b,"open'])
@pytest.mark.parametrize("later", ["", "2025,a,b\n", '2025,a,"b"\n', "2025,a,b\n" * 200_000], ids=len)
def test_an_open_quote_is_refused_at_its_line(tmp_path, row, later):
    (path := tmp_path / "table.csv").write_text(f"time,site,note\n2023,a,b\n{row}\n{later}")
    with pytest.raises(InputError, match=r"line 3\b.*quote"):
        cells_of(path)


def test_a_quoted_cell_may_follow_a_space(tmp_path):
    (path := tmp_path / "table.csv").write_text('time, site, note\n2024, "Ulm, ""Ost""", "a, "\n')
    assert cells_of(path).to_numpy().tolist() == [["2024", 'Ulm, "Ost"', "a, "]]


@pytest.mark.parametrize("header", ["time,site", "time,site,,"])
def test_rows_may_end_in_any_number_of_separators(tmp_path, header):
    (path := tmp_path / "table.csv").write_text(f"{header}\n1,a,\n2,b\n3,c,,\n4,d,,,\n")
    assert cells_of(path)["site"].to_dict() == {2: "a", 3: "b", 4: "c", 5: "d"}


def test_a_quote_that_an_inch_mark_closes_loses_no_row(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text(
        'date,obs,note\n2024-01-01,1,"rush\n2024-01-02,2,ok\n2024-01-03,3,TV 55"\n2024-01-04,4,x\n'
    )
    with pytest.raises(fr.InputError, match="line 2: a quote takes in the rows up to line 4"):
        fr.open_observation(path)
    path.write_text('date,obs,note\n2024-01-01,1,"rush\nred, green, blue"\n2024-01-02,2,x\n')
    assert fr.open_observation(path).values.tolist() == [1, 2]


def test_amounts_with_fractions_under_a_title_of_series_are_values(tmp_path):
    (tmp_path / "sales.csv").write_text("date,shop,online\n2024-01-01,120.5,3\n2024-01-02,98.25,5\n")
    assert fr.open_observation(tmp_path / "sales.csv", "online").values.tolist() == [3, 5]
    assert fr.open_covariates(tmp_path / "sales.csv").shop.values.tolist() == [120.5, 98.25]
