"""Progress bars for long work, on a terminal and in notebooks."""

import sys
import warnings
from typing import Any


def bar(total: int, label: str | None, unit: str = "group") -> Any:
    """A bar on standard error that appears once the work has taken two seconds; none without a label."""
    with warnings.catch_warnings(action="ignore"):  # Without ipywidgets, tqdm warns and draws text.
        from tqdm.auto import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(total=total, desc=label, unit=unit, delay=2, leave=False, disable=not (watched and label))


def compute(collection: Any, label: str) -> Any:
    """Compute a dask collection, or an xarray object, on the active scheduler while showing progress."""
    from dask.base import get_scheduler, is_dask_collection, persist
    from dask.callbacks import Callback

    if not is_dask_collection(collection):
        return collection
    client = getattr(get_scheduler(), "__self__", None)
    with bar(0, label, "task") as shown:
        if hasattr(client, "scheduler_info") and not shown.disable:
            from distributed import as_completed, futures_of

            (collection,) = persist(collection)
            shown.total = len(futures := futures_of(collection))
            for _ in as_completed(futures):
                shown.update()

        def start(_: Any, state: Any) -> None:
            shown.total = sum(len(state[key]) for key in ("ready", "waiting", "running"))

        with Callback(start_state=start, posttask=lambda *_: shown.update()):
            return collection.compute()
