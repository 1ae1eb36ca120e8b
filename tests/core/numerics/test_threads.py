import threading
import time

import pytest
from threadpoolctl import threadpool_info

from forecast_recal.core.numerics.threads import run, threads


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_work_inside_a_thread_stays_on_it_with_serial_blas():
    def outer(_):
        inner = run(lambda _: threading.get_ident(), range(4))
        return set(inner) == {threading.get_ident()}, blas_threads()

    before = blas_threads()
    with threads(2):
        assert run(outer, range(4)) == [(True, {1})] * 4
    assert blas_threads() == before


def test_several_items_run_at_once():
    meeting = threading.Barrier(2, timeout=30)
    with threads(2):
        assert sorted(run(lambda _: meeting.wait(), range(2))) == [0, 1]


def test_the_first_failure_is_raised_and_stops_the_rest():
    begun = []

    def work(item):
        begun.append(item)
        time.sleep(0.01)
        raise KeyError(item)

    with threads(2), pytest.raises(KeyError, match="0"):
        run(work, range(1000))
    assert len(begun) < 1000
