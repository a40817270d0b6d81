"""What an installed library keeps in its own globals is saved, or named."""

import importlib
import sys

from chainer_guard.iterators import MultiprocessIterator
from chainer_guard.recovery.checkpoint import fileformat
from chainer_guard.recovery.session.objects import TrainingObjects
from chainer_guard.recovery.state import libraries
from chainer_guard.recovery.state.restore import put_back
from tests.recovery.state.restoring import Script

import chainer
import numpy as np
import pytest

LIBRARY = """
import random
import numpy

_rng = numpy.random.RandomState(0)
_made_on_first_use = None
_calls = 0
history = []
cache = {}

class Flip:
    coin = random.Random(1)

class Crop:
    def __init__(self):
        self.rng = numpy.random.default_rng(2)

_default = Crop()

def draw():
    global _made_on_first_use
    _made_on_first_use = _made_on_first_use or random.Random(3)
    return _rng.rand(), _made_on_first_use.random(), Flip.coin.random(), _default.rng.random()

def count():
    global _calls
    _calls += 1
"""


class Start(Script):
    """One start of a script that uses the library, which is imported afresh."""

    def __init__(self):
        sys.modules.pop("augment", None)
        libraries._searched_modules.discard("augment")
        self.library = importlib.import_module("augment")
        self.objects = TrainingObjects()
        library = self.library
        self.objects.find_variables([library.draw, lambda: library.history])
        super().__init__()

    def roots(self):
        self.last_roots = self.objects.roots()
        return self.last_roots

    def put_variables(self):
        self.objects.restored(self.last_roots)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "augment.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(libraries, "_generator_places", {})
    yield
    del sys.modules["augment"]


@pytest.mark.parametrize("draws_before", [0, 3])
def test_random_generators_are_saved(tmp_path, draws_before):
    first = Start()
    for _ in range(draws_before):
        first.library.draw()
    path = first.save(tmp_path)
    expected = first.library.draw()

    assert put_back(fileformat.read(path), first.roots(), first.setup).inexact == []
    first.put_variables()
    assert first.library.draw() == expected

    restart = Start()
    restart.load(path)
    restart.put_variables()
    assert restart.library.draw() == expected


def test_only_a_container_that_the_script_mentions_is_saved(tmp_path):
    first = Start()
    first.library.history.append(0.5)
    first.library.cache["key"] = 1
    path = first.save(tmp_path)

    restart = Start()
    restart.load(path)
    assert (restart.library.history, restart.library.cache) == ([0.5], {})


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_loader_workers_seed_the_generators_for_each_sample():
    library = Start().library
    dataset = chainer.datasets.TransformDataset(range(4), lambda _: library.draw())
    batches = []
    for workers in (1, 2):
        np.random.seed(0)
        with MultiprocessIterator(dataset, 2, shuffle=False, n_processes=workers) as iterator:
            batches.append(next(iterator) + next(iterator))
    assert batches[0] == batches[1]
    assert len(np.unique(batches[0])) == 16


def test_a_counter_is_named(tmp_path):
    first = Start()
    first.library.count()
    path = first.save(tmp_path)
    Start().load(path, notes=["augment._calls is a library's global, whose changes can't be saved"])
