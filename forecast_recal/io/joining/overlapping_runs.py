"""Joining files that may be runs, although they state no issue time."""

from collections.abc import Sequence
from dataclasses import replace

import xarray as xr

from forecast_recal.errors import InputError, note
from forecast_recal.io.joining.by_label import Overlap, join
from forecast_recal.io.joining.pieces import Piece
from forecast_recal.labelled.labels import show_label
from forecast_recal.labelled.prepare import preparation
from forecast_recal.labelled.roles import Dims, as_dimension
from forecast_recal.labelled.time import runs, times


def join_runs(pieces: Sequence[Piece], dims: Dims, side: str) -> xr.DataArray:
    """As `join`. Forecasts whose times overlap are runs, issued on the dates that those count from.

    Only the overlap shows that: any file that xarray writes counts from its own first time.
    """
    try:
        return join(pieces, dims)
    except Overlap as overlap:
        if side == "observation" or not all(runs.bare_times(piece.data, dims) for piece in pieces):
            raise
        if not (issued := _as_runs(pieces, overlap, dims, side)):
            raise InputError(
                f"{overlap.problem} If they are different runs, give each file its issue time, as the scalar "
                "coordinate 'forecast_reference_time'. If one repeats the other, leave it out."
            ) from None
    data = join(issued, dims)
    first = show_label(issued[0].data[runs.ISSUE].values[()])
    note(
        f"{pieces[0].path} and the other files overlap, and state no issue time. Each is taken as issued on "
        f"the date in the units of its times: the first on {first}. If "
        "that is only its first valid time, give each file the scalar coordinate 'forecast_reference_time'."
    )
    return preparation.noted(data, data, issued_at_origin=True)


def _as_runs(pieces: Sequence[Piece], overlap: Overlap, dims: Dims, side: str) -> list[Piece]:
    """None at all, unless the dates that their times count from can be those of different runs."""
    issued = []
    leads: dict[float, set[float]] = {}
    for piece in pieces:
        if (run := runs.issued_at_origin(piece.data, dims)) is None:
            return []
        issued.append(replace(piece, data=run))
        issue = float(times.to_numbers(run[runs.ISSUE])[0])
        leads.setdefault(issue, set()).update(times.lead_numbers(run[runs.LEAD])[0].values)
    if len(leads) < 2 or not all(leads.values()):
        return []
    shares_leads = max(0, *map(min, leads.values())) <= min(map(max, leads.values()))
    # Forecasts with the same leads in all files are runs, whatever they hold. Covariates may be observed.
    is_plain = side == "forecast" and len(set(map(frozenset, leads.values()))) == 1
    return issued if shares_leads and (is_plain or not _is_repeat(overlap, dims)) else []


def _is_repeat(overlap: Overlap, dims: Dims) -> bool:
    """Whether both files hold the same values there, as two parts of one record do. Zeros show nothing."""
    both = [as_dimension(piece.data, str(runs.bare_times(piece.data, dims))) for piece in overlap.pieces]
    first, second = (each.variable.fillna(0) for each in xr.align(*both, join="inner", copy=False))
    return bool(first.any() and (first == second).all())
