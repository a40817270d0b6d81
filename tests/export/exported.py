"""Exports a function of arrays in this process, and runs the file as a user would."""

import inspect

import chainer
import numpy as np
import pytest

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

from chainer_guard.export import calls, exporting  # noqa: E402
from chainer_guard.export.code_lines import CodeLine  # noqa: E402


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("f")


def export(function, path, *arguments, train=False):
    """Return what the command would print."""
    named = dict(inspect.signature(function).bind(*arguments).arguments)
    call = calls.ModelCall("model", function, named, None, CodeLine(__file__, 1))
    with chainer.using_config("train", train):
        return "\n".join(exporting.export(call, path))


def run(path, **inputs):
    """Return the outputs by name."""
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs)))


def assert_close(found, expected):
    expected = chainer.as_array(expected)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def assert_exports_for_any_batch(function, path, shape):
    """Export with one sample, and compare with Chainer on seven others."""
    report = export(function, path, floats(1, *shape))
    assert "batch size is fixed" not in report, report
    x = floats(7, *shape, seed=1)
    with chainer.using_config("train", False):
        expected = function(x.copy())
    assert_close(run(path, x=x)["output"], expected)
    return report
