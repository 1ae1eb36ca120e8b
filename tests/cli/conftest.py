import shlex
import shutil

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


@pytest.fixture(scope="module")
def folder(small, tmp_path_factory):
    """Holds the `small` pair as f.nc and o.nc. A file of tests may add to it, or replace it."""
    folder = tmp_path_factory.mktemp("inputs")
    fr.write(small[0], folder / "f.nc")
    fr.write(small[1], folder / "o.nc")
    return folder


@pytest.fixture(autouse=True)
def inside(folder, tmp_path, monkeypatch):
    """Works in a copy of the `folder`."""
    monkeypatch.chdir(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
