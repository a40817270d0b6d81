"""Prints how many of the tests that pass on the old stack pass on the new: compare.py [OLD_RESULTS] NEW_RESULTS"""

from __future__ import annotations

import collections
import json
import sys
from pathlib import Path

TARGET = 99.5


def load(path: str) -> dict[str, dict]:
    results: dict[str, dict] = {}
    for result in map(json.loads, Path(path).read_text(encoding="utf-8").splitlines()):
        if results.get(result["test"], {}).get("outcome") != "failed":
            results[result["test"]] = result
    outcomes = collections.Counter(result["outcome"] for result in results.values())
    files = {test.split("::")[0] for test in results}
    print(f"{Path(path).stem}: {len(files)} files,", ", ".join(f"{n} {name}" for name, n in outcomes.most_common()))
    return results


def list_kinds(failures: dict[str, dict]) -> None:
    kinds = collections.defaultdict(list)
    for test, result in failures.items():
        kinds[test.split("::")[0], result.get("where", "")].append(result.get("error", result["outcome"]))
    for (file, where), errors in sorted(kinds.items()):
        print(f"{len(errors):>5}  {file}\n       {where}  {errors[0][:200]}")


def compare(old: dict[str, dict], new: dict[str, dict]) -> bool:
    expected = [test for test, result in old.items() if result["outcome"] == "passed"]
    found = {test: new.get(test, {"outcome": "not run"}) for test in expected}
    lost = {test: result for test, result in found.items() if result["outcome"] != "passed"}
    list_kinds(lost)
    share = 100 * (1 - len(lost) / len(expected))
    print(
        f"{len(expected) - len(lost)} of the {len(expected)} tests that pass on the old stack pass on the new: "
        f"{share:.2f}%. Target at least {TARGET}%: {'met' if share >= TARGET else 'MISSED'}"
    )
    return share >= TARGET


if __name__ == "__main__":
    if len(sys.argv) == 3:
        sys.exit(0 if compare(load(sys.argv[1]), load(sys.argv[2])) else 1)
    elif len(sys.argv) == 2:
        list_kinds({test: result for test, result in load(sys.argv[1]).items() if result["outcome"] == "failed"})
    else:
        sys.exit(__doc__)
