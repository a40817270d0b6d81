"""What keeping the script's files costs: the calls of a script that writes many, and the size of the records."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import on_one_core, verdict

FILES = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
PAIRS = 3

# It reports the CPU time of its loop, and then the size of the ledger, which is dropped when a run finishes.
SCRIPT = """
import glob, json, os, sys, time
import numpy

def train():
    chainer.optimizers.SGD()

def as_text(name):
    with open(name, "w") as file:
        file.write("a label\\n")

def as_array(name):
    numpy.save(name, array)

array = numpy.zeros((3, 32, 32), "f")
write = globals()[sys.argv[1]]
os.mkdir("out")
for pipe in sys.argv[3:]:  # This waits for the other script of a pair.
    os.close(os.open(pipe, os.O_WRONLY if "CHAINER_GUARD_RUN" in os.environ else os.O_RDONLY))
began = time.process_time()
for number in range(int(sys.argv[2])):
    write(f"out/{number}.npy")
os.mkdir("done")  # The last batch of names goes into the ledger now, and is counted too.
seconds = time.process_time() - began
print(json.dumps([seconds, sum(map(os.path.getsize, glob.glob(".chainer-guard/*/.replay/ledger.jsonl")))]))
"""

CACHED = """
import os, signal, time
import chainer, numpy

if not os.path.exists("cache.npy"):
    print("built", flush=True)
    time.sleep(2)
    numpy.save("cache.npy", numpy.random.rand(8, 4).astype("f"))
x = numpy.load("cache.npy")
model = chainer.links.Classifier(chainer.links.Linear(4, 2))
optimizer = chainer.optimizers.SGD().setup(model)
for step in range(40):
    optimizer.update(model, x, numpy.zeros(8, "i"))
    if step % 10 == 9 and not os.path.exists(f"killed-{step}"):
        os.mknod(f"killed-{step}")
        os.kill(os.getpid(), signal.SIGKILL)
"""


def run(script: str, *arguments: object, guarded: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(script)
        guard = ["-m", "chainer_guard", "run", "--max-restarts", "5"] if guarded else []
        command = [sys.executable, *guard, "script.py", *map(str, arguments)]
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def many_files(kind: str) -> int:
    """Print the cost of writing them, and return the size of the ledger."""
    ratios = []
    added = []
    for _ in range(PAIRS):
        outputs = on_one_core(lambda is_guarded, pipe: run(SCRIPT, kind, FILES, pipe, guarded=is_guarded))
        (plain, _), (guarded, ledger_bytes) = map(json.loads, outputs)
        ratios.append(guarded / plain)
        added.append((guarded - plain) / FILES * 1e6)
    verdict(f"writing {FILES:,} files {kind.replace('_', ' ')}, against python", statistics.median(ratios), at_most=1.1)
    verdict("  added to each file", statistics.median(added), unit=" µs")
    return ledger_bytes


if __name__ == "__main__":
    many_files("as_array")
    ledger_bytes = many_files("as_text")
    _, for_a_tenth = json.loads(run(SCRIPT, "as_text", FILES // 10, guarded=True))
    verdict("the ledger of ten times as many files", ledger_bytes / for_a_tenth, at_most=11)
    verdict("builds of a cache in a run with four kills", run(CACHED, guarded=True).count("built"), at_most=1, unit="")
