import pytest

import forecast_recal as fr

ROWS = """2024-01-15,2024-01-06,01,12,1.2
2024-01-08,2024-01-06,01,10,1.0
2024-01-08,2024-01-06,US,90,0.9
2024-01-15,2024-01-13,01,7,0.7
2024-01-15,2024-01-13,US,80,0.8
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "observed.csv"


@pytest.mark.parametrize("title", ["as_of", "As Of"])
def test_each_value_is_the_latest_version_whatever_the_order_of_the_rows(path, title):
    path.write_text(f"{title},target_end_date,location,observation,weekly_rate\n{ROWS}")
    observed = fr.open_observation(path, "observation")
    assert observed.transpose(..., "location").values.tolist() == [[12, 90], [7, 80]]


def test_an_earlier_version_can_be_selected(path):
    path.write_text(f"as_of,target_end_date,location,observation,weekly_rate\n{ROWS}")
    observed = fr.open_observation(path, "observation", where={"as_of": "2024-01-08"})
    assert observed.values.ravel().tolist() == [10, 90]


def test_versions_that_cannot_be_told_apart_are_refused(path):
    path.write_text("as_of,date,sales\n2024-01-08,2024-01-06,1\n2024-01-08,2024-01-06,2\n")
    with pytest.raises(fr.InputError, match="cannot be told apart"):
        fr.open_observation(path)
