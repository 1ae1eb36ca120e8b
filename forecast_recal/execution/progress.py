"""Computing and storing lazy data, with a progress bar on a terminal and in notebooks."""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from threading import RLock, current_thread, main_thread
from typing import Any

from tqdm import TqdmWarning

# All threads share the settings of dask and of warnings, so writes that set them take turns.
WRITING = RLock()
_QUIET_SECONDS = 2  # Shorter work needs no bar.


def bar(total: int, label: str | None, unit: str = "group") -> Any:
    """A bar on standard error that appears once the work has taken a while; none without a label."""
    with _without_widget_warning():
        from tqdm.auto import tqdm

    is_task = current_thread() is not main_thread()  # Its scheduler has a bar already.
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        total=total,
        desc=label,
        unit=unit,
        delay=_QUIET_SECONDS,
        leave=False,
        disable=is_task or not (watched and label),
    )


def compute(collection: Any, label: str) -> Any:
    """Compute a dask collection, or an xarray object, on the active scheduler while showing progress."""
    return persist(collection, label).compute() if is_lazy(collection) else collection


def persist(collection: Any, label: str) -> Any:
    """Likewise, but the result stays in its chunks, and on the cluster if there is one."""
    if not is_lazy(collection):
        return collection
    from dask import base

    if not _on_cluster():
        with _counting_tasks(label):
            return base.persist(collection, num_workers=_workers())[0]
    from distributed import as_completed, futures_of

    (collection,) = base.persist(collection)
    futures = futures_of(collection)
    with bar(len(futures), label, "task") as shown:
        for _ in () if shown.disable else as_completed(futures):
            shown.update()
    return collection


def store(dataset: Any, write: Callable[..., Any], label: str) -> None:
    """Call one of a Dataset's writers. Lazy data shows its progress."""
    if not is_lazy(dataset):
        write()
        return
    from dask import config

    if _on_cluster():
        compute(write(compute=False), label)
        return
    # A deferred write would turn the graph's data into tasks. Local schedulers then read all the input first.
    with WRITING:
        pool = _Pool(_workers())
        try:
            with config.set(pool=pool), _counting_tasks(label):
                write()
        finally:  # After a failure, the running tasks still hold the file.
            wait(list(pool.running))


class _Pool(ThreadPoolExecutor):
    """It is never shut down: other threads' work may have found it in dask's configuration."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self.running: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        future = super().submit(function, *args, **options)
        self.running.add(future)
        future.add_done_callback(self.running.discard)
        return future


def is_lazy(collection: Any) -> bool:
    from dask.base import is_dask_collection

    return is_dask_collection(collection)


def _workers() -> int:
    """The threads for a local scheduler: those that dask was given, and no more than the package may use."""
    from dask import config, system

    from forecast_recal.core.numerics.threads import thread_count

    return int(min(config.get("num_workers", None) or system.CPU_COUNT, thread_count()))


def _on_cluster() -> bool:
    from dask.base import get_scheduler

    return hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")


def _counting_tasks(label: str) -> Any:
    """While this context lasts, a bar follows the tasks of a local scheduler."""
    with _without_widget_warning():
        from tqdm.dask import TqdmCallback

    return TqdmCallback(tqdm_class=partial(bar, label=label, unit="task"))


def _without_widget_warning() -> Any:
    """In a notebook without ipywidgets, tqdm draws text."""
    return warnings.catch_warnings(action="ignore", category=TqdmWarning)
