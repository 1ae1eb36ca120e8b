"""What the methods that stand on the anchor have in common."""

from typing import Any, ClassVar

import numpy as np

from forecast_recal.core import masked, scores
from forecast_recal.core.anchor.families import Plan
from forecast_recal.core.anchor.fitting import AnchorFit
from forecast_recal.core.compute import Array, batches, run
from forecast_recal.core.features.cases import Cases, Constants, Setup, Term
from forecast_recal.core.methods.protocol import Fit, Fitted
from forecast_recal.core.shape import blend
from forecast_recal.core.shared.lessons import Lessons

_BATCH = 768  # cases whose intermediate results stay in cache


class OnAnchor:
    """A method with a `plan` and a `quantile_function`. Its distribution is atoms on a grid of levels."""

    takes_covariates: ClassVar[bool] = True
    takes_history: ClassVar[bool] = True

    def plan(self, setup: Setup) -> Plan:
        """The anchor's terms and priors."""
        raise NotImplementedError

    def quantile_function(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        """``(group, case, level)``, at any ascending levels."""
        raise NotImplementedError

    def terms(self, setup: Setup) -> tuple[Term, ...]:
        return self.plan(setup).terms

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        return ()

    def quantiles(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        grid, ends = _grid(setup.constants)
        cells, repeat = np.unique(np.searchsorted(ends, levels - 1e-12), return_inverse=True)
        return self._in_batches(state, cases, grid[cells], setup)[..., repeat]

    def atom_count(self, setup: Setup) -> int:
        return len(_grid(setup.constants)[0])

    def distribution(self, state: Any, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        grid, ends = _grid(setup.constants)
        return self._in_batches(state, cases, grid, setup), np.diff(ends, prepend=0.0)

    def _in_batches(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        def work(rows: slice) -> Array:
            return self.quantile_function(state, cases.select(slice(None), rows), levels, setup)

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
