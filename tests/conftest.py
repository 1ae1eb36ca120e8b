from pathlib import Path

import pytest
import xarray as xr
from hypothesis import settings

from forecast_recal import simulate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real forecasts belong to others and are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def real(data_dir):
    """Load a real data set by name."""
    return lambda name: xr.load_dataset(data_dir / f"{name}.nc", decode_timedelta=True)


@pytest.fixture
def weather():
    """A small simulated forecast (time, lead_time, station, member) and its observation (time, station)."""
    return simulate.temperature(times=200, leads=3, stations=2, members=11)
