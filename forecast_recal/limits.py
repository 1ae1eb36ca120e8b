"""The largest inputs that the package takes. Each is checked before anything of that size is allocated."""

from forecast_recal.errors import InputError

MEMBERS = 10_000
CASES_PER_GROUP = 20_000_000
PAIRWISE_ENTRIES = 500_000_000  # 4 GB as float64
CATEGORIES = 64


def refuse_above(found: int, limit: int, what: str, advice: str) -> None:
    """Raise an `InputError` if `found` is past `limit`."""
    if found > limit:
        raise InputError(f"Found {found:,} {what}; the limit is {limit:,}. {advice}")
