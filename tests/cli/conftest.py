import shlex

import pytest
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.cli import main


@pytest.fixture(scope="session")
def run():
    """Runs a command line, which must end with the exit `status`."""

    def invoke(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return invoke


@pytest.fixture(scope="module")
def small():
    return simulate.temperature(times=80, leads=2, stations=2, members=10)


@pytest.fixture
def small_files(small, tmp_path, monkeypatch):
    """Works in a new folder, which holds the `small` pair as f.nc and o.nc."""
    monkeypatch.chdir(tmp_path)
    fr.write(small[0], "f.nc")
    fr.write(small[1], "o.nc")
