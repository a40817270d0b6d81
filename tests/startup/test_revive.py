"""A program of today imports an old project, and stays as it is."""

import textwrap

import chainer_guard
from tests import support

import pytest

OLD_NET = """
import cPickle
import numpy as np
import chainer.functions as F
from chainer import FunctionSet, Variable
import utils
from utils import halve
import importlib
assert importlib.import_module("utils") is __import__("utils") is __import__("utils", fromlist=["halve"]) is utils

class Net(FunctionSet):
    def __init__(self):
        super(Net, self).__init__(l1=F.Linear(3, 4))

    def predict(self, data):
        print "predicting", halve(7), utils.OWNER
        x = Variable(data.astype(np.float).astype("f"), volatile=True)
        return F.dropout(self.l1(x), train=False)
"""
OLD_UTILS = """
OWNER = "old"
def halve(n):
    return n / 2
def load(file):
    import pickle
    return pickle.load(file)
"""


def write(folder, **modules):
    folder.mkdir(exist_ok=True)
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def test_the_project_is_repaired_and_its_caller_is_not(tmp_path):
    write(tmp_path / "old", net=OLD_NET, utils=OLD_UTILS + "class Scaler: pass")
    program = """
        import os, random, signal, sys
        import chainer_guard
        import chainer, numpy as np
        import utils

        def process():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return random.getstate(), np.get_printoptions(), handlers, sorted(os.listdir()), open, dict(os.environ)

        before = process()
        chainer_guard.revive("old")
        chainer_guard.revive("old", python=2)
        assert process() == before
        from net import Net

        model = Net()
        y = model.predict(np.ones((2, 3)))
        assert y.creator is None and np.allclose(y.array, model.l1.W.array.sum(axis=1))
        assert utils.OWNER == "new" and utils.halve(7) == 3.5 and sys.modules["utils"] is utils
        import io, net, pickle
        shared = b"cutils\\nhalve\\n."
        assert pickle.loads(shared) is utils.halve and net.utils.load(io.BytesIO(shared)) is net.halve
        for loads in (pickle.loads, pickle._loads):
            assert loads(b"cutils\\nScaler\\n.") is net.utils.Scaler
        assert len(y) == 2 and chainer.__version__.startswith("7")
        assert hasattr(np, "float") == np.__version__.startswith("1.19.")
        try:
            import cPickle
        except ImportError:
            pass
        else:
            assert False
        assert not [name for name in sys.modules if name.startswith("chainer_guard.recovery")]
    """
    write(tmp_path, program=program, utils=OLD_UTILS.replace("old", "new"))
    done = support.python("program.py", cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": 1})
    assert done.stdout == "predicting 3 old\n"
    assert "Python 2" in done.stderr


@pytest.mark.slow
def test_a_caller_inside_the_folder_with_named_releases_and_no_gpu(tmp_path):
    net = """
        import cupy
        import chainer.links as L

        def predict():
            layer = L.Linear(3, 2)
            layer.to_gpu(0)
            return layer(cupy.ones((7 / 2, 3), "f"))
    """
    program = """
        import sys, types
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))  # As on Windows.
        import chainer_guard
        chainer_guard.revive(".", python=2, chainer="1.24", cpu=True)
        import net, numpy
        y = net.predict()
        print(len(y), y.shape, hasattr(numpy, "float"))
        try:
            chainer_guard.revive(".", chainer=3)
        except chainer_guard.GuardError as error:
            print(error)
    """
    write(tmp_path, net=net, program=program)
    first, second = support.python("program.py", cwd=tmp_path).stdout.splitlines()
    assert first == "3 (3, 2) False"
    assert "already revived, as Python 2 and Chainer 1" in second


def test_a_folder_that_the_project_adds_to_the_path_serves_its_own_modules(tmp_path):
    write(tmp_path / "old", net="import sys; sys.path.append('old/lib'); import utils")
    write(tmp_path / "old" / "lib", utils=OLD_UTILS)
    write(tmp_path, utils=OLD_UTILS.replace("old", "new"))
    program = "import utils, chainer_guard; chainer_guard.revive('old'); import net; print(net.utils.OWNER)"
    assert support.python(program, cwd=tmp_path).stdout == "old\n"


def test_a_module_that_was_imported_too_early_is_named(tmp_path):
    write(tmp_path / "old", early="x = 1")
    program = "import sys; sys.path.append('old'); import early, chainer_guard; chainer_guard.revive('old')"
    assert "early from" in support.python(program, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("absent", {}, "is not a folder"),
        ("", {"python": "2.7"}, "Give 2 or 3"),
        ("", {"chainer": "9"}, "no release of Chainer"),
        ("", {"chainer": 1.20}, "Give it as text"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, folder, options, message):
    with pytest.raises(chainer_guard.GuardError, match=message):
        chainer_guard.revive(tmp_path / folder, **options)
