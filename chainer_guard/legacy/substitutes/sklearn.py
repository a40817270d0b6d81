"""Functions that scikit-learn has dropped."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy
from sklearn.datasets import get_data_home
from sklearn.utils import Bunch

from .. import eras
from ..reporting import note_repair
from .arguments import Function, renaming

one_hot_encoder = renaming("sparse", "sparse_output")
tsne = renaming("n_iter", "max_iter")


def linear_assignment(X: Any) -> Any:
    """Return the pairs (row, column) of the cheapest matching."""
    from scipy.optimize import linear_sum_assignment

    return numpy.column_stack(linear_sum_assignment(X))


def get_feature_names(vectorizer: Any) -> list[str]:
    """Return a text vectorizer's words in the order of its columns. They are a list, where today's is an array."""
    return list(vectorizer.get_feature_names_out())


def fetch_mldata(
    dataname: str,
    target_name: str | int = "label",
    data_name: str | int = "data",
    transpose_data: bool = True,
    data_home: str | None = None,
) -> Any:
    """Read the copy of a data set that scikit-learn kept. The site that it downloaded from is gone."""
    from scipy.io import loadmat

    stem = re.sub(r"[().]", "", dataname.lower().replace(" ", "-"))
    path = os.path.join(get_data_home(data_home), "mldata", f"{stem}.mat")
    if not os.path.exists(path):
        raise FileNotFoundError(
            f"fetch_mldata can't download {dataname!r}: mldata.org is gone. "
            f"Put a copy at {path}, or use sklearn.datasets.fetch_openml."
        )
    stored = loadmat(path)
    columns = [str(name[0]) for name in stored["mldata_descr_ordering"][0]]
    target, data = (columns[name] if isinstance(name, int) else name for name in (target_name, data_name))
    found = Bunch(DESCR=f"mldata.org dataset: {stem}", COL_NAMES=columns)
    if len(columns) == 1:
        found.data = stored[columns[0]]
    else:
        target, data = (name if name in columns else columns[at] for at, name in enumerate((target, data)))
        found.update({name: stored[name] for name in columns if name not in (target, data)})
        found.data, found.target = stored[data], stored[target]
        if isinstance(found.target, numpy.ndarray):
            found.target = found.target.squeeze()
    if transpose_data:
        found.data = found.data.T
    return found


def with_arrays(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Call `fetch_openml`, which gave arrays until 0.24, and now gives a DataFrame."""
    if eras.caller_is_old():
        options.setdefault("as_frame", False)
    return stock(*arguments, **options)


def splitter(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Make a `KFold` or a `StratifiedKFold`. They took arguments by position, and ignored a seed without shuffle."""
    options.update(zip(("n_splits", "shuffle", "random_state"), arguments))
    if not options.get("shuffle") and options.pop("random_state", None) is not None:
        note_repair("gives a seed to folds that aren't shuffled. scikit-learn ignored it until 0.24, as is done here")
    if eras.caller_is_old():
        options.setdefault("n_splits", 3)
    return stock(**options)
