"""Errors that resemble each other get different advice, and none that the log has no evidence for."""

import re
import traceback

from chainer_guard.diagnostics.catalogue import diagnose_exception, loading
from tests.diagnostics.logs import explain, frames, raised
from tests.support import python

import pytest


def at_line(source, message):
    return f'Traceback (most recent call last):\n  File "fit.py", line 7, in <module>\n    {source}\n{message}\n'


def advice(diagnosis):
    return " ".join([diagnosis.summary, *(text for cause in diagnosis.causes for text in cause)])


def lacks(name):
    return f"AttributeError: 'module' object has no attribute '{name}'"


TOO_MANY = "TypeError: forward() takes 2 positional arguments but 3 were given"
NO_CUDA = "RuntimeError: CUDA environment is not correctly set up\n(see https://example.org/chainer#installation)."
LINK = "chainer/link.py:__call__"
CHECK = "InvalidType: Invalid operation is performed in: Accuracy (Forward)\nExpect: t.dtype.kind == i\nActual: {} != i"

# The log, words that its advice has, and words that would mislead.
LOGS = {
    "chainers-name": (at_line("fc = F.Linear(3, 2)", lacks("Linear")), "older Chainer", "whose name"),
    "namesake": (at_line("fc = layers.Linear(3, 2)", lacks("Linear")), "has no Linear", "was removed"),
    "caffe": (at_line("L.caffe.CaffeFunction(path)", lacks("caffe")), "import chainer.links.caffe", "was removed"),
    "inside-chainer": (raised(lacks("tensordot"), "chainer/utils/conv.py:run"), "Chainer's own code", "README"),
    "called-by-chainer": (raised(lacks("tensordot"), LINK, "zoo/net.py:forward"), "README", "Chainer's own code"),
    "called-by-updater": (raised(TOO_MANY, "chainer/optimizer.py:update", LINK), "L.Classifier", "--chainer"),
    "called-by-script": (raised(TOO_MANY, LINK), "--chainer", "L.Classifier"),
    "gpu-number": (raised("chainer_guard.DeviceError: device=7 asks for GPU 7, but only 2 are"), "too high", "a form"),
    "unsigned": (raised(CHECK.format("u")), "int32", "objects or text"),
    "text": (raised(CHECK.format("U")), "objects or text", "float64"),
    "check-cut-short": (
        frames("chainer/functions/math/exp.py:check_type_forward").replace("return self.work(x)", "x.dtype == y.dtype"),
        "doesn't show which",
        "float64",
    ),
    "no-file-named": (raised("OSError: [Errno 2] No such file or directory"), "names no file", "download"),
    "failed-build": (raised("NameError: name 'ext' is not defined", "chainer-2.0/setup.py:main"), "built", "predates"),
    "other-cupy": (raised(NO_CUDA + "No module named 'cupy.sorting'"), "its release", "--cpu"),
    "cupy-lacks-name": (raised("AttributeError: module 'cupy.cudnn' has no attribute 'pool'"), "its release", "--cpu"),
    "cupy-cannot-load": (
        raised(NO_CUDA + "CuPy is not correctly installed.", "chainer/cuda.py:check_cuda_available"),
        "LD_LIBRARY_PATH",
        "its release",
    ),
    "unused-layer": (raised("KeyError: 'O'", "chainermn/communicators/base.py:bcast_data"), "input size", "of none"),
    "linker": ("ld: cannot find -lcurand\n", "CUDA_PATH", "--cpu"),
    "interrupted-worker": (
        raised("KeyboardInterrupt", "chainer/iterators/multiprocess_iterator.py:_worker"),
        "MultithreadIterator",
        "A person",
    ),
    "crash": ("Segmentation fault (core dumped)\n", "faulthandler", "GPU or its driver"),
    "no-link": (raised("AttributeError: 'tuple' object has no attribute 'cleargrads'"), "plain value", "Upgrade"),
    "no-image": (raised("TypeError: float() argument must be a string or a number"), "doesn't show", "Pillow"),
    "slow-loader": ("TimeoutWarning: Stalled dataset is detected.\n", "dataset_timeout", "SerialIterator"),
    "certificate": (raised("URLError: <urlopen error certificate verify failed>"), "certificates", "is gone"),
    "name-in-library": (raised("NameError: name 'blas' is not defined", LINK), "library's own", "Add the import"),
    "too-few-axes": (
        raised("IndexError: tuple index out of range", "chainer/functions/connection/linear.py:check_type_forward"),
        "batch axis",
        "Resize",
    ),
    "error-is-no-loss": (raised("KeyError: 2", "chainer/utils/type_check.py:expect"), "doesn't show", "Resize"),
    "plain-value": (raised("AttributeError: 'str' object has no attribute 'rows'"), "another type", "release"),
    "chainers-bug": (raised("AttributeError: 'Net' object has no attribute 'rows'", LINK), "own code", "project names"),
    "broken-cupy": (
        raised("ImportError: cannot import name 'core'", "cupy/core/__init__.py:<module>"),
        "twice",
        "removed",
    ),
    "two-cupys": (raised("AttributeError: module 'cupy' has no attribute 'zeros'"), "pip list", "README"),
    "key-of-data": (raised("KeyError: 'images is not a file in the archive'"), "one of data", "Trainer"),
    "unknown-module": (raised("ModuleNotFoundError: No module named 'helpers'"), "check --install", "pip install"),
}


@pytest.mark.parametrize("name", LOGS)
def test_advice_follows_the_evidence(name):
    log, helpful, misleading = LOGS[name]
    said = advice(explain(log).diagnosis)
    assert helpful in said
    assert misleading not in said


class NVRTCError(Exception):
    pass


class CompileException(Exception):
    pass


def test_the_compilers_message_is_found_in_the_wrapping_exception():
    with pytest.raises(CompileException) as caught:
        try:
            raise NVRTCError("NVRTC_ERROR_COMPILATION (6)")
        except NVRTCError as error:
            raise CompileException('kernel.cu(4): error: identifier "z" is undefined') from error
    log = "".join(traceback.format_exception(caught.type, caught.value, caught.tb))
    for diagnosis in (diagnose_exception(caught.value), explain(log).diagnosis):
        assert "kernel's source" in advice(diagnosis)


def test_remedies_name_only_commands_and_options_that_exist():
    texts = [entry.offer for entry in loading.entries().values()]
    texts += [text for entry in loading.entries().values() for possible in entry.causes for text in possible.cause]
    options_by_command = {}
    for command, rest in re.findall(r"`chainer-guard (\w+)([^`]*)`", " ".join(texts)):
        options_by_command.setdefault(command, set()).update(re.findall(r"--[\w-]+", rest))
    assert "--cpu" in options_by_command["run"]
    for command, options in options_by_command.items():
        usage = python(f"from chainer_guard.cli import main; main([{command!r}, '--help'])").stdout
        assert f"usage: chainer-guard {command}" in usage
        assert options <= set(re.findall(r"--[\w-]+", usage))
