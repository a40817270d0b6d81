"""An old script gets the results of old pandas and scikit-learn, and any other script gets today's."""

import pytest

pytest.importorskip("pandas", minversion="3")
pytest.importorskip("sklearn")

OLD = """
import collections

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.model_selection import KFold, StratifiedKFold

features = {"volume": [1, 2], "close": [3, 4], "open": [5, 6]}
print list(pd.DataFrame(features)), list(pd.DataFrame.from_dict(features))
print list(pd.DataFrame([{"z": 1, "a": 2, "m": 3}]))
print list(pd.DataFrame(features, columns=["open", "close"]))
print list(pd.DataFrame(collections.OrderedDict([("z", [1]), ("a", [2])])))
print pd.Series({"z": 1, "a": 2, "m": 3}).tolist(), pd.DataFrame({"x": {"z": 1, "a": 2, "m": 3}}).values.tolist()
first = pd.DataFrame([[1, 2]], columns=["z", "a"])
print list(pd.concat([first, first])), list(pd.concat([first, first[["a", "z"]]])), list(first.append(first[["a"]]))
print pd.get_dummies(pd.Series(["a", "b"])).values.dtype

frame = pd.DataFrame({"a": [1.0, None, 3.0], "n": [2, 3, 4], "sex": ["m", "f", "m"]})
print [name for name in frame if frame[name].dtype == object]
frame["a"].fillna(method="ffill", inplace=True)
frame["n"][0] = 7
frame["n"][frame.n > 5] += 1
frame.a.replace(3.0, np.nan, inplace=True)
frame["a"].fillna(9, inplace=True)
frame["n"].loc[1] = 9
frame["sex"][frame.sex == "m"] = 0
print frame.values.tolist()
column = frame["a"]
column -= 1
copied = frame["n"].copy()
copied[0] = 0
print frame.values.tolist()
counts = first["a"]
counts[0] = 6
print first.values.tolist()

np.random.seed(0)
print pd.DataFrame({"r": np.random.randint(0, 3, 24)}).sort_values("r").index.tolist()
for rows in (30, 300, 600):
    data = np.random.rand(rows, 8)
    print " ".join("%.3f" % each for each in PCA(5).fit_transform(data)[0]), np.random.randint(1000)
print " ".join("%.3f" % each for each in TruncatedSVD(5).fit_transform(data)[0])
labels = np.arange(11) % 3
for splitter in (StratifiedKFold(), StratifiedKFold(3, True), KFold(2, random_state=0)):
    print [test.tolist() for _, test in splitter.split(labels, labels)]
"""
# This was printed by Python 2.7 with pandas 0.22.0 and scikit-learn 0.19.2.
OLD_OUTPUT = """\
['close', 'open', 'volume'] ['close', 'open', 'volume']
['a', 'm', 'z']
['open', 'close']
['z', 'a']
[2, 3, 1] [[2], [3], [1]]
['z', 'a'] ['a', 'z'] ['a', 'z']
uint8
['sex']
[[1.0, 8, 0], [1.0, 9, 'f'], [9.0, 4, 0]]
[[0.0, 8, 0], [0.0, 9, 'f'], [8.0, 4, 0]]
[[1, 6]]
[0, 20, 15, 22, 10, 9, 8, 23, 6, 2, 4, 3, 12, 16, 17, 18, 19, 1, 21, 5, 13, 14, 7, 11]
0.682 0.261 0.311 -0.075 -0.198 336
0.539 -0.541 0.245 0.003 -0.022 615
0.269 -0.179 0.187 0.014 0.173 363
1.482 0.257 -0.193 -0.168 -0.162
[[0, 1, 2, 3, 4], [5, 6, 7], [8, 9, 10]]
[[2, 3, 6, 7, 10], [0, 4, 8], [1, 5, 9]]
[[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]
"""
UNDATED = """
from __future__ import print_function
import pandas as pd
frame = pd.DataFrame({"z": [1.0, None], "a": [2, 3]})
frame["z"].fillna(0, inplace=True)
frame["a"][0] = 7
print(frame.values.tolist())
"""
APPENDED = """
import pandas as pd
log = pd.DataFrame(columns=["epoch", "loss", "accuracy"])
print list(log.append({"loss": 1, "epoch": 2, "accuracy": 3}, ignore_index=True))
frame = pd.DataFrame([[1, 2]], columns=["z", "a"])
print list(frame.append(pd.Series([3, 4], index=["a", "z"]), ignore_index=True)), list(frame.append([{"a": 1}]))
print list(frame.append({"a": 1, "m": 2, "b": 3}, ignore_index=True)), list(frame.append([{"a": 1, "m": 2}]))
"""
# This was printed by Python 2.7 with pandas 0.22.0.
APPENDED_OUTPUT = """\
['epoch', 'loss', 'accuracy']
['z', 'a'] ['z', 'a']
['z', 'a', 'b', 'm'] ['a', 'm', 'z']
"""
NORMALISED = """
import pandas as pd
frame = pd.DataFrame({"x": [2.0, 4.0, 6.0]})
column = frame["x"]
column -= column.mean()
column /= 2
column[0] = 9
print frame["x"].tolist()
"""
ROW = """
import pandas as pd
frame = pd.DataFrame([[1.0, None]])
frame.loc[0][0] = 7
frame.loc[0].fillna(0, inplace=True)
"""


def test_an_old_script_prints_what_it_did(folder):
    folder.write("main.py", OLD)
    result = folder.run("main.py")
    assert result.stdout == OLD_OUTPUT
    assert "ChainedAssignmentError" not in result.stderr
    assert "couldn't apply" not in result.stderr


def test_an_appended_row_leaves_the_columns_in_their_order(folder):
    folder.write("main.py", APPENDED)
    assert folder.run("main.py").stdout == APPENDED_OUTPUT


def test_every_change_to_a_column_reaches_its_frame(folder):
    folder.write("main.py", NORMALISED)
    assert folder.run("main.py").stdout == "[9.0, 0.0, 1.0]\n"


def test_an_undated_script_keeps_the_results_and_the_warnings_of_today(folder):
    folder.write("main.py", UNDATED)
    result = folder.run("main.py")
    assert result.stdout == "[[1.0, 2.0], [nan, 3.0]]\n"
    assert result.stderr.count("ChainedAssignmentError") == 2


def test_pandas_still_warns_of_a_change_that_is_not_repaired(folder):
    folder.write("main.py", ROW)
    assert folder.run("--python", 2, "main.py").stderr.count("ChainedAssignmentError") == 2
