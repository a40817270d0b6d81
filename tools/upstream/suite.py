"""Runs Chainer's own tests in this Python and records each outcome: suite.py CHAINER_SOURCE RESULTS [PATH ...]"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Tests failed, or none was selected. Any other status means that pytest itself didn't finish.
FINISHED = (0, 1, 5)


def run(tests: Path, paths: list[Path], results: Path, options: list[str], compat: bool) -> None:
    command = [
        *(sys.executable, "-m", "pytest", "-c", os.devnull, f"--rootdir={tests}", f"--confcutdir={tests}"),
        *(["-p", "chainer_guard"] if compat else []),
        *("-p", "sampling", "-p", "no:cacheprovider", "--assert=plain", "--timeout=300"),
        *("--continue-on-collection-errors", "-qq", "--tb=no", "--no-summary", f"--results={results}"),
        *options,
        *map(str, paths),
    ]
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "MPLBACKEND": "Agg"}
    with tempfile.TemporaryDirectory() as directory:
        status = subprocess.run(command, cwd=directory, env={**os.environ, **variables}).returncode
    if status not in FINISHED:
        sys.exit(f"pytest stopped with status {status} in {paths[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("paths", nargs="*", help="under tests/chainer_tests (default: all)")
    parser.add_argument("--stock", action="store_true", help="without chainer_guard")
    parser.add_argument("--variants", type=int, default=16, help="parameter sets for each sampled test class")
    parser.add_argument("--gpu-tests", type=int, default=0, help="run this many GPU tests of each file, and no others")
    arguments = parser.parse_args()
    tests = arguments.source.resolve() / "tests"
    suite = tests / "chainer_tests"
    if not suite.is_dir():
        parser.error(f"{suite} doesn't exist. Use a clone of Chainer: its source distribution has no tests.")

    # One process for each folder, to bound the memory that the generated test classes take.
    groups = [[folder] for folder in sorted(suite.glob("*_tests"))] + [sorted(suite.glob("test_*.py"))]
    partial = arguments.results.resolve().with_suffix(".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.write_text("")
    options = [f"--variants={arguments.variants}", f"--gpu-tests={arguments.gpu_tests}"]
    for paths in [[suite / path for path in arguments.paths]] if arguments.paths else groups:
        print(paths[0].relative_to(suite), "..." if paths[1:] else "", flush=True)
        run(tests, paths, partial, options, compat=not arguments.stock)
    partial.replace(arguments.results)


if __name__ == "__main__":
    main()
