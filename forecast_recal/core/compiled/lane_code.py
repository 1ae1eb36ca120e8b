"""The LLVM instructions behind `lanes`, and the types and operators that Numba needs to write them."""

import math
import operator
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from forecast_recal.core.compiled.kernels import Kernel

WIDTH = 8

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023  # of a float64
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
EXP_LIMIT = 708.0  # Beyond it, the result would not be a normal float64.
# Taylor series, up to where the next term is lost in rounding.
_EXP_SERIES = [1 / math.factorial(power) for power in range(13)]
_ARTANH_SERIES = [2 / power for power in range(1, 21, 2)]
_DOUBLES, _BITS, _TRUTHS = (ir.VectorType(t, WIDTH) for t in (ir.DoubleType(), ir.IntType(64), ir.IntType(1)))
_ALIGNMENT = ir.IntType(32)(8)  # in bytes: that of one number, so lanes may start anywhere
_FOR_READING_DATA = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # read, into the second cache, not code


class _Numbers(types.Type):  # type: ignore[misc]
    """Numba's type for lanes of float64."""


class _Mask(types.Type):  # type: ignore[misc]
    """And for the result of comparing them."""


NUMBERS, _MASK = _Numbers("lanes"), _Mask("lane_mask")
register_model(_Numbers)(partial(models.PrimitiveModel, be_type=_DOUBLES))
register_model(_Mask)(partial(models.PrimitiveModel, be_type=_TRUTHS))


def _repeated(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


class _Place(NamedTuple):
    """An entry of an array."""

    address: Any
    lefts: list[Any]  # how many entries there are from it to the end of each axis
    row_length: Any


def _place(context: Any, builder: Any, kinds: Any, array: Any, index: Any) -> _Place:
    indices = cgutils.unpack_tuple(builder, index) if isinstance(kinds[1], types.BaseTuple) else [index]
    array = context.make_array(kinds[0])(context, builder, array)
    shape = cgutils.unpack_tuple(builder, array.shape)
    lefts = [builder.sub(length, own) for length, own in zip(shape, indices, strict=True)]
    return _Place(cgutils.get_item_pointer(context, builder, kinds[0], array, indices), lefts, shape[-1])


def _lower(emit: Callable[..., Any], context: Any, builder: Any, call: Any, given: Any) -> Any:
    """Hand `emit` the arguments: an array and its index as a `_place`, and a number in every lane."""
    # The function's loops are vectors already. To unroll or vectorise them again only takes time to compile.
    builder.function.attributes.add("optsize")
    values: list[Any] = []
    kinds = call.args
    if kinds and isinstance(kinds[0], types.Array):
        values.append(_place(context, builder, kinds, *given[:2]))
        kinds, given = kinds[2:], given[2:]
    for kind, value in zip(kinds, given, strict=True):
        if isinstance(kind, types.Number):
            value = _repeated(builder, context.cast(builder, value, kind, types.float64))
        values.append(value)
    result = emit(builder, *values)
    return context.get_dummy_value() if result is None else result


def compiled_as(result: Any, emit: Callable[..., Any]) -> Callable[[Kernel], Kernel]:
    """In kernels, let a function give a `result` of this type, by the instructions that `emit` writes."""

    def typer(*kinds: Any) -> Any:
        arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
        is_readable = all(array.layout == "C" and array.dtype == types.float64 for array in arrays)
        return result if is_readable else None

    def register(function: Kernel) -> Kernel:
        typer.pysig = signature(function)  # type: ignore[attr-defined]
        type_callable(function)(lambda _: typer)
        lower_builtin(function, types.VarArg(types.Any))(partial(_lower, emit))
        return function

    return register


def _operator(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Define an operator between lanes, or between lanes and a number."""
    pairs = [(_Numbers, _Numbers), (_Numbers, types.Number), (types.Number, _Numbers)]

    def typer(a: Any, b: Any) -> Any:
        return result if any(isinstance(a, left) and isinstance(b, right) for left, right in pairs) else None

    type_callable(function)(lambda _: typer)
    for pair in pairs:
        lower_builtin(function, *pair)(partial(_lower, emit))


def _compare(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), NUMBERS, getattr(ir.IRBuilder, _instruction))
    _operator(getattr(operator, f"i{_name}"), NUMBERS, getattr(ir.IRBuilder, _instruction))
for _name, _symbol in {"lt": "<", "gt": ">", "eq": "=="}.items():
    _operator(getattr(operator, _name), _MASK, partial(_compare, _symbol))


def _is_whole(builder: Any, left: Any) -> Any:
    return builder.icmp_signed(">=", left, left.type(WIDTH))


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _BITS(list(range(WIDTH))), _repeated(builder, count))


def load(builder: Any, place: _Place) -> Any:
    address, left = builder.bitcast(place.address, _DOUBLES.as_pointer()), place.lefts[-1]
    result = cgutils.alloca_once(builder, _DOUBLES)
    with builder.if_else(_is_whole(builder, left), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=_ALIGNMENT.constant), result)
        with part:
            arguments = address, _ALIGNMENT, _first(builder, left), _DOUBLES(None)
            builder.store(_call(builder, f"masked.load.v{WIDTH}f64.p0", _DOUBLES, *arguments), result)
    return builder.load(result)


def load_down(builder: Any, place: _Place) -> Any:
    values, last = _DOUBLES(None), builder.sub(place.lefts[-2], cgutils.intp_t(1))
    for lane in map(cgutils.intp_t, range(WIDTH)):
        row = builder.select(builder.icmp_signed("<", lane, last), lane, last)
        address = builder.gep(place.address, [builder.mul(row, place.row_length)])
        values = builder.insert_element(values, builder.load(address), lane)
    return values


def prefetch(builder: Any, place: _Place) -> None:
    address = builder.bitcast(place.address, cgutils.voidptr_t)
    _call(builder, "prefetch.p0", ir.VoidType(), address, *_FOR_READING_DATA)


def store(builder: Any, place: _Place, values: Any) -> None:
    address, left = builder.bitcast(place.address, _DOUBLES.as_pointer()), place.lefts[-1]
    with builder.if_else(_is_whole(builder, left), likely=True) as (whole, part):
        with whole:
            builder.store(values, address, align=_ALIGNMENT.constant)
        with part:
            arguments = values, address, _ALIGNMENT, _first(builder, left)
            _call(builder, f"masked.store.v{WIDTH}f64.p0", ir.VoidType(), *arguments)


def total(builder: Any, values: Any) -> Any:
    call = _call(builder, f"vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType(), ir.DoubleType()(-0.0), values)
    call.fastmath.add("reassoc")
    return call


def least(builder: Any, values: Any) -> Any:
    return _call(builder, f"vector.reduce.fmin.v{WIDTH}f64", ir.DoubleType(), values)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = _DOUBLES(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = _call(builder, f"fmuladd.v{WIDTH}f64", _DOUBLES, result, x, _DOUBLES(coefficient))
    return result


def exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2ᵏ exp(r), for a whole k and |r| ≤ ½ log 2."""
    x = minimum(builder, maximum(builder, x, _DOUBLES(-EXP_LIMIT)), _DOUBLES(EXP_LIMIT))
    k = _call(builder, f"rint.v{WIDTH}f64", _DOUBLES, builder.fmul(x, _DOUBLES(1 / math.log(2))))
    r = builder.fsub(x, builder.fmul(k, _DOUBLES(math.log(2))))
    # In this sum, the lowest bits are those of the exponent of 2ᵏ.
    lowest = builder.bitcast(builder.fadd(k, _DOUBLES(2.0**_FRACTION_BITS + _EXPONENT_BIAS)), _BITS)
    power = builder.bitcast(builder.shl(lowest, _BITS(_FRACTION_BITS)), _DOUBLES)
    return builder.fmul(_polynomial(builder, r, _EXP_SERIES), power)


def log(builder: Any, x: Any) -> Any:
    """log(2ᵏ m) = k log 2 + 2 artanh(s), for a whole k, √½ ≤ m < √2 and s = (m − 1) / (m + 1)."""
    bits = builder.bitcast(x, _BITS)
    k = builder.ashr(builder.sub(bits, _BITS(_ROOT_HALF_BITS)), _BITS(_FRACTION_BITS))
    m = builder.bitcast(builder.sub(bits, builder.shl(k, _BITS(_FRACTION_BITS))), _DOUBLES)
    s = builder.fdiv(builder.fsub(m, _DOUBLES(1.0)), builder.fadd(m, _DOUBLES(1.0)))
    of_m = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), _ARTANH_SERIES))
    return builder.fadd(builder.fmul(builder.sitofp(k, _DOUBLES), _DOUBLES(math.log(2))), of_m)


def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare("<", builder, b, a), b, a)


def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(">", builder, b, a), b, a)


def absolute(builder: Any, values: Any) -> Any:
    return _call(builder, f"fabs.v{WIDTH}f64", _DOUBLES, values)


def any_of(builder: Any, mask: Any) -> Any:
    return _call(builder, f"vector.reduce.or.v{WIDTH}i1", ir.IntType(1), mask)


def where(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    return builder.select(mask, a, b)


def full(_: Any, repeated: Any) -> Any:
    return repeated


def positions(_: Any) -> Any:
    return _DOUBLES([float(lane) for lane in range(WIDTH)])
