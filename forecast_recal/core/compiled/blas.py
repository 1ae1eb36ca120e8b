"""A matrix product for kernels that allocate nothing. Numba's `np.dot` cannot be used in those."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.linalg import call_xxgemm

from forecast_recal.core.arrays import Array


def product(a: Array, b: Array, out: Array) -> None:
    """Write ``a @ b`` into `out`. All are of one type, and contiguous; `a` and `b` may be transposed."""
    np.matmul(a, b, out=out)


def _typer(a: Any, b: Any, out: Any) -> Any:
    is_contiguous = {a.layout, b.layout} <= {"C", "F"} and out.layout == "C"
    return types.none if is_contiguous and a.dtype == b.dtype == out.dtype else None


def _lower(context: Any, builder: Any, call: Any, given: Any) -> Any:
    arguments = []
    for kind, value in zip(call.args, given, strict=True):
        array = context.make_array(kind)(context, builder, value)
        arguments += [kind, cgutils.unpack_tuple(builder, array.shape), array.data]
    call_xxgemm(context, builder, *arguments)
    return context.get_dummy_value()


type_callable(product)(lambda _: _typer)
lower_builtin(product, types.Array, types.Array, types.Array)(_lower)
