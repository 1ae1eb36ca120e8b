"""Recalibrate and verify ensemble forecasts, in xarray."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from forecast_recal import accessor as accessor
from forecast_recal.errors import InputError as InputError
from forecast_recal.errors import RecalWarning as RecalWarning

if TYPE_CHECKING:
    from forecast_recal import simulate as simulate
    from forecast_recal.cases.accumulation import deaccumulate as deaccumulate
    from forecast_recal.cases.combining import combine as combine
    from forecast_recal.cases.conversion import convert_units as convert_units
    from forecast_recal.cases.pairing import pair as pair
    from forecast_recal.cases.sites import at_sites as at_sites
    from forecast_recal.core.methods.anchored import Anchored as Anchored
    from forecast_recal.core.methods.ckme import CKME as CKME
    from forecast_recal.core.methods.emos import EMOS as EMOS
    from forecast_recal.io.layouts import to_frame as to_frame
    from forecast_recal.io.reading import open_covariates as open_covariates
    from forecast_recal.io.reading import open_forecast as open_forecast
    from forecast_recal.io.reading import open_observation as open_observation
    from forecast_recal.io.writing import write as write
    from forecast_recal.recalibration.backtesting import backtest as backtest
    from forecast_recal.recalibration.cross_validation import cross_validate as cross_validate
    from forecast_recal.recalibration.distribution import Distribution as Distribution
    from forecast_recal.recalibration.distribution import DistributionSet as DistributionSet
    from forecast_recal.recalibration.fitting import fit as fit
    from forecast_recal.recalibration.model import Model as Model
    from forecast_recal.recalibration.model import load as load
    from forecast_recal.report import plot as plot
    from forecast_recal.report.page import write_report as write_report
    from forecast_recal.verification.calibration import calibration_test as calibration_test
    from forecast_recal.verification.climatology import climatology as climatology
    from forecast_recal.verification.comparison import compare as compare
    from forecast_recal.verification.decomposition import decompose as decompose
    from forecast_recal.verification.distances import energy_distance as energy_distance
    from forecast_recal.verification.distances import energy_kernel as energy_kernel
    from forecast_recal.verification.distances import pairwise_energy_distance as pairwise_energy_distance
    from forecast_recal.verification.evaluation import evaluate as evaluate
    from forecast_recal.verification.events import brier_score as brier_score
    from forecast_recal.verification.events import threshold_weighted_crps as threshold_weighted_crps
    from forecast_recal.verification.histograms import pit_histogram as pit_histogram
    from forecast_recal.verification.histograms import rank_histogram as rank_histogram
    from forecast_recal.verification.quantile_scores import quantile_score as quantile_score
    from forecast_recal.verification.quantile_scores import weighted_interval_score as weighted_interval_score
    from forecast_recal.verification.scores import crps as crps
    from forecast_recal.verification.scores import energy_score as energy_score
    from forecast_recal.verification.scores import log_score as log_score
    from forecast_recal.verification.scores import variogram_score as variogram_score

__version__ = version("forecast-recal")

# Names load on first use, so that importing the package does not import Numba or Matplotlib.
_HOMES = {
    "cases.accumulation": ["deaccumulate"],
    "cases.combining": ["combine"],
    "cases.conversion": ["convert_units"],
    "cases.pairing": ["pair"],
    "cases.sites": ["at_sites"],
    "core.methods.anchored": ["Anchored"],
    "core.methods.ckme": ["CKME"],
    "core.methods.emos": ["EMOS"],
    "io.layouts": ["to_frame"],
    "io.reading": ["open_covariates", "open_forecast", "open_observation"],
    "io.writing": ["write"],
    "recalibration.backtesting": ["backtest"],
    "recalibration.cross_validation": ["cross_validate"],
    "recalibration.distribution": ["Distribution", "DistributionSet"],
    "recalibration.fitting": ["fit"],
    "recalibration.model": ["Model", "load"],
    "report.page": ["write_report"],
    "verification.calibration": ["calibration_test"],
    "verification.climatology": ["climatology"],
    "verification.comparison": ["compare"],
    "verification.decomposition": ["decompose"],
    "verification.distances": ["energy_distance", "energy_kernel", "pairwise_energy_distance"],
    "verification.evaluation": ["evaluate"],
    "verification.events": ["brier_score", "threshold_weighted_crps"],
    "verification.histograms": ["pit_histogram", "rank_histogram"],
    "verification.quantile_scores": ["quantile_score", "weighted_interval_score"],
    "verification.scores": ["crps", "energy_score", "log_score", "variogram_score"],
}
_MODULES = {"plot": "report.plot", "simulate": "simulate"}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOME_OF, "InputError", "RecalWarning", *_MODULES])

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"{__name__}.{_MODULES[name]}")
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
