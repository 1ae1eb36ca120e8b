import logging
from logging.handlers import BufferingHandler

import numpy as np
import pytest
import xarray as xr


@pytest.fixture(autouse=True)
def _logged(request):
    """Sound values must all be used, so a test that has one left out has to ask for the `notes`."""
    logger, handler = logging.getLogger("forecast_recal"), BufferingHandler(10**6)
    logger.addHandler(handler)
    yield handler.buffer
    logger.removeHandler(handler)
    if "notes" not in request.fixturenames:
        assert not [each.getMessage() for each in handler.buffer if "Left out" in each.getMessage()]


@pytest.fixture
def notes(_logged):
    """Gives the notes since it was last called, one to a line."""

    def take():
        lines = [each.getMessage() for each in _logged]
        _logged.clear()
        return "\n".join(lines)

    return take


@pytest.fixture(scope="session")
def flagged():
    """Gives the cases of a result that have the flag of some name."""

    def cases(result, name):
        quality = result.quality.reset_coords(drop=True)
        return quality & quality.flag_masks[quality.flag_meanings.split().index(name)] > 0

    return cases


@pytest.fixture(scope="session")
def assert_flags(flagged):
    """Checks that each named flag is on exactly the given cases, and that there is no other."""

    def check(result, **expected):
        names = result.quality.flag_meanings.split()
        assert set(expected) <= set(names)
        for name in names:
            found, wanted = flagged(result, name), xr.DataArray(expected.get(name, False))
            wanted = wanted.variable.set_dims(found.sizes).transpose(*found.dims)
            np.testing.assert_array_equal(found, wanted, err_msg=name)

    return check
