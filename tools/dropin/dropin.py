"""A pytest plugin that puts the guard's classes where Chainer's own tests look for the stock ones."""

import sys
import unittest.mock

from chainer_guard import GuardedUpdater, iterators

import chainer

sys.modules.setdefault("mock", unittest.mock)
for name in iterators.__all__:
    setattr(chainer.iterators, name, getattr(iterators, name))
chainer.training.StandardUpdater = chainer.training.updaters.StandardUpdater = GuardedUpdater
