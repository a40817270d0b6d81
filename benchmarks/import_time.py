"""What `import chainer_guard` adds to the time that Chainer takes to import."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile

from harness import verdict

ROUNDS = 15
# The least that lets Chainer import on a new stack. It skips more than stock Chainer does, so the ratio errs high.
BARE = """
import numpy, types
vars(numpy).setdefault("sctypes", {"int": [numpy.int8, numpy.int16, numpy.int32, numpy.int64]})
sys.modules["chainer._environment_check"] = types.SimpleNamespace(check=lambda: None, __spec__=None)
import chainer
"""
GUARDED = "import chainer_guard, chainer"


def cpu_seconds(imports: str) -> float:
    program = f"import sys, time\nbegun = time.thread_time()\n{imports}\nprint(time.thread_time() - begun)"
    return float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as bytecode:
        # Compiled once, as an installed package is, whatever this checkout has cached.
        os.environ.update(PYTHONPYCACHEPREFIX=bytecode, PYTHONDONTWRITEBYTECODE="")
        cpu_seconds(GUARDED)
        ratios = [cpu_seconds(GUARDED) / cpu_seconds(BARE) for _ in range(ROUNDS)]
    verdict("import chainer_guard, chainer / import chainer", statistics.median(ratios), at_most=1.1)
