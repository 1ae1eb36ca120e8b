"""Working on a dask cluster, and hearing the warnings of its workers."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import distributed

from forecast_recal.cli.job import Job
from forecast_recal.cli.messages import one_line
from forecast_recal.errors import InputError, RecalWarning


@contextmanager
def connected(address: str, job: Job) -> Iterator[None]:
    """Send lazy work to a cluster. A span marks the job's tasks, since others may share the workers."""
    try:
        client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a dask scheduler at {address!r}: {error}") from error
    with client, distributed.span("forecast-recal") as span:
        client.register_plugin(_WarningLog())
        job.on_cluster = partial(_logged, client, span)
        try:
            yield
        finally:
            with suppress(OSError):  # The scheduler may be what failed.
                job.listed()
            job.on_cluster = list


def _logged(client: distributed.Client, span: str) -> list[RecalWarning]:
    """The first warning of each code. Every block of the data may give its own."""
    first: dict[str, RecalWarning] = {}
    for _, event in client.get_events(span):
        first.setdefault(event["code"], RecalWarning(event["message"], code=event["code"]))
    return list(first.values())


class _WarningLog(distributed.WorkerPlugin):
    """Makes each worker log its warnings with the scheduler, which gets them before the task's result."""

    name = "forecast-recal-warnings"
    idempotent = True

    def setup(self, worker: distributed.Worker) -> None:
        warnings.simplefilter("always", RecalWarning)  # A later job may give the same warning.
        warnings.showwarning = partial(_log, worker, warnings.showwarning)


def _log(worker: Any, show: Callable[..., None], warning: Warning | str, *where: Any, **more: Any) -> None:
    if isinstance(warning, RecalWarning):
        with suppress(AttributeError, KeyError):  # It comes from no task of this worker.
            span = worker.state.tasks[worker.get_current_task()].span_id
            worker.log_event(span, {"code": warning.code, "message": one_line(warning)})
    show(warning, *where, **more)
