"""A pytest plugin that runs the same tests of Chainer's, on the same random data, on any stack."""

from __future__ import annotations

import collections
import functools
import inspect
import json
import os
import random
import re
import sys
import zlib

import numpy
import pytest

# Every test class in these runs, but with only a few of its parameter sets. The rest of the suite runs whole.
SAMPLED = ("functions_tests", "links_tests", "distributions_tests")
NEVER = {"chainerx", "cudnn", "ideep", "theano", "slow"}
OTHER_BACKENDS = re.compile(r"use_chainerx_true|use_ideep_(always|auto)|use_cudnn_(always|auto)")
REMOVED_NAMES = {"complex_": numpy.complex128, "int": int, "object": object, "product": numpy.prod}


def pytest_addoption(parser):
    parser.addoption("--results", help="the file to append one JSON object per test to")
    parser.addoption("--variants", type=int, help="parameter sets for each sampled test class")
    parser.addoption("--gpu-tests", type=int, default=0, help="run this many GPU tests of each file, and no others")


def pytest_configure(config):
    config.pluginmanager.register(Sampler(config.option))
    lend_removed_names()


def lend_removed_names():
    """Some tests use names that NumPy has removed. They get them, so that they can run; Chainer itself does not."""
    look_up = getattr(numpy, "__getattr__", None)

    def __getattr__(name):
        if name in REMOVED_NAMES and "chainer_tests" in sys._getframe(1).f_code.co_filename:
            return REMOVED_NAMES[name]
        return look_up(name)

    if look_up:
        numpy.__getattr__ = __getattr__


def stable_name(name):
    """Without the parameters' values, whose repr differs between NumPy versions. Their number stays."""
    return re.sub(r"(?s)_\{.*\}", "", name)


def draw(name):
    return zlib.crc32(stable_name(name).encode())


class Sampler:
    def __init__(self, options):
        self._options = options

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector, name, obj):
        # Left out before collection, which would take longer than the tests.
        if inspect.isclass(obj) and isinstance(collector, pytest.Module) and name not in self._classes(collector):
            return []
        return None

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def _classes(self, module):
        other_side = "use_cuda_false" if self._options.gpu_tests else "use_cuda_true"
        families = collections.defaultdict(list)
        for name in vars(module.obj):
            if other_side not in name and not OTHER_BACKENDS.search(name):
                families[re.split("_param_|_use_chainerx", name)[0]].append(name)
        sampled = self._options.gpu_tests or any(folder in module.nodeid for folder in SAMPLED)
        count = self._options.variants if sampled else None
        return {name for family in families.values() for name in sorted(family, key=draw)[:count]}

    def pytest_collection_modifyitems(self, items):
        files = collections.defaultdict(list)
        for item in items:
            marks = {mark.name for mark in item.iter_markers()}
            if not marks & (NEVER | {"skip"}) and ("gpu" in marks) == bool(self._options.gpu_tests):
                files[item.path].append(item)
        if self._options.gpu_tests:
            for tests in files.values():
                tests[:] = sorted(tests, key=lambda item: draw(item.nodeid))[: self._options.gpu_tests]
        items[:] = [item for tests in files.values() for item in tests]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        random.seed(draw(item.nodeid))
        numpy.random.seed(draw(item.nodeid))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = (yield).get_result()
        if report.when == "call" or not report.passed:
            error = call.excinfo.value if report.failed and call.excinfo else None
            self._record(test=stable_name(item.nodeid), outcome=report.outcome, **(_origin(error) if error else {}))

    def pytest_collectreport(self, report):
        if report.failed:
            self._record(test=report.nodeid, outcome="failed", error=str(report.longrepr).splitlines()[-1], where="")

    def _record(self, **result):
        with open(self._options.results, "a", encoding="utf-8") as results:
            print(json.dumps(result), file=results)


def _origin(error):
    """The first exception of the chain, and the last line of Chainer or of its tests that it passed through."""
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__
    where, frame = "", error.__traceback__
    while frame:
        path = frame.tb_frame.f_code.co_filename.replace(os.sep, "/")
        if match := re.fullmatch(r".*/(chainer(_tests)?/.*)", path):
            where = f"{match[1]}:{frame.tb_lineno}"
        frame = frame.tb_next
    return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", "where": where}
