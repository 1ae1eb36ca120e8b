"""What the methods that stand on the anchor have in common."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from forecast_recal.core import masked, scores
from forecast_recal.core.anchor.families import Plan
from forecast_recal.core.anchor.fitting import AnchorFit
from forecast_recal.core.compute import Array, batches, run
from forecast_recal.core.features.cases import Cases, Constants, Setup, Term
from forecast_recal.core.methods.protocol import Fit, Fitted
from forecast_recal.core.samples import LEVEL_ROUNDING
from forecast_recal.core.shape import blend
from forecast_recal.core.shared.lessons import Lessons
from forecast_recal.core.tracking import rivals
from forecast_recal.core.tracking.rivals import Adjustment

_BATCH = 768  # cases whose intermediate results stay in cache


class OnAnchor:
    """A method with a `plan` and a `quantile_function`. Its distribution is atoms on a grid of levels."""

    takes_covariates: ClassVar[bool] = True
    takes_history: ClassVar[bool] = True

    def plan(self, setup: Setup) -> Plan:
        """The anchor's terms and priors."""
        raise NotImplementedError

    def quantile_function(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        """``(group, case, level)``, at any ascending levels, on the latent scale."""
        raise NotImplementedError

    def terms(self, setup: Setup) -> tuple[Term, ...]:
        return self.plan(setup).terms

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        return ()

    def quantiles(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        grid, ends = _grid(setup.constants)
        cells, repeat = np.unique(np.searchsorted(ends, levels - LEVEL_ROUNDING), return_inverse=True)
        return self._issued(state, cases, grid[cells], setup)[..., repeat]

    def atom_count(self, setup: Setup) -> int:
        return len(_grid(setup.constants)[0])

    def distribution(self, state: Any, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        grid, ends = _grid(setup.constants)
        return self._issued(state, cases, grid, setup), np.diff(ends, prepend=0.0)

    def rivals(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        """See `tracking.rivals.stack`."""
        assert setup.tracking is not None
        own = _in_batches(lambda batch: self.quantile_function(state, batch, levels, setup), cases)
        return rivals.stack(own, cases, levels, setup, setup.tracking)

    def _issued(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        """The quantiles in the variable's own units, after any tracking."""
        probed = np.union1d(levels, rivals.PROBES)

        def of_batch(batch: Cases) -> Array:
            if setup.tracking is None:
                return setup.bounds.from_latent(self.quantile_function(state, batch, levels, setup))
            stacked = self.rivals(state, batch, probed, setup)
            probes = np.searchsorted(probed, rivals.PROBES)
            tracked = Adjustment.of(batch.adjustment).apply(stacked, probes, setup.tracking)
            return setup.bounds.from_latent(tracked[..., np.searchsorted(probed, levels)])

        return _in_batches(of_batch, cases)


def _in_batches(function: Callable[[Cases], Array], cases: Cases) -> Array:
    def work(rows: slice) -> Array:
        return function(cases.select(slice(None), rows))

    return np.concatenate(run(work, batches(cases.present.shape[1], _BATCH)), axis=1)


def result(state: Fitted, fitted: AnchorFit, held_out: Array, lessons: Lessons | None = None) -> Fit[Fitted]:
    """A method's state, the score of its `held_out` quantiles, with what its anchor found."""
    scored = fitted.trial.features.cases
    raw = masked.mean(scores.crps(scored.members, scored.observation), scored.present)
    crps = blend.mean_crps(held_out, fitted.trial)
    return Fit(
        state,
        fitted.residual,
        raw,
        crps,
        fitted.effective_cases,
        fitted.converged,
        fitted.covariate_worth,
        lessons,
    )


def _grid(constants: Constants) -> tuple[Array, Array]:
    """The level of each atom, and the upper end of the levels that it stands for."""
    tail, steps = np.array(constants.grid_tail), constants.grid_steps
    levels = np.concatenate([tail, np.arange(1, steps) / steps, 1 - tail[::-1]])
    return levels, np.append((levels[1:] + levels[:-1]) / 2, 1.0)
