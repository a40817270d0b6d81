"""`check` exits with 0 exactly if the script's imports work. Python itself is the judge."""

import subprocess
import sys

from chainer_guard import cli
from chainer_guard.core.source import ownership

import pytest

HERE = "import os, sys\nhere = os.path.dirname(os.path.abspath(__file__))\n"
OPTION = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--gpu', '-g', type=int, default=-1)\n"
ADD_PATH = "def add(path):\n if path not in sys.path:\n  sys.path.insert(0, path)\nadd(os.path.join(here, 'lib'))"

WORKING = {
    "another platform": "import sys, os, platform\nif sys.platform == 'darwin': import absent\n"
    "if os.name != 'posix' and absent(): import absent\nif platform.system().startswith('Win'): import absent",
    "an old Python": "import sys\nif sys.version_info[0] < 3: import absent",
    "dead code": "def a(): b()\ndef b(): import absent\nclass C:\n def __init__(self): import absent",
    "an unused method": "class C:\n def plot(self): import absent\nC()",
    "a fallback": "try: import absent\nexcept ImportError: import json\nelse: import absent",
    "an unused fallback": "try: import json\nexcept ImportError: import absent",
    "a suppressed error": "import contextlib\nwith contextlib.suppress(ImportError): import absent",
    "a flag": "try:\n import absent\n has = True\nexcept ImportError: has = False\nif has: from absent import a",
    "an early return": "import os\ndef f():\n if os.name != 'nt': return\n import absent\nf()\nexit()\nimport absent",
    "another module's main": {"main.py": "import a\ndef main(): pass\nmain()", "a.py": "def main(): import absent"},
    "a change of folder": {
        "main.py": "import os, sys\nos.chdir('x')\nsys.path.append('y')\nimport a",
        "x/y/a.py": "",
    },
    "an option's default": OPTION + "args = p.parse_args()\nif args.gpu >= 0: import absent",
    "a setting": "PLOT = False\nif PLOT: import absent",
    "a module's main block": {"main.py": "import a", "a.py": "if __name__ == '__main__': import absent"},
    "a helper for the path": {"main.py": "import paths, a", "paths.py": HERE + ADD_PATH, "lib/a.py": ""},
    "pathlib": {
        "main.py": "import sys\nfrom pathlib import Path\nsys.path += [str(Path(__file__).parent / 'x')]\nimport a",
        "x/a.py": "",
    },
    "a loop": {"main.py": HERE + "for d in 'x', 'y': sys.path.append('%s/%s' % (here, d))\nimport a", "y/a.py": ""},
    "the front of the path": {
        "main.py": "import sys\nsys.path.insert(0, 'x')\nimport a",
        "a.py": "import absent",
        "x/a.py": "",
    },
    "names made at run time": {"main.py": "from a import b", "a.py": "globals()['b'] = 1"},
    "a namesake of a library": {"main.py": "import yaml\nyaml.mine", "yaml.py": "mine = 1"},
    "a tried name": "try: from json import absent\nexcept ImportError: pass\nelse: import absent",
    "a tried function": "def f(): import absent\ntry: f()\nexcept ImportError: pass",
    "a tried module that works": {"main.py": "try: import a\nexcept ImportError: import absent", "a.py": "import os"},
    "the environment": "import os\nif os.getenv('ABSENT'): import absent\nif 'ABSENT' in os.environ: import absent",
    "a parameter": "def f(a, plot=False):\n if plot or not a: import absent\nf(1)\nf(1, plot=False)",
    "a stub": "import sys\nsys.modules['absent'] = sys\nimport absent",
    "a glob": {"main.py": "import sys, glob\nfor d in glob.glob('x/*'): sys.path.append(d)\nimport a", "x/y/a.py": ""},
    "names from stars": {
        "main.py": "from a import c, sep",
        "a.py": "from b import *",
        "b.py": "from a import *\nfrom os import *\nc = 1",
    },
    "harmless circles": {
        "main.py": "import p.a\nlate = 1",
        "p/__init__.py": "from p import a",
        "p/a.py": "f = 1\nfrom p.b import g",
        "p/b.py": "from p.a import f\nfrom p import a\nfrom main import late\ng = 1",
    },
    "a library's alias": "import os.path\nfrom six.moves.urllib import request",
}
FAILING = {
    "a loop's first pass": ("for mode in ('a', 'b'):\n    if mode == 'a': import absent", "absent isn't installed"),
    "this platform": ("import sys\nif sys.platform != 'darwin': import absent", "absent isn't installed"),
    "this Python": ("import sys\nif sys.version_info < (3,): pass\nelse: import absent", "absent isn't"),
    "a called function": ("def a(): b()\ndef b(): import absent\na()", "absent isn't"),
    "a renamed function": ({"main.py": "from a import f as g\ng()", "a.py": "def f(): import absent"}, "absent isn't"),
    "a missing fallback": ("try: import absent\nexcept ImportError: import absent2", "absent2 isn't"),
    "giving up": ("try: import absent\nexcept ImportError: raise SystemExit(1)", "absent isn't"),
    "a changed setting": ("on = False\nif len('a'): on = True\nif on: import absent", "behind a condition"),
    "another case": ({"main.py": "import Net", "net.py": ""}, "but the file is net.py"),
    "another case in a package": ({"main.py": "import a.Net", "a/net.py": ""}, "but the file is a/net.py"),
    "old bytecode": ({"main.py": "import a", "a.pyc": "old"}, "its source is missing"),
    "a computed name": ("import importlib\nimportlib.import_module('ab' + 'sent')", "absent isn't"),
    "a file loaded by its path": (
        {
            "main.py": "from importlib.machinery import *\nSourceFileLoader('a', 'x/a.py').load_module()",
            "x/a.py": "import absent, chainer",
        },
        "absent isn't",
    ),
    "too late": ({"main.py": "import a, sys\nsys.path.append('x')", "x/a.py": ""}, "PYTHONPATH=x"),
    "Cython": ({"main.py": "from ops.fast import f", "ops/fast.pyx": ""}, "cythonize -i ops/fast.pyx"),
    "C": (
        {"main.py": "from ops import nms", "ops/__init__.py": "", "setup.py": "ext_modules=[Extension('ops.nms', [])]"},
        "python setup.py build_ext --inplace",
    ),
    "another Python's build": ({"main.py": "import fast", "fast.cpython-35m.so": ""}, "built for another Python"),
    "Python 2's build": ({"main.py": "import fast", "fast.so": "initfast"}, "built for another Python"),
    "a submodule": (
        {"main.py": "import sys\nsys.path.append('a/b')\nimport c", "a/b/.git": "", ".gitmodules": "\tpath = a/b\r\n"},
        "git submodule update",
    ),
    "a library beside a submodule": (
        {"main.py": "import sys\nsys.path.append('a')\nimport lmdb", "a/.git": "", ".gitmodules": "path = a"},
        "lmdb isn't installed",
    ),
    "a hidden library": ({"main.py": "import h5py\nh5py.File", "h5py/__init__.py": ""}, "h5py hides the library"),
    "a library's library": ({"main.py": "import jinja2", "markupsafe.py": ""}, "which jinja2 needs"),
    "a hidden folder": ({"main.py": "import psutil.mine", "psutil/mine.py": ""}, "empty file psutil/__init__.py"),
    "a folder of data": ({"main.py": "from lmdb import open", "lmdb/data.mdb": ""}, "lmdb isn't installed"),
    "the project's bug": ({"main.py": "from a import b", "a.py": "c = 1"}, "a.py has no b"),
    "a relative import": ({"main.py": "from . import a", "a.py": ""}, "run -m"),
    "a fallback for a name": ("try: from json import absent\nexcept ImportError: import absent2", "absent2 isn't"),
    "a fallback for a module that fails": (
        {"main.py": "try: import a\nexcept ImportError: import b", "a.py": "import absent", "b.py": "import absent2"},
        "absent2 isn't",
    ),
    "a function that isn't always tried": ("def f(): import absent\ntry: f()\nexcept ImportError: f()", "absent isn't"),
    "a changed environment": ("import os\nos.environ['A'] = 'a'\nif os.getenv('A'): import absent", "absent isn't"),
    "a given parameter": ("def f(plot=False):\n if plot: import absent\nf()\nf(True)", "absent isn't"),
    "a late stub": ("import sys\nimport absent\nsys.modules['absent'] = sys", "absent isn't"),
    "a name that no star brings": ({"main.py": "from a import c", "a.py": "from b import *", "b.py": ""}, "has no c"),
    "a main block's name": ({"main.py": "from a import b", "a.py": "if __name__ == '__main__': b = 1"}, "has no b"),
    "a wrong __all__": ({"main.py": "from a import *", "a.py": "__all__ = ['b']"}, "has no b"),
    "a module in __all__": (
        {"main.py": "from p import *", "p/__init__.py": "__all__ = ['a']", "p/a.py": "import absent"},
        "absent isn't",
    ),
    "a circle": (
        {"main.py": "import a", "a.py": "from b import g\nf = 1", "b.py": "from a import f\ng = 1"},
        "a imports this file before it has defined f",
    ),
    "a library's name": ("from json import absent", "cannot import name 'absent'"),
    "a library's module": ("import psutil.absent", "No module named 'psutil.absent'"),
}


def as_files(case):
    return case if isinstance(case, dict) else {"main.py": case}


def python_status():
    return subprocess.run([sys.executable, "-B", "main.py"], capture_output=True).returncode


@pytest.mark.parametrize("case", WORKING)
def test_what_runs_passes(write, check, case):
    write(as_files(WORKING[case]))
    assert (python_status(), check("main.py")[0]) == (0, 0)


@pytest.mark.parametrize("case", FAILING)
def test_what_fails_is_explained(write, check, case):
    files, words = FAILING[case]
    write(as_files(files))
    status, text = check("main.py")
    assert (python_status(), status) == (1, 1)
    assert words in text
    assert "pip install" not in text


def test_python_2s_standard_imports_are_tried_as_run_makes_them(write, check):
    old = "print 1\nimport urllib2\nfrom cStringIO import StringIO\nfrom itertools import chain, izip\n"
    write({"good.py": old, "bad.py": old + "from cPickle import absent"})
    assert check("good.py") == (0, "")
    assert "cannot import name 'absent'" in check("bad.py")[1]


def test_the_scripts_arguments_choose_the_branch(write, check):
    write({"main.py": OPTION + "def main(args):\n if args.gpu >= 0: import absent\nmain(p.parse_args())"})
    status, text = check("main.py")
    assert (status, "absent isn't installed" in text) == (0, True)
    assert check("main.py", "-g0")[0] == 1


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "", "tool/__init__.py": "", "tool/net.py": ""},
        {"setup.py": "", "src/tool/net.py": "", "a/b/README.md": ""},
        {"tool/__init__.py": "", "tool/net.py": ""},
    ],
)
def test_the_projects_package_above_the_script_is_followed(write, check, monkeypatch, files):
    write({**files, "a/b/main.py": "from tool import net"})
    monkeypatch.chdir("a/b")
    assert check("main.py") == (0, "")
    write({next(name for name in files if name.endswith("net.py")): "import absent"})
    assert "absent isn't installed" in check("main.py")[1]


def test_run_puts_that_package_on_the_path_of_every_process(write):
    version = "import pkg_resources\nversion = pkg_resources.get_distribution('tool>=1').version\nxrange"
    script = "import subprocess, sys, tool\nsubprocess.check_call([sys.executable, '-c', 'import tool'])\n"
    write({"setup.py": "version = '1.5'", "tool/__init__.py": version, "a/main.py": script + "print(tool.version)"})
    result = subprocess.run([sys.executable, "-m", "chainer_guard", "run", "a/main.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "1.5\n"), result.stderr


def test_a_neighbouring_project_is_not_taken(write, check):
    write({"tool/__init__.py": "", "mine/.git/HEAD": "", "mine/main.py": "import tool"})
    assert check("mine/main.py")[0] == 1


def test_a_library_that_crashes_or_lacks_another_is_named(write, check, tmp_path, monkeypatch):
    site = "lib/site-packages"
    write({f"{site}/crashing.py": "import os; os._exit(9)", f"{site}/needy.py": "import absent"})
    write({"main.py": "import crashing\nimport needy"})
    monkeypatch.syspath_prepend(tmp_path / site)
    monkeypatch.syspath_prepend(tmp_path / "first")
    status, text = check("main.py")
    assert (status, "crashed with status 9" in text, "it needs absent" in text) == (1, True, True)


def test_a_library_on_chainer_is_tried_but_not_a_copy_of_the_project(write, check, tmp_path, monkeypatch):
    monkeypatch.setattr(ownership, "_adopted_packages", set())
    write({"lib/site-packages/chainer_board.py": "raise TypeError('too old')", "main.py": "import chainer_board"})
    monkeypatch.syspath_prepend(tmp_path / "lib/site-packages")
    monkeypatch.syspath_prepend(tmp_path / "first")
    status, text = check("main.py")
    assert (status, "TypeError: too old" in text) == (1, True)
    write({"board/main.py": "import chainer_board", "board/setup.py": "", "board/src/chainer_board.py": ""})
    assert check("board/main.py") == (0, "")


def test_a_folder_gives_every_entry_script_on_one_screen(write, capsys):
    write({f"tools/script{number}.py": f"import absent{number}\nprint()" for number in range(20)})
    write({"train.py": "import net\nnet.f()", "net.py": "def f(): pass", "setup.py": "import absent\nsetup()"})
    assert cli.main(["check", "."]) == 1
    output = capsys.readouterr().out
    assert "1 of 21 scripts are ready" in output
    assert len(output.splitlines()) <= 30
    assert cli.main(["check", ".", "--all"]) == 1
    assert capsys.readouterr().out.count("isn't installed") == 20


def test_a_shell_scripts_commands_are_checked_with_their_arguments(write, check):
    write({"a/main.py": OPTION + "if p.parse_args().gpu: pass\nargs = p.parse_args()\nif args.gpu > 0: import absent"})
    write({"good.sh": "cd a\npython main.py", "bad.sh": "cd a\npython -u main.py --gpu 1\npython gone.py"})
    assert check("good.sh")[0] == 0
    status, text = check("bad.sh")
    assert (status, "absent isn't" in text, "a/gone.py, which doesn't exist" in text) == (1, True, True)
    write({"lib/c.py": "", "b.py": "import c", "path.sh": 'export PYTHONPATH="$PYTHONPATH:$PWD/lib"\npython b.py'})
    assert (check("path.sh")[0], check("b.py")[0]) == (0, 1)
    write({"d.py": "import os\nif os.getenv('ABSENT'): import absent", "variable.sh": "ABSENT=1 python d.py"})
    assert check("variable.sh")[0] == 1
