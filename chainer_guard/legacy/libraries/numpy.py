"""What NumPy and CuPy have removed, or no longer accept."""

from __future__ import annotations

from ..rows import Release

_OURS = ".substitutes.numpy"
_ARGUMENTS = ".substitutes.arguments"
_1_12, _1_18, _1_23, _1_24, _2_0, _2_3, _2_4 = (
    Release("NumPy", number) for number in ("1.12", "1.18", "1.23", "1.24", "2.0", "2.3", "2.4")
)
_INTS = "Pass ints, not floats."
_RAGGED = "Pass dtype=object for sequences of different lengths."
_MIXING = "add arctan2 clip divide fmax fmin hypot maximum minimum mod multiply power subtract true_divide where"
_MIXING += " equal greater greater_equal less less_equal not_equal"
_MIXING += " bitwise_and bitwise_or bitwise_xor left_shift right_shift"
_MIXING += " copysign floor_divide fmod heaviside logaddexp remainder"
_OPERATORS = "add floordiv ge gt le lt mul sub truediv"
_TEXT = 'Pass dtype=str, not "S", for text.'
_NAMED = "Read the arrays by name. Python 2 stored them in another order."
_BOUNDS = "Pass the lower bound first, and no NaN."
_TIES = "Expect equal values in another order."
_FOURIER = "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn"
_MATH = "ceil cos exp fabs floor isfinite isinf isnan log log10 log2 pow sin sqrt tanh"
_PRIVATE = "arraypad arraysetops function_base histograms index_tricks nanfunctions shape_base twodim_base type_check"

ROWS = [
    *_1_12.calls("numpy", "empty eye identity ndarray ndindex ones zeros", f"{_ARGUMENTS}:whole_numbers", _INTS),
    *_1_12.calls("numpy", "hsplit pad resize vsplit", f"{_ARGUMENTS}:whole_second", _INTS),
    *_1_12.calls("numpy", "array_split roll split take tile", f"{_OURS}:of_ragged_and_count", f"{_INTS} {_RAGGED}"),
    _1_12.call("numpy:delete", f"{_OURS}:delete", f"{_INTS} {_RAGGED}"),
    _1_12.call("numpy:full", f"{_ARGUMENTS}:whole_first", _INTS),
    *_1_12.calls("numpy:ndarray", "reshape", f"{_ARGUMENTS}:whole_numbers", _INTS),
    *_1_12.calls(
        "numpy.random:RandomState", "rand randint randn random random_sample", f"{_ARGUMENTS}:whole_numbers", _INTS
    ),
    *_1_12.calls("numpy.random:RandomState", "binomial normal uniform", f"{_ARGUMENTS}:whole_third", _INTS),
    *_1_12.calls("numpy.random:RandomState", "choice permutation", f"{_OURS}:draw", f"{_INTS} {_RAGGED}"),
    Release("NumPy", "1.17").call(
        "numpy:load", ".substitutes.plain_data:load_arrays", "Pass allow_pickle=True for a file that you trust."
    ),
    *_1_18.calls("numpy", "geomspace linspace logspace", f"{_OURS}:spaced", _INTS),
    *_1_18.renamed("numpy", "numpy", rank="ndim"),
    *(
        Release("NumPy", "1.20").lost(f"numpy:{name}", "Take it from numpy_financial: pip install numpy-financial")
        for name in ("fv", "ipmt", "irr", "mirr", "nper", "npv", "pmt", "ppmt", "pv", "rate")
    ),
    *Release("NumPy", "1.22").moved("numpy", "pickle", "loads"),
    *Release("NumPy", "1.22").renamed("numpy", "numpy", ndfromtxt="genfromtxt"),
    Release("NumPy", "1.19").call("builtins:round", ".substitutes.python:round_scalar", "Expect an int."),
    Release("NumPy", "1.19").call("numpy:issubdtype", f"{_OURS}:issubdtype", "Pass numpy.floating, not float."),
    *_1_23.rebuilt("numpy", _OURS, asscalar="array.item()", alen="len"),
    _1_23.call("numpy:loadtxt", f"{_OURS}:loadtxt", "Read floats, then use astype. Give a delimiter of one character."),
    *_1_24.moved("numpy", "builtins", "complex float int object str"),
    # NumPy 2 has these two again, as its own types.
    Release("NumPy", "1.24").name("numpy:bool", "builtins:bool")._replace(until="2.0"),
    Release("NumPy", "1.24").name("numpy:long", "builtins:int")._replace(until="2.0"),
    *_1_24.renamed("numpy", "builtins", unicode="str"),
    *_1_24.renamed("numpy", "numpy", typeDict="sctypeDict"),
    *_1_24.calls("numpy", "array asanyarray asarray", f"{_OURS}:array", _RAGGED),
    *_1_24.calls("numpy", "append copy ndim repeat shape size", f"{_OURS}:of_ragged", _RAGGED),
    _1_24.call("numpy:concatenate", f"{_OURS}:concatenate", _RAGGED),
    _1_24.call("numpy:save", f"{_OURS}:save", _RAGGED),
    *_1_24.calls("numpy", "savez savez_compressed", f"{_OURS}:save_several", _RAGGED),
    *(
        row._replace(until="1.24")
        for row in Release("NumPy", "1.17").calls("numpy", "savez savez_compressed", f"{_OURS}:save_several", _NAMED)
    ),
    Release("NumPy", "1.14").call("numpy:genfromtxt", f"{_OURS}:read_table", _TEXT),
    Release("NumPy", "1.14").call("numpy:loadtxt", f"{_OURS}:read_table", _TEXT)._replace(until="1.23"),
    *_1_24.calls("numpy", "column_stack dstack hstack stack vstack", f"{_OURS}:stack", "Pass a list."),
    *(
        _1_24.call(f"numpy:{name}", f"{_OURS}:histogram", "Pass density.", "normed")
        for name in ("histogram", "histogram2d")
    ),
    *(Release("NumPy", "1.25").name(f"numpy:{name}", name) for name in ("math", "os", "sys", "warnings")),
    *_2_0.renamed("numpy", "numpy", Inf="inf", Infinity="inf", infty="inf", PINF="inf", NaN="nan", NAN="nan"),
    *_2_0.renamed("numpy", "numpy", float_="float64", longfloat="longdouble", bool8="bool_", int0="intp"),
    *_2_0.renamed("numpy", "numpy", complex_="complex128", cfloat="complex128", singlecomplex="complex64"),
    *_2_0.renamed("numpy", "numpy", string_="bytes_", unicode_="str_", uint0="uintp", object0="object_"),
    *_2_0.renamed("numpy", "numpy", alltrue="all", sometrue="any", product="prod", cumproduct="cumprod"),
    *_2_0.renamed("numpy", "numpy", round_="round", mat="asmatrix"),
    *_2_0.moved("numpy", "numpy.exceptions", "AxisError ComplexWarning RankWarning VisibleDeprecationWarning"),
    *_2_0.moved("numpy", "numpy.lib.npyio", "DataSource"),
    *_2_0.renamed("numpy", "ast", safe_eval="literal_eval"),
    *_2_0.rebuilt("numpy", _OURS, NINF="-numpy.inf", NZERO="-0.0", PZERO="0.0", msort="numpy.sort(array, axis=0)"),
    *_2_0.rebuilt("numpy", _OURS, asfarray="numpy.asarray(array, float)", cast="numpy.asarray(array, dtype)"),
    *_2_0.rebuilt("numpy", _OURS, sctypes="numpy.issubdtype", find_common_type="numpy.result_type"),
    *_2_0.renamed("numpy", "numpy", issubsctype="issubdtype"),
    *_2_0.rebuilt("numpy:ndarray", _OURS, ptp="numpy.ptp", itemset="array[index] = value"),
    *_2_0.rebuilt("numpy:ndarray", _OURS, newbyteorder="array.view(array.dtype.newbyteorder())"),
    *_2_0.moved("numpy.lib", "numpy", "pad"),
    *_2_0.moved("numpy.lib.stride_tricks", "numpy", "broadcast_arrays broadcast_to"),
    *(_2_0.module(f"numpy.lib.{name}", "numpy") for name in _PRIVATE.split()),
    *_2_0.calls("numpy", _MIXING, f"{_OURS}:mix", "Make a NumPy scalar a float before it meets a float32 array."),
    _2_0.call("numpy:ndarray.clip", f"{_OURS}:clip", "Make a NumPy scalar a float before it meets a float32 array."),
    *_2_0.calls("numpy", "int8 int16 int32 uint8 uint16 uint32", f"{_OURS}:wrap_around", "Use astype to wrap around."),
    *_2_0.calls("numpy", "broadcast_arrays meshgrid", f"{_OURS}:as_list", "It returns a tuple, not a list."),
    _2_0.call("numpy:gradient", f"{_OURS}:gradient", "It returns a tuple, not a list."),
    # These only warn. From NumPy 2 on, the rows above do that too.
    Release("NumPy", "1.17").call("numpy:clip", f"{_OURS}:mix", _BOUNDS)._replace(until="2.0"),
    Release("NumPy", "1.17").call("numpy:ndarray.clip", f"{_OURS}:clip", _BOUNDS)._replace(until="2.0"),
    _1_18.call("numpy:gradient", f"{_OURS}:gradient", "Convert unsigned integers to floats.")._replace(until="2.0"),
    *_2_0.calls("builtins", "divmod pow", ".substitutes.python:arithmetic", "Convert NumPy's scalars to Python's."),
    *_2_0.calls("operator", _OPERATORS, ".substitutes.python:arithmetic", "Convert NumPy's scalars to Python's."),
    *(
        _2_0.call(f"numpy:{name}", f"{_OURS}:{name}", "Convert the result to float32.")
        for name in ("choose", "kron", "poly1d", "polyval", "select")
    ),
    _2_0.call("numpy:partition", f"{_OURS}:partition", "Expect another order on each side."),
    _2_0.call("numpy.linalg:lstsq", f"{_OURS}:lstsq", "Pass rcond=-1."),
    _2_0.call("numpy.linalg:solve", f"{_OURS}:solve", "Give a stack of vectors a last axis of length 1."),
    _2_3.call("numpy:count_nonzero", f"{_OURS}:count_nonzero", "Convert the result to an int."),
    *Release("NumPy", "2.5").calls("numpy.linalg", "eig eigvals", f"{_OURS}:eigen", "Take the real part, or use eigh."),
    *_2_0.calls("numpy", "argpartition argsort", f"{_OURS}:order_of", _TIES),
    *_2_0.calls("numpy:ndarray", "argpartition argsort", f"{_OURS}:own_order", _TIES),
    *_2_0.calls("numpy.fft", _FOURIER, f"{_OURS}:fourier", "Convert a float32 array to float64 first."),
    *Release("NumPy", "2.1").calls(
        "numpy", "ceil fix floor trunc", f"{_OURS}:to_whole", "Convert ints to floats first."
    ),
    *_2_0.calls("numpy", "percentile quantile", f"{_OURS}:percentile", "Convert a float32 array to float64 first."),
    _2_0.call("numpy:unique", f"{_OURS}:unique", "Flatten the inverse that it returns."),
    _2_0.call("numpy:set_printoptions", f"{_OURS}:set_printoptions", "Pass threshold=sys.maxsize, not nan."),
    _2_3.call("numpy:fromstring", f"{_OURS}:from_bytes", "Use numpy.frombuffer for bytes."),
    Release("Python", "3.0").call("numpy:frombuffer", f"{_OURS}:from_buffer", "Pass bytes, not text."),
    *_2_3.rebuilt("numpy:ndarray", ".substitutes.python", tostring="tobytes"),
    *_2_4.rebuilt("numpy", _OURS, in1d="numpy.isin"),
    *_2_4.renamed("numpy", "numpy", trapz="trapezoid"),
    _1_12.call("numpy:reshape", f"{_OURS}:reshape", _INTS),
    _2_4.call("numpy:reshape", f"{_OURS}:reshape", "Pass the shape by position.", "newshape"),
    _2_4.call("numpy:sum", f"{_OURS}:sum_generator", "Use Python's sum for a generator."),
    *(
        _2_4.call(f"numpy:{name}", f"{_OURS}:percentile", "Pass method.", "interpolation")
        for name in ("nanpercentile", "nanquantile", "percentile", "quantile")
    ),
    *_2_4.calls("builtins", "complex float int", f"{_ARGUMENTS}:single_elements", "Take the array's item() first."),
    *_2_4.calls("math", _MATH, f"{_ARGUMENTS}:single_elements", "Take the array's item() first."),
    *Release("NumPy", "2.5").renamed("numpy", "numpy", row_stack="vstack"),
    *Release("NumPy", "2.5").moved("numpy", "numpy.char", "chararray"),
    Release("NumPy", "2.5").call("numpy:cross", f"{_OURS}:cross", "Pass vectors of three elements."),
    *Release("CuPy", "8.0").moved("cupy", "cupyx", "scatter_add"),
    *Release("CuPy", "12.0").moved("cupy", "builtins", "bool complex float int"),
    Release("CuPy", "6.0").call("cupy:reshape", f"{_OURS}:reshape", "Use chainer.functions.reshape for a Variable."),
]
