"""Old idioms of NumPy work, and today's code is left as it is. tests/oracle compares with the real old NumPy."""

import sys
import traceback

from chainer_guard.legacy.eras import Age
from tests.legacy.rewritten import run
from tests.support import python

import chainer
import numpy
import pytest

HAS_NUMPY_2 = not numpy.__version__.startswith("1.")


@pytest.mark.parametrize(
    ("old", "today"),
    [
        ("a[3 / 2 : 7 / 2]", "a[1:3]"),
        ("a[1.0, np.float32(2)]", "a[1, 2]"),
        ("a[[slice(1.0, 3.0), 0]]", "a[1:3, 0]"),
        ("a[[0.0, 2.0]]", "a[[0, 2]]"),
        ("a[np.array([1]) :]", "a[1:]"),
        ("Variable(a)[[slice(1.0, 3.0), 0]].array", "a[1:3, 0]"),
        ("float(a[:1, 1]), np.exp(a[:1, 0]).ndim", "1.0, 1"),
        ("np.zeros((4 / 2, 3))", "np.zeros((2, 3))"),
        ("np.ones(shape=np.array([4, 6]) / 2)", "np.ones((2, 3))"),
        ("a.reshape(2.0, -1)", "a.reshape(2, -1)"),
        ("np.reshape(a, (2.0, -1))", "a.reshape(2, -1)"),
        ("np.reshape(Variable(a), (2, -1)).array", "a.reshape(2, -1)"),
        ("np.full((2.0,), 0.5)", "np.full(2, 0.5)"),
        ("np.pad(a, 1.0, 'constant', constant_values=0.5)", "np.pad(a, 1, constant_values=0.5)"),
        ("np.random.RandomState(0).normal(0.5, 1.5, 2.0)", "np.random.RandomState(0).normal(0.5, 1.5, 2)"),
    ],
)
def test_floats_are_cut_to_ints_as_before_numpy_1_12(old, today):
    given = {"a": numpy.arange(12.0).reshape(4, 3), "np": numpy, "Variable": chainer.Variable}
    numpy.testing.assert_array_equal(run(f"result = {old}", **given)["result"], eval(today, given))


def test_each_operand_is_evaluated_once_and_in_order():
    seen = []
    a = numpy.zeros(4)
    run("note(a)[note(1.0) : note(3.0)] += note(2) * note(3)", a=a, note=lambda value: seen.append(value) or value)
    assert (a.tolist(), seen[1:]) == ([0, 6, 6, 0], [1.0, 3.0, 2, 3])


def test_what_works_today_keeps_its_result():
    text = """
def f(x: list[0] + 1 = None): pass
keyed = {1.5: "a"}[3 / 2]
rows = a[[[0, 1], [1, 0]]].shape
wide = (a * np.sqrt(2)).dtype
clipped = np.clip(a.astype("uint8"), 0, 300).dtype
narrow = (a.sum() * 2.0).dtype
text = "%s %r" % (a[0, :1], [1] * 2)
try:
    number = float(a[:1, :1])
except TypeError:
    number = None
"""
    text = "from __future__ import annotations\n" + text
    given = {"a": numpy.ones((2, 2), "f"), "np": numpy}
    ours, stock = run(text, **given), dict(given)
    exec(text, stock)
    for name in ("keyed", "rows", "wide", "clipped", "narrow", "text", "number"):
        assert ours[name] == stock[name]
    assert ours["f"].__annotations__ == stock["f"].__annotations__


@pytest.mark.parametrize("line", ["a[n]", "a[n] = 1", "a + a[:2]", "int('x')", "open('absent')", "np.zeros('x')"])
def test_a_real_mistake_has_its_own_error_and_no_frame_of_ours(line):
    given = {"a": numpy.ones(3), "np": numpy, "n": 5}
    with pytest.raises(Exception) as stock:
        exec(line, dict(given))
    with pytest.raises(stock.type) as ours:
        run(line, **given)
    assert (str(ours.value), ours.value.__context__) == (str(stock.value), None)
    if sys.version_info >= (3, 11):
        assert traceback.extract_tb(ours.tb)[-1].filename == "old.py"


def test_a_repair_is_made_however_often_the_line_ran_without_it():
    text = "total = 0\nfor step in range(1000):\n    index = 3 if step < 900 else 3.0\n    total += a[index]"
    assert run(text, a=numpy.ones(4))["total"] == 1000


def test_what_numba_compiles_is_not_rewritten():
    namespace = run(
        """
        @njit
        def first(a): return a[a] * a
        def second(a): return a[a] * a
        njit(second)
        """,
        njit=lambda function: function,
    )
    assert namespace["first"].__code__.co_names == namespace["second"].__code__.co_names == ()


def test_a_very_long_sum_still_compiles():
    assert run("total = " + " + ".join(["n"] * 150), n=1)["total"] == 150


@pytest.mark.skipif(not HAS_NUMPY_2, reason="NumPy 1 doesn't widen")
def test_float64_is_narrowed_only_for_a_project_that_may_predate_numpy_2(tmp_path):
    text = "import chainer, numpy\nprint(chainer.links.Linear(2, 1)(numpy.ones((1, 2), 'f') / numpy.sqrt(2)).dtype)"
    (tmp_path / "undated.py").write_text("from __future__ import print_function\n" + text)
    result = python("-m", "chainer_guard", "run", "undated.py", cwd=tmp_path)
    assert (result.stdout, result.stderr.count("was given float64")) == ("float32\n", 1)
    (tmp_path / "today.py").write_text(text)
    assert "InvalidType" in python("-m", "chainer_guard", "run", "today.py", cwd=tmp_path, check=False).stderr


def test_check_lists_the_old_forms_that_the_source_shows(tmp_path):
    (tmp_path / "train.py").write_text(
        "import numpy\nbox = [slice(2)] * 2\nnumpy.ones((3, 3))[box]\nnumpy.ones(3)[[0]]\n"
        "numpy.fromstring('1', sep=' ')"
    )
    output = python("-m", "chainer_guard", "check", "train.py", cwd=tmp_path).stdout
    assert "train.py:3: a list of slices" in output
    assert output.count("train.py:") == 1


def test_an_undated_script_is_told_where_an_error_was_forgiven(tmp_path):
    lines = ["import six, numpy", "a = numpy.arange(4)", "print(a[1], [a[half / 2] for half in (3, 5)], end='')"]
    (tmp_path / "train.py").write_text("\n".join(lines))
    command = ("-m", "chainer_guard", "run")
    assert python(*command, "train.py", cwd=tmp_path).stderr.count("train.py:3 indexes an array with 1.5") == 1
    assert "WARNING" not in python(*command, "--chainer", "3", "train.py", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("expression", "with_numpy_1"),
    [
        ("np.float32(0.1) == 0.1", False),
        ("(np.float32([0.1]) > np.float64(0.1)).any()", False),
        ("sum([0.1] * 10)", 0.9999999999999999),
        ("np.uint8(200) << 8", 51200),
        ("pow(np.uint8(200), 2), np.left_shift(np.uint8(200), 8)", (40000, 51200)),
        ("np.linalg.eig(np.eye(2))[1].dtype, np.linalg.eigvals([[0, 1], [-1, 0]]).dtype", ("float64", "complex128")),
        ("np.linalg.solve([np.eye(2), 2 * np.eye(2)], [[1, 2], [3, 4]]).tolist()", [[1, 2], [1.5, 2]]),
        ("np.partition(np.arange(40) * 7 % 11, 5)[6:10].tolist()", [1, 5, 9, 8]),
        ("type(np.count_nonzero([1]))", int),
        ("0.1 < np.float32(0.7) < 0.7", True),
        ("__import__('operator').add(np.uint8(200), 100)", 300),
        ("np.r_[np.ones(1, 'f'), np.float64(2)].dtype, np.kron(np.ones(1, 'f'), 2.0).dtype", ("float32", "float32")),
        ("np.polyval([1.0, 2.0], np.ones(1, 'f')).dtype", "float32"),
        ("np.poly1d([1.0, 2.0])(np.ones(1, 'f')).dtype, np.poly1d([9, 0])(np.uint8([30]))[0]", ("float32", 14)),
        ("np.select([[True]], [np.ones(1, 'f')], np.float64(2)).dtype", "float32"),
        ("np.select([[True]], [np.float32(1)]).dtype", "float64"),
        ("(np.ones(1, 'f') * 1j).dtype, (np.ones(1, 'i1') * 1j).dtype", ("complex64", "complex128")),
        ("np.choose([0], [np.ones(1, 'f'), np.float64(2)]).dtype", "float32"),
        ("np.ones(1, 'f').clip(max=np.float64(2)).dtype", "float32"),
        ("np.loadtxt(['cat'], converters={0: {b'cat': 1}.get}).tolist()", 1),
        ("np.ones(2) == np.ones(3), np.ones(2) != [], (np.ones((2, 2)) == [1, 2]).sum()", (False, True, 2)),
        ("[1 if found and not found else 2 for found in (np.ones(0), np.ones(1))]", [2, 2]),
        ("next(map(np.maximum, [np.ones(1, 'f')], [np.float64(2)])).dtype", "float32"),
    ],
)
def test_comparisons_bits_and_applied_functions_have_numpy_1s_types(expression, with_numpy_1):
    assert run(f"result = {expression}", Age.NUMPY_1, np=numpy)["result"] == with_numpy_1


def test_a_scalar_in_a_list_widens_as_it_is_counted_up():
    text = "pixel = [np.uint8(200), 1]; pixel[0] += 100; pixel[1] += 1"
    assert run(text, Age.NUMPY_1, np=numpy)["pixel"] == [300, 2]


def test_a_dataset_in_the_target_of_an_update_is_read_once():
    text = """
    class Dataset:
        reads = 0
        def __getitem__(self, i):
            self.reads += 1
            return 0
        def __setitem__(self, i, value): pass
    data = Dataset()
    counts = {0: [0]}
    counts[0][data[0]] += 1
    counts[data[0]][0] += 0.5
    counts[0][counts[9][0] if 9 in counts else 0] += 1
    data[0] += 1
    sums = {0: [0]}
    for _ in "ab":
        sums[0][0] += np.uint8(200)
    """
    found = run(text, Age.NUMPY_1, np=numpy)
    assert (found["data"].reads, found["counts"], found["sums"]) == (3, {0: [2.5]}, {0: [400]})


def test_an_update_through_a_chain_and_one_by_a_large_int_have_numpy_1s_types():
    text = "chain[0].total += np.uint8(200); chain[0].total += np.uint8(200); pixels[0] %= 256"
    chain = chainer.ChainList(chainer.Link())
    chain[0].total = 0
    run(text, Age.NUMPY_1, np=numpy, chain=chain, pixels=numpy.ones(1, "uint8"))
    assert chain[0].total == 400


def test_an_array_may_have_the_name_of_numpys_joiner():
    assert run("c_ = np.eye(2); result = c_[[[0, 1], [0, 1]]]", Age.NUMPY_1, np=numpy)["result"].tolist() == [1, 1]


def test_an_old_file_gets_the_results_from_before_numpy_1_20_and_python_3_7():
    text = """
    import re
    cut = np.linspace(-3, 0, 5, dtype=int).tolist()
    kept = len(np.unique([np.nan, np.nan]))
    replaced = re.sub("(.*)", r"<\\1>", "ab"), re.compile("x*").subn("-", "axb")
    """
    old = run(text, Age.OLD, np=numpy)
    assert (old["cut"], old["kept"], old["replaced"]) == ([-3, -2, -1, 0, 0], 2, ("<ab>", ("-a-b-", 3)))
    assert run(text, Age.NUMPY_1, np=numpy)["replaced"][0] == "<ab><>"
