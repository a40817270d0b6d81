"""Restores results that pandas and scikit-learn have changed deep inside, where no row of the table can reach.

Each change asks who is calling, so a file of today gets today's results. A library is changed only once something
imports it, and only if its release has the new behaviour.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from ...core.patches import Change, Patch, Stock, edit, wrap
from ...core.stack import release
from .. import eras
from ..arrays import columns
from ..reporting import say_at_line


@functools.lru_cache(maxsize=None)
def install() -> None:
    Patch("old-results", True, [Change("pandas", _restore_pandas), Change("sklearn", _restore_scikit_learn)]).install()


def keep_text_as_objects(pandas: ModuleType) -> None:
    """Give a column of text the type `object`. Scripts find such columns by it, and put numbers into them."""
    if release(pandas.__version__) >= (3,):
        pandas.set_option("future.infer_string", False)


def _restore_pandas(pandas: ModuleType) -> None:
    ties = edit("pandas.core.sorting:nargsort", "non_nans.argsort(kind=kind)", "_argsort(non_nans, kind)", _argsort)
    Patch("old-pandas-ties", True, [ties]).install()
    Patch("old-pandas-columns", release(pandas.__version__) >= (3,), columns.changes()).install()


def _argsort(values: Any, kind: str) -> Any:
    """Return the order for `sort_values`, with equal values where NumPy 1 left them."""
    from .numpy import own_order

    return own_order(values.argsort, kind=kind)


def _restore_scikit_learn(sklearn: ModuleType) -> None:
    components = [
        wrap("sklearn.decomposition._pca:PCA._fit", _with_old_solver),
        wrap("sklearn.decomposition._pca:svd_flip", _with_old_signs),
        wrap("sklearn.decomposition._truncated_svd:svd_flip", _with_old_signs),
    ]
    folds = [wrap("sklearn.model_selection._split:StratifiedKFold._make_test_folds", _with_old_folds)]
    Patch("old-scikit-learn-components", release(sklearn.__version__) >= (1, 5), components).install()
    Patch("old-scikit-learn-folds", release(sklearn.__version__) >= (0, 22), folds).install()


def _with_old_solver(stock: Stock) -> Stock:
    """Let PCA choose its solver as before 1.5. The randomized one also draws from NumPy's global generator."""

    def fit(pca: Any, data: Any) -> Any:
        import numpy
        import scipy.sparse

        if pca.svd_solver != "auto" or scipy.sparse.issparse(data) or not eras.caller_has_numpy_1():
            return stock(pca, data)
        shape = numpy.shape(data)
        wanted = pca.n_components
        wants_few = wanted not in (None, "mle") and 1 <= wanted < 0.8 * min(shape)
        pca.svd_solver = "randomized" if wants_few and max(shape) > 500 else "full"
        try:
            return stock(pca, data)
        finally:
            pca.svd_solver = "auto"

    return fit


def _with_old_signs(stock: Stock) -> Stock:
    """Give each component the sign that it had before 1.5. A model that was trained on the other sign is useless."""

    def svd_flip(u: Any, v: Any, u_based_decision: bool = True) -> Any:
        if u is not None and eras.caller_has_numpy_1():
            u_based_decision = True
        return stock(u, v, u_based_decision=u_based_decision)

    return svd_flip


def _with_old_folds(stock: Stock) -> Stock:
    """Let StratifiedKFold deal the samples out as before 0.22."""

    def make_test_folds(splitter: Any, X: Any, y: Any = None) -> Any:
        import numpy

        from .cross_validation import fold_of_each

        if not eras.caller_is_old() or numpy.ndim(y) == 0:
            return stock(splitter, X, y)
        if splitter.shuffle and isinstance(splitter.random_state, int):
            say_at_line(
                "stratified folds",
                "makes shuffled folds with StratifiedKFold. They are those of scikit-learn 0.19.2. "
                "Other releases gave other folds for the same seed.",
                max_lines=1,
            )
        return fold_of_each(numpy.ravel(y), splitter.n_splits, splitter.shuffle, splitter.random_state)

    return make_test_folds
