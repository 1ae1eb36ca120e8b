"""A site's newest verified error, from whichever lead verified last.

Errors are taken to fade exponentially, at the rate at which they did from one reading to the next in
training. So a reading that is older than usual counts for less, and leaves some doubt about the newest.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.features.recent import Recent, recent_errors
from forecast_recal.core.numerics import masked
from forecast_recal.core.screening.history import ErrorLimits, Judged, Past
from forecast_recal.core.spec import ModelSpec

_DEVIATION = np.sqrt(np.pi / 2)  # of normal errors, over their mean size
_CORRELATIONS = (1e-300, 0.999)  # that give errors a finite life


class Verified(NamedTuple):
    """Past cases, ``(series, case)``. For a site, they are those of all its leads, the longest first."""

    error: Array  # beyond its series' slowest mean error, in usual sizes. So all leads' are comparable.
    known: Array
    counts_from: Array  # see `Judged`
    counts_until: Array

    @classmethod
    def of(cls, past: Past, judged: Judged, limits: ErrorLimits, spec: ModelSpec) -> "Verified":
        """`limits` has one entry for each series."""
        slow = Recent.of(recent_errors(past, judged, limits, judged.counts_from, spec)).error[:, -1]
        error = (past.observation - past.mean - slow) / limits.usual_error_size[:, None]
        limit = spec.constants.error_limit
        return cls(np.clip(error, -limit, limit), past.known, judged.counts_from, judged.counts_until)

    def newest(self, times: Array) -> tuple[Array, Array]:
        """The error that was newest at ``times: (site, time)``, and when it became known; else NaN."""
        order = np.argsort(self.counts_from, axis=1, kind="stable")
        ordered = take_rows(self.counts_from, order)
        count = np.array([np.searchsorted(*each, side="right") for each in zip(ordered, times, strict=True)])
        rows = take_rows(order, count - 1)
        counts = (count > 0) & (times < take_rows(self.counts_until, rows))
        error, known = (np.where(counts, take_rows(each, rows), np.nan) for each in (self.error, self.known))
        return error, known


class Persistence(NamedTuple):
    """What a training shows of each site's newest errors, ``(site,)``, in seconds."""

    usual_age: Array  # when a run is issued
    life: Array  # in which an error fades by e

    @classmethod
    def of(cls, verified: Verified, issue: Array) -> "Persistence":
        """From each run's newest error, and the one that would have stood in for it."""
        error, known = verified.newest(issue)
        error_before, known_before = verified.newest(np.nextafter(known, -np.inf))
        has_both = ~np.isnan(error + error_before)
        squares = masked.mean(error**2 + error_before**2, has_both) / 2
        correlation = masked.mean(error * error_before, has_both) / (squares + 1e-300)
        life = masked.median(known - known_before) / -np.log(np.clip(correlation, *_CORRELATIONS))
        return cls(masked.median(issue - known), life)


class Latest(NamedTuple):
    """What is known to each case of its site's error at the usual age, ``(group, case)``."""

    error: Array  # the expected one
    doubt: Array  # its standard deviation: zero, unless the reading is late
    life: Array

    @classmethod
    def at(cls, issue: Array, verified: Verified, persistence: Persistence) -> "Latest":
        """For the runs of ``issue: (site, time)``."""
        error, known = verified.newest(issue)
        usual_age, life = (each[:, None] for each in persistence)
        overdue = np.maximum(issue - known - usual_age, 0)
        kept = np.where(np.isnan(error), 0.0, np.exp(-overdue / life))
        doubt = _DEVIATION * np.sqrt(1 - kept**2)
        return cls(*np.broadcast_arrays(np.nan_to_num(error) * kept, doubt, life))

    @classmethod
    def of(cls, columns: Array) -> "Latest":
        """Name the parts of ``columns: (group, case, item)``."""
        return cls(*np.moveaxis(columns, 2, 0))

    def after(self, lead: Array) -> "Latest":
        """What is left of it at each case's lead. So pooled leads can share one coefficient."""
        kept = np.nan_to_num(np.exp(-np.abs(lead) / self.life))
        return Latest(np.nan_to_num(self.error) * kept, np.nan_to_num(self.doubt) * kept, self.life)
