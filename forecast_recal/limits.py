"""The sizes of input that the package takes. Each is checked before anything of that size is allocated."""

from collections.abc import Hashable, Mapping
from math import prod

from forecast_recal.errors import InputError

MEMBERS = 10_000  # and quantile levels that are asked for
MIN_CASES = 30  # in a group with a fit of its own. One on fewer would mostly learn their noise.
CASES_PER_GROUP = 20_000_000
RESULT_VALUES = 500_000_000  # distances between pairs, or atoms, in memory at once: 4 GB as float64
CATEGORIES = 64
SOURCES = 8  # Each costs two more fits.
YEARS = 300  # in a cross-validation, each of which costs a fit
TABLE_CELLS = 250_000_000  # Tables are held in memory: 2 GB as float64.
CSV_CHARACTERS = 500_000_000
SPARSE_CELLS = 10_000_000  # Past this size, an array must be filled to at least one part in SPARSE_RATIO.
SPARSE_RATIO = 20


def refuse_above(found: int, limit: int, what: str, advice: str) -> None:
    """Raise an `InputError` if `found` is past `limit`."""
    if found > limit:
        raise InputError(f"Found {found:,} {what}; the limit is {limit:,}. {advice}")


def refuse_sparse(sizes: Mapping[Hashable, int], values: int, what: str) -> None:
    """Raise an `InputError` if a few `values` would be spread over a huge array of `sizes`."""
    cells = prod(sizes.values())
    if cells > max(SPARSE_CELLS, SPARSE_RATIO * values):
        shape = " × ".join(f"{size:,} {dim}" for dim, size in sizes.items())
        raise InputError(
            f"{what} would spread {values:,} values over {shape} = {cells:,} cells; the limit is "
            f"{SPARSE_RATIO} cells per value. Round the times to a common schedule, or split the series."
        )
