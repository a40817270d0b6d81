"""`sklearn.cross_validation`, whose splitters were given the data when made, and were iterated over."""

from __future__ import annotations

from typing import Any

import numpy
from sklearn import model_selection
from sklearn.model_selection import cross_val_predict, cross_val_score, train_test_split

__all__ = [
    "KFold",
    "LeaveOneOut",
    "ShuffleSplit",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "cross_val_predict",
    "cross_val_score",
    "train_test_split",
]


def KFold(n: int, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> list[Any]:
    splitter = model_selection.KFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None)
    return list(splitter.split(numpy.arange(n)))


def StratifiedKFold(y: Any, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> list[Any]:
    """Return folds in which each label is split on its own. Today's class deals the samples out differently."""
    fold_of = fold_of_each(y, n_folds, shuffle, random_state)
    return [(numpy.flatnonzero(fold_of != fold), numpy.flatnonzero(fold_of == fold)) for fold in range(n_folds)]


def fold_of_each(y: Any, n_folds: int, shuffle: bool, random_state: Any) -> Any:
    """Return, for each sample, the number of the stratified fold in which it is tested."""
    labels = numpy.asarray(y)
    fold_of = numpy.zeros(len(labels), int)
    for label in numpy.unique(labels):
        members = numpy.flatnonzero(labels == label)
        for fold, (_, test) in enumerate(KFold(max(len(members), n_folds), n_folds, shuffle, random_state)):
            fold_of[members[test[test < len(members)]]] = fold
    return fold_of


def LeaveOneOut(n: int) -> list[Any]:
    return KFold(n, n)


def ShuffleSplit(n: int, n_iter: int = 10, test_size: Any = 0.1, **options: Any) -> list[Any]:
    return list(model_selection.ShuffleSplit(n_iter, test_size=test_size, **options).split(numpy.arange(n)))


def StratifiedShuffleSplit(y: Any, n_iter: int = 10, test_size: Any = 0.1, **options: Any) -> list[Any]:
    return list(model_selection.StratifiedShuffleSplit(n_iter, test_size=test_size, **options).split(y, y))
