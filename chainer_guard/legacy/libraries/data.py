"""What PyYAML, h5py, pandas and scikit-learn have removed."""

from __future__ import annotations

from ..rows import Release

_FILES = ".substitutes.files"
_PANDAS = ".substitutes.pandas"
_SKLEARN = ".substitutes.sklearn"
_H5PY_3 = Release("h5py", "3.0")
_PANDAS_1, _PANDAS_2, _PANDAS_3 = (Release("pandas", number) for number in ("1.0", "2.0", "3.0"))
_SKLEARN_20, _SKLEARN_22, _SKLEARN_23 = (Release("scikit-learn", number) for number in ("0.20", "0.22", "0.23"))
_FRAME, _SERIES = "pandas:DataFrame", "pandas:Series"
_COPY = "Copy the array before changing it."

ROWS = [
    *Release("PyYAML", "6.0").calls(
        "yaml", "load load_all", ".substitutes.plain_data:load_yaml", "Use safe_load, or pass a Loader."
    ),
    *Release("PyYAML", "5.1").calls("yaml", "dump safe_dump", f"{_FILES}:dump_yaml", "Pass default_flow_style=None."),
    *_H5PY_3.rebuilt("h5py:Dataset", _FILES, value="dataset[()]"),
    _H5PY_3.call("h5py:File", f"{_FILES}:open_hdf5", 'Pass the mode "a" to write.'),
    _H5PY_3.module("h5py.highlevel", "h5py"),
    *(
        row
        for owner in (_FRAME, _SERIES)
        for row in _PANDAS_1.rebuilt(owner, _PANDAS, as_matrix="to_numpy", ix="loc or iloc")
    ),
    *(row for owner in (_FRAME, _SERIES) for row in _PANDAS_1.rebuilt(owner, _PANDAS, get_values="to_numpy")),
    *_PANDAS_1.rebuilt(_FRAME, _PANDAS, get_value="at", set_value="at", from_csv="pandas.read_csv"),
    _PANDAS_1.lost("pandas:Panel", "Use a DataFrame with a MultiIndex, or xarray."),
    *(
        row
        for owner in (_FRAME, _SERIES)
        for row in _PANDAS_2.rebuilt(owner, _PANDAS, append="pandas.concat", iteritems="items")
    ),
    *_PANDAS_2.calls("pandas", "read_csv read_table", f"{_PANDAS}:read_table", "Use sep, on_bad_lines and squeeze()."),
    _PANDAS_2.call(f"{_FRAME}.drop", f"{_PANDAS}:with_axis", "Pass the axis by keyword."),
    _PANDAS_2.call("pandas:concat", f"{_PANDAS}:concat", "Pass the axis by keyword."),
    _PANDAS_2.call("pandas:get_dummies", f"{_PANDAS}:get_dummies", 'Pass dtype="uint8", which was the default.'),
    *(
        Release("pandas", "0.23").call(name, f"{_PANDAS}:from_mapping", "Sort the keys of a dict, as pandas did.")
        for name in (_FRAME, _SERIES, f"{_FRAME}.from_dict")
    ),
    _PANDAS_3.name(f"{_FRAME}.applymap", f"{_FRAME}.map"),
    *(
        _PANDAS_3.call(f"{owner}.fillna", f"{_PANDAS}:fillna", "Use ffill or bfill.", "method")
        for owner in (_FRAME, _SERIES)
    ),
    *(_PANDAS_3.call(f"{owner}.to_numpy", f"{_PANDAS}:to_numpy", _COPY) for owner in (_FRAME, _SERIES)),
    _SKLEARN_20.module("sklearn.cross_validation", ".substitutes.cross_validation", "Use sklearn.model_selection."),
    _SKLEARN_20.module("sklearn.grid_search", "sklearn.model_selection"),
    _SKLEARN_20.module("sklearn.learning_curve", "sklearn.model_selection"),
    Release("scikit-learn", "0.21").name("sklearn.utils.extmath:fast_dot", "numpy:dot"),
    *_SKLEARN_22.rebuilt("sklearn.datasets", _SKLEARN, fetch_mldata="sklearn.datasets.fetch_openml"),
    _SKLEARN_22.module("sklearn.datasets.mldata", _SKLEARN, "Use sklearn.datasets.fetch_openml."),
    Release("scikit-learn", "0.24").call(
        "sklearn.datasets:fetch_openml", f"{_SKLEARN}:with_arrays", "Pass as_frame=False, which was the default."
    ),
    _SKLEARN_22.lost("sklearn.preprocessing:Imputer", "Use sklearn.impute.SimpleImputer."),
    _SKLEARN_23.module("sklearn.externals.joblib", "joblib"),
    _SKLEARN_23.module("sklearn.externals.six", "six"),
    _SKLEARN_23.module("sklearn.utils.linear_assignment_", _SKLEARN, "Use scipy.optimize.linear_sum_assignment."),
    _SKLEARN_23.lost("sklearn.metrics:jaccard_similarity_score", "Use jaccard_score, or accuracy_score for labels."),
    *(
        Release("scikit-learn", "0.24").module(f"sklearn.{package}.{name}", f"sklearn.{package}")
        for package, names in {
            "datasets": "base samples_generator",
            "manifold": "t_sne",
            "metrics": "classification ranking regression",
            "preprocessing": "data label",
        }.items()
        for name in names.split()
    ),
    *Release("scikit-learn", "0.24").calls(
        "sklearn.model_selection", "KFold StratifiedKFold", f"{_SKLEARN}:splitter", "Give a seed only with shuffle."
    ),
    Release("scikit-learn", "1.2").lost("sklearn.datasets:load_boston", "Add it with: pip install 'scikit-learn<1.2'"),
    *(
        row
        for owner in ("CountVectorizer", "TfidfVectorizer")
        for row in Release("scikit-learn", "1.2").rebuilt(
            f"sklearn.feature_extraction.text:{owner}", _SKLEARN, get_feature_names="get_feature_names_out"
        )
    ),
    Release("scikit-learn", "1.4").call(
        "sklearn.preprocessing:OneHotEncoder", f"{_SKLEARN}:one_hot_encoder", "Pass sparse_output.", "sparse"
    ),
    Release("scikit-learn", "1.7").call("sklearn.manifold:TSNE", f"{_SKLEARN}:tsne", "Pass max_iter.", "n_iter"),
]
