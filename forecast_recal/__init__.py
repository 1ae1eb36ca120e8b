"""Recalibrate and verify ensemble forecasts, in xarray."""

from importlib.metadata import version

import lazy_loader

from forecast_recal import accessor as accessor

__version__ = version("forecast-recal")

# The public names are those in __init__.pyi. Each loads on first use, and with it Numba or Matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
