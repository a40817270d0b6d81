"""Functions and leniencies that NumPy has dropped."""

from __future__ import annotations

import collections.abc
import functools
import operator
import os
import sys
import types
from typing import Any

import numpy

from ...core.hash_order import insertion_order
from ...core.strings import from_library, to_bytes
from .. import eras
from ..arrays import promotion
from ..reporting import note_repair, say_at_line
from .arguments import Function, counts, renaming, retrying, single, whole, whole_second, whole_third

_COMPARISONS = (numpy.equal, numpy.not_equal, numpy.greater, numpy.greater_equal, numpy.less, numpy.less_equal)
_TAKES_ANY_INT = (numpy.true_divide, numpy.arctan2, numpy.hypot, *_COMPARISONS)
NINF, NZERO, PZERO = -numpy.inf, -0.0, 0.0
cast = {
    key: functools.partial(numpy.array, dtype=kind)
    for kind in numpy.sctypeDict.values()
    for key in (kind, numpy.dtype(kind).char, numpy.dtype(kind).name)
}
sctypes = {
    "int": [numpy.int8, numpy.int16, numpy.int32, numpy.int64],
    "uint": [numpy.uint8, numpy.uint16, numpy.uint32, numpy.uint64],
    "float": [numpy.float16, numpy.float32, numpy.float64, numpy.longdouble],
    "complex": [numpy.complex64, numpy.complex128, numpy.clongdouble],
    "others": [bool, object, bytes, str, numpy.void],
}


def ptp(a: Any, *arguments: Any, **options: Any) -> Any:
    return numpy.ptp(a, *arguments, **options)


def asscalar(a: Any) -> Any:
    return a.item()


def alen(a: Any) -> int:
    return len(a) if isinstance(a, collections.abc.Sized) and getattr(a, "ndim", True) else 1


def msort(a: Any) -> Any:
    return numpy.sort(a, axis=0)


def asfarray(a: Any, dtype: Any = float) -> Any:
    return numpy.asarray(a, dtype if numpy.issubdtype(dtype, numpy.inexact) else float)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return numpy.isin(ar1, ar2, assume_unique, invert).ravel()


def find_common_type(array_types: Any, scalar_types: Any) -> Any:
    if not array_types:
        return numpy.result_type(*scalar_types)
    of_arrays = numpy.result_type(*array_types)
    higher = [each for each in scalar_types if promotion.rank(numpy.dtype(each)) > promotion.rank(of_arrays)]
    return numpy.result_type(of_arrays, *higher)


def itemset(a: Any, *index_and_value: Any) -> None:
    *index, value = index_and_value
    if len(index) > 1 or (index and isinstance(index[0], tuple)):
        a[tuple(index) if len(index) > 1 else index[0]] = value
    else:
        a.flat[index[0] if index else 0] = value


def newbyteorder(a: Any, order: Any = "S") -> Any:
    return a.view(a.dtype.newbyteorder(order))


# Each of the rest is called in the place of NumPy's own function, which is its first argument.


def array(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    try:
        made = stock(*arguments, **options)
    except (ValueError, OverflowError, TypeError):
        made = _old_array(*arguments, **options) if arguments else None
        if made is None:
            raise
        note_repair(f"makes an array that today's NumPy refuses. It gets the {made.dtype} array that NumPy 1 made")
    return writable(made) if arguments and is_from_pandas(arguments[0]) else made


def _old_array(data: Any, dtype: Any = None, *_: Any, copy: bool | None = None, **options: Any) -> Any:
    """Return the array that NumPy 1 made of these arguments, or None if it would have refused them too."""
    if isinstance(dtype, str) and dtype.startswith(("Float", "Int", "UInt")):
        dtype = dtype.lower()
    try:
        try:
            return numpy.array(data, dtype, copy=None if copy is False else True, **options)
        except OverflowError:
            return numpy.array(data, numpy.int64, **options).astype(dtype)
        except ValueError:
            if not isinstance(data, (list, tuple)):
                return None
            return numpy.array(data, object) if dtype is None else numpy.array(list(map(single, data)), dtype)
    except (ValueError, OverflowError, TypeError):
        return None


def _ragged(value: Any) -> Any:
    """Return an array of objects for a list whose items differ in shape, and anything else as it is."""
    if not isinstance(value, (list, tuple)):
        return value
    try:
        numpy.asarray(value)
    except ValueError:
        note_repair("passes a list whose items differ in shape. It becomes an array of objects, as until NumPy 1.24")
        return numpy.array(value, dtype=object)
    return value


def _ragged_parts(value: Any) -> Any:
    """Do as `_ragged` does, to each of the sequences that are to be joined."""
    if not isinstance(value, (list, tuple)):
        return value
    parts = list(map(_ragged, value))
    if all(map(operator.is_, parts, value)):
        return value
    return parts


def _taking_ragged(call: Function, mend: Function = _ragged) -> Function:
    """Return a substitute that makes `call`, and repeats it with arrays of objects if it has refused ragged lists."""

    def substitute(stock: Function, /, *arguments: Any, **options: Any) -> Any:
        try:
            return call(stock, *arguments, **options)
        except ValueError:
            mended = list(map(mend, arguments))
            if all(map(operator.is_, mended, arguments)):
                raise
        return call(stock, *mended, **options)

    return substitute


def _as_written(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    return stock(*arguments, **options)


def is_from_pandas(value: object) -> bool:
    return type(value).__module__.startswith("pandas")


def writable(values: Any) -> Any:
    """Return an array that can be written to. pandas 3 hands out read-only views, where it used to hand out data."""
    if isinstance(values, numpy.ndarray) and not values.flags.writeable:
        try:
            values.flags.writeable = True
        except ValueError:  # The memory itself is read-only.
            return values.copy()
    return values


def save(stock: Function, /, *arguments: Any, **options: Any) -> None:
    stock(*map(_ragged, arguments), **{name: _ragged(value) for name, value in options.items()})


def save_several(stock: Function, /, *arguments: Any, **options: Any) -> None:
    """Stand for `savez`. Python 2 stored the arrays in the order of a dict, which shows in the archive's `files`."""
    unnamed = {f"arr_{index}": array for index, array in enumerate(arguments[1:])}
    if eras.of_caller().python == 2 and unnamed.keys().isdisjoint(options):
        arrays = {**options, **unnamed}
        arguments = arguments[:1]
        options = {name: arrays[name] for name in insertion_order(arrays)}
    save(stock, *arguments, **options)


draw = retrying(lambda value: _ragged(value) if isinstance(value, list) else whole(value), {0, 1, "a", "size"})
of_ragged = _taking_ragged(_as_written)
of_ragged_and_count = _taking_ragged(whole_second)
concatenate = _taking_ragged(_as_written, _ragged_parts)


def read_table(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `genfromtxt`. In Python 2, a table of the type "S" held the script's ordinary text.

    In Python 3, NumPy 1 gave bytes to the converters, and for the columns whose type it had guessed.
    """
    gave_bytes = options.get("converters") or options.get("dtype", float) is None
    if gave_bytes and eras.of_caller().python == 3 and eras.caller_has_numpy_1():
        options.setdefault("encoding", "bytes")
    table = stock(*arguments, **options)
    if eras.of_caller().python != 2:
        return table
    if isinstance(table, list):  # With `unpack`, it has an array for each column.
        return list(map(from_library, table))
    return from_library(table)


def loadtxt(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    return read_table(_load_leniently, stock, *arguments, **options)


def _load_leniently(stock: Function, /, fname: Any, dtype: Any = float, *arguments: Any, **options: Any) -> Any:
    """Stand for `loadtxt`, which read "1.0" as an int, and took any text as the delimiter."""
    delimiter = options.get("delimiter")
    if isinstance(delimiter, str) and (len(delimiter) > 1 or delimiter == "\n") and not arguments:
        note_repair(f"gives loadtxt the delimiter {delimiter!r}. NumPy allowed that until 1.23, so genfromtxt reads it")
        return numpy.genfromtxt(fname, dtype, **{"skip_header": options.pop("skiprows", 0), "loose": False, **options})
    try:
        return stock(fname, dtype, *arguments, **options)
    except ValueError:
        if numpy.dtype(dtype).kind not in "iu" or not isinstance(fname, (str, os.PathLike)):
            raise
    note_repair("reads floats with loadtxt as ints. NumPy allowed that until 1.23, so they are cut to ints")
    return stock(fname, float, *arguments, **options).astype(dtype)


def stack(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if arguments and not hasattr(arguments[0], "__getitem__") and hasattr(arguments[0], "__iter__"):
        note_repair("stacks an iterator. NumPy allowed that until 1.24, so its items are put in a list")
        arguments = (list(arguments[0]), *arguments[1:])
    return concatenate(stock, *arguments, **options)


def sum_generator(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if arguments and isinstance(arguments[0], types.GeneratorType):
        note_repair("gives numpy.sum a generator. NumPy allowed that until 2.4, so Python's sum adds it up")
        return sum(arguments[0])
    return stock(*arguments, **options)


def reshape(stock: Function, /, a: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `reshape`. CuPy's called a Variable's own method, and scripts that only ran on a GPU count on it."""
    if "newshape" in options:
        note_repair("passes newshape= to reshape. NumPy 2.4 removed that name, so it is passed as the shape")
        arguments = (options.pop("newshape"), *arguments)
    variable: Any = getattr(sys.modules.get("chainer"), "Variable", ())
    if isinstance(a, variable) and len(arguments) == 1:
        note_repair("gives a Variable to an array library's reshape. Old CuPy called its own reshape, as is done here")
        return a.reshape(counts(arguments[0]))
    return whole_second(stock, a, *arguments, **options)


def from_bytes(stock: Function, /, string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    if sep:
        return stock(string, dtype, count, sep=sep)
    note_repair("reads bytes with fromstring. NumPy allowed that until 2.3, so frombuffer reads them")
    return numpy.frombuffer(to_bytes(string), dtype, count).copy()


def from_buffer(stock: Function, /, buffer: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `frombuffer` in a file that may be Python 2."""
    if isinstance(buffer, str):
        note_repair("gives text to frombuffer. Python 2 held text as bytes, so its bytes are read")
        buffer = to_bytes(buffer)
    return stock(buffer, *arguments, **options)


histogram = renaming("normed", "density")
_with_method = renaming("interpolation", "method")


def percentile(stock: Function, /, a: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `percentile` or its like, which interpolated between float32 values in double precision."""
    if eras.caller_is_old() and stock.__name__ in ("percentile", "quantile"):
        a = _doubled(a)
    return _with_method(stock, a, *arguments, **options)


def set_printoptions(stock: Function, /, *arguments: Any, **options: Any) -> None:
    threshold = options.get("threshold")
    if isinstance(threshold, str) or threshold != threshold:
        options["threshold"] = sys.maxsize
    stock(*arguments, **options)


def issubdtype(stock: Function, /, arg1: Any, arg2: Any) -> bool:
    """Stand for `issubdtype`, to which `float` meant any floating type."""
    families = {float: numpy.floating, int: numpy.signedinteger, complex: numpy.complexfloating}
    return stock(arg1, families.get(arg2, arg2) if eras.caller_is_old() and isinstance(arg2, type) else arg2)


def cross(stock: Function, /, a: Any, b: Any, *arguments: Any, **options: Any) -> Any:
    lengths = [numpy.shape(each)[-1:] for each in (a, b)]
    if arguments or options or (2,) not in lengths:
        return stock(a, b, *arguments, **options)
    note_repair("takes the cross product of 2D vectors. NumPy allowed that until 2.5, so a third element of 0 is added")
    product = stock(
        *(numpy.insert(each, 2, 0, axis=-1) if length == (2,) else each for each, length in zip((a, b), lengths))
    )
    return product[..., 2] if lengths[0] == lengths[1] else product


def wrap_around(stock: Any, /, *arguments: Any) -> Any:
    try:
        return stock(*arguments)
    except OverflowError:
        note_repair(f"makes {stock.__name__} of a number that doesn't fit. It wraps around, as it did until NumPy 1.24")
    return numpy.array(arguments[0], numpy.int64).astype(stock)[()]


def mix(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Call a function such as `maximum`, whose result has the common type of its operands, by NumPy 1's rules."""
    if stock is numpy.clip:
        arguments = _by_position(arguments, options, ("a", "a_min", "a_max"))
        _check_bounds(*arguments[1:3])
    start = 1 if stock is numpy.where else 0
    end = 3 if stock in (numpy.where, numpy.clip) else 2
    takes_any_int = end == 3 or stock in _TAKES_ANY_INT
    only_if_refused = not eras.caller_has_numpy_1()
    operands = promotion.promote(*arguments[start:end], only_if_refused=only_if_refused, takes_any_int=takes_any_int)
    return stock(*arguments[:start], *operands, *arguments[end:], **options)


def clip(stock: Any, /, *arguments: Any, **options: Any) -> Any:
    if not eras.caller_has_numpy_1():
        return stock(*arguments, **options)
    if not arguments:
        options.setdefault("min", None)
    arguments = _by_position(arguments, options, ("min", "max"))
    _check_bounds(*arguments[:2])
    _, *bounds = promotion.promote(stock.__self__, *arguments[:2])
    return stock(*bounds, *arguments[2:], **options)


def _by_position(arguments: tuple[Any, ...], options: dict[str, Any], names: tuple[str, ...]) -> tuple[Any, ...]:
    """Return the positional arguments, with those of these names taken out of `options` and added."""
    while len(arguments) < len(names) and names[len(arguments)] in options:
        arguments += (options.pop(names[len(arguments)]),)
    return arguments


def _check_bounds(low: Any = None, high: Any = None) -> None:
    """Warn of bounds with which `clip` gave other results before NumPy 1.17."""
    are_numbers = all(isinstance(bound, (int, float, numpy.integer, numpy.floating)) for bound in (low, high))
    if are_numbers and not low <= high and eras.caller_is_old():
        say_at_line(
            "clip",
            f"clips between {low} and {high}. Before NumPy 1.17, a value below the first bound got that bound, and a "
            "bound of NaN was ignored, so the old results may differ.",
        )


def choose(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `choose`, whose result has the common type of the choices."""
    if len(arguments) > 1 and isinstance(arguments[1], (list, tuple)) and eras.caller_has_numpy_1():
        arguments = (arguments[0], promotion.promote(*arguments[1]), *arguments[2:])
    return stock(*arguments, **options)


def select(stock: Function, /, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """Stand for `select`, whose result has the common type of the choices and the default."""
    if not eras.caller_has_numpy_1():
        return stock(condlist, choicelist, default)
    *choices, default = promotion.promote(*map(numpy.asarray, choicelist), numpy.asarray(default))
    return stock(condlist, choices, default)


def polyval(stock: Function, /, p: Any, x: Any) -> Any:
    """Stand for `polyval`. It added one coefficient at a time, so a float32 array stayed float32."""
    if not (isinstance(x, (numpy.ndarray, list, tuple)) and eras.caller_has_numpy_1()):
        return stock(p, x)
    x = numpy.asanyarray(x)
    total = numpy.zeros_like(x)
    for coefficient in numpy.asarray(p):
        total = operator.add(*promotion.operands(total * x, coefficient))
    return total


def poly1d(stock: Any, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `poly1d`. The script calls a polynomial by a name of its own, so the class itself is repaired."""
    if eras.caller_has_numpy_1():
        stock.__call__ = _evaluate_polynomial
    return stock(*arguments, **options)


def _evaluate_polynomial(self: Any, val: Any) -> Any:
    return polyval(numpy.polyval, self.coeffs, val)


def kron(stock: Function, /, a: Any, b: Any) -> Any:
    """Stand for `kron`, which with a scalar was a plain product."""
    if eras.caller_has_numpy_1() and not (numpy.ndim(a) and numpy.ndim(b)):
        return numpy.multiply(*promotion.operands(a, b))
    return stock(a, b)


def to_whole(stock: Function, /, x: Any, *out: Any, **options: Any) -> Any:
    """Stand for `floor`, `ceil` or `trunc`, which gave floats for ints too. A later `/` of Python 2 depends on that."""
    result = stock(x, *out, **options)
    is_int = isinstance(result, (numpy.ndarray, numpy.generic)) and result.dtype.kind in "biu"
    if is_int and not out and not options and eras.caller_has_numpy_1():
        return result.astype(numpy.promote_types(result.dtype, numpy.float16))
    return result


def _doubled(value: Any) -> Any:
    """Return floats of single or half precision in double precision, and anything else as it is."""
    if isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.char in "efF":
        return value.astype(numpy.promote_types(value.dtype, numpy.float64))
    return value


def fourier(stock: Function, /, a: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for a Fourier transform, which always worked in double precision."""
    if eras.caller_has_numpy_1():
        a = _doubled(numpy.asanyarray(a))
    return stock(a, *arguments, **options)


def spaced(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `linspace` or its like, which gave float64 between float32 bounds too, and took a float as a count."""
    if eras.caller_has_numpy_1():
        arguments = tuple(map(_doubled, arguments))
    if eras.caller_is_old() and options.get("dtype") is not None and not options.get("retstep"):
        dtype = options.pop("dtype")  # Until NumPy 1.20, ints were cut towards zero rather than rounded down.
        return whole_third(stock, *arguments, **options).astype(dtype)
    return whole_third(stock, *arguments, **options)


def _without_vector_sort(values: Any) -> Any:
    """Return the numbers in a type that NumPy still sorts one by one.

    It sorts 32 and 64 bits with the processor's vector instructions, which leave equal values in another order.
    """
    if type(values) in (list, tuple):
        values = numpy.asarray(values)
    if type(values) is not numpy.ndarray or values.dtype.kind not in "iuf" or values.itemsize not in (4, 8):
        return values
    loses_digits = values.dtype.kind != "f" and numpy.finfo(numpy.longdouble).nmant < 8 * values.itemsize - 1
    if loses_digits:
        return values
    return values.astype(numpy.longdouble)


def order_of(stock: Function, /, a: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `argsort` or `argpartition`. The order of ties decides, say, the batches of sentences by length."""
    if eras.caller_has_numpy_1():
        a = _without_vector_sort(a)
    return stock(a, *arguments, **options)


def own_order(stock: Any, /, *arguments: Any, **options: Any) -> Any:
    """Stand for the method `argsort` or `argpartition` of an array."""
    if eras.caller_has_numpy_1():
        stock = getattr(_without_vector_sort(stock.__self__), stock.__name__)
    return stock(*arguments, **options)


def partition(stock: Function, /, a: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `partition`. The vector instructions leave the values on each side in another order."""
    if not eras.caller_has_numpy_1():
        return stock(a, *arguments, **options)
    a = numpy.asanyarray(a)
    return stock(_without_vector_sort(a), *arguments, **options).astype(a.dtype, copy=False)


def lstsq(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `lstsq`, which took fewer of the small singular values for zero."""
    if len(arguments) < 3 and eras.caller_has_numpy_1():
        options.setdefault("rcond", -1)
    return stock(*arguments, **options)


def solve(stock: Function, /, a: Any, b: Any) -> Any:
    """Stand for `solve`, which read a `b` with one axis fewer than `a` as a stack of vectors."""
    if eras.caller_has_numpy_1() and 1 < numpy.ndim(b) == numpy.ndim(a) - 1:
        return stock(a, numpy.expand_dims(b, -1))[..., 0]
    return stock(a, b)


def eigen(stock: Function, /, a: Any) -> Any:
    """Stand for `eig` or `eigvals`, which gave real arrays for a real matrix whose eigenvalues are all real."""
    result = stock(a)
    is_pair = isinstance(result, tuple)
    values = result[0] if is_pair else result
    if not eras.caller_has_numpy_1() or numpy.iscomplexobj(a) or values.imag.any():
        return result
    if is_pair:
        return type(result)(*(part.real for part in result))
    return result.real


def count_nonzero(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `count_nonzero`, whose count of a whole array was one of Python's ints."""
    count = stock(*arguments, **options)
    return int(count) if isinstance(count, numpy.integer) and eras.caller_has_numpy_1() else count


def delete(stock: Function, /, arr: Any, obj: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `delete`. A mask or a negative index gets a warning, since its old meaning was a trap."""
    if isinstance(obj, (list, tuple, numpy.ndarray)) and eras.caller_is_old():
        indices = numpy.asarray(obj)
        if indices.ndim and (indices.dtype == bool or (indices.dtype.kind == "i" and (indices < 0).any())):
            say_at_line(
                "delete",
                "gives numpy.delete a mask or negative indices, and they are deleted. Before NumPy 1.19 it read a mask "
                "as the indices 0 and 1, and ignored negative ones, so the old results may differ.",
            )
    return of_ragged_and_count(stock, arr, obj, *arguments, **options)


def gradient(stock: Function, /, f: Any, *arguments: Any, **options: Any) -> Any:
    if isinstance(f, numpy.ndarray) and f.dtype.kind == "u" and eras.caller_is_old():
        say_at_line(
            "gradient",
            f"takes the gradient of an array of {f.dtype}. In old releases of NumPy a negative difference wrapped "
            "around, and here it doesn't, so the old results may differ.",
        )
    return as_list(stock, f, *arguments, **options)


def as_list(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    result = stock(*arguments, **options)
    return list(result) if eras.caller_has_numpy_1() and isinstance(result, tuple) else result


def unique(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `unique`, whose inverse was flat. Until NumPy 1.21 it also kept every NaN."""
    if eras.caller_is_old():
        options.setdefault("equal_nan", False)
    result = stock(*arguments, **options)
    if eras.caller_has_numpy_1() and isinstance(result, tuple):
        return (result[0], *(indices.ravel() for indices in result[1:]))
    return result
