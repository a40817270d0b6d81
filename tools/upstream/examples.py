"""Runs Chainer's official examples, unmodified, on stand-in data: examples.py CHAINER_SOURCE [NAME ...]"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import stand_in_data

# What a user does who adds `import chainer_guard` to the top of the script.
WITH_COMPAT = (
    "import chainer_guard, os, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


class Example(NamedTuple):
    script: str
    arguments: str
    uses_trainer: bool = True

    def words(self, source: Path) -> list[str]:
        """What follows `python`, in a directory filled by `stand_in_data.write`."""
        return [str(source.resolve() / "examples" / self.script), *self.arguments.split()]


TWO_CPUS = "--device0 @numpy --device1 @numpy"
EXAMPLES = {
    "mnist": Example("mnist/train_mnist.py", "-e 3 -u 32"),
    "mnist-custom-loop": Example("mnist/train_mnist_custom_loop.py", "-e 3 -u 32", uses_trainer=False),
    "mnist-data-parallel": Example("mnist/train_mnist_data_parallel.py", f"-e 3 -u 32 -b 100 {TWO_CPUS}"),
    "mnist-model-parallel": Example("mnist/train_mnist_model_parallel.py", f"-e 3 -u 32 {TWO_CPUS}"),
    "mnist-static-graph": Example("static_graph_optimizations/mnist/train_mnist.py", "-e 3 -u 32"),
    "cifar": Example("cifar/train_cifar.py", "-e 1 -b 4"),
    "cifar-custom-loop": Example("cifar/train_cifar_custom_loop.py", "-e 1 -b 4", uses_trainer=False),
    "dcgan": Example("dcgan/train_dcgan.py", "-e 1 -b 4 -n 10 --snapshot_interval 4 --display_interval 1"),
    "vae": Example("vae/train_vae.py", "-e 3 --dim-h 32 --dim-z 4"),
    "ptb": Example("ptb/train_ptb.py", "-e 2 -u 16 -l 10"),
    "ptb-custom-loop": Example("ptb/train_ptb_custom_loop.py", "-e 2 -u 16 -l 10", uses_trainer=False),
    "word2vec": Example("word2vec/train_word2vec.py", "-e 2 -u 16 -b 200 -w 2"),
    "word2vec-sampling": Example("word2vec/train_word2vec.py", "-e 2 -u 16 -b 200 -w 2 --model cbow --out-type ns"),
    "sentiment": Example("sentiment/train_sentiment.py", "-e 2 -u 8 -b 10 -p 1"),
    "sentiment-minibatch": Example("sentiment/train_recursive_minibatch.py", "-e 2 -u 8 -b 10 -p 1"),
    "memnn": Example("memnn/train_memnn.py", "babi-train.txt babi-test.txt -e 3 -u 8 -b 10"),
    "glance": Example("glance/glance.py", ""),
    "serialization": Example("serialization/save.py", "", uses_trainer=False),
}


def runs(example: Example, source: Path) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        environment = {**os.environ, **stand_in_data.write(Path(directory))}
        command = [sys.executable, "-B", "-c", WITH_COMPAT, *example.words(source)]
        result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    print(result.stderr[-3000:], end="", file=sys.stderr)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXAMPLES))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(EXAMPLES):
        parser.error(f"no example is called {', '.join(sorted(unknown))}. There are: {', '.join(EXAMPLES)}")
    results = []
    for name in arguments.names or EXAMPLES:
        results.append(runs(EXAMPLES[name], arguments.source))
        print(f"{name:<24} {'ran' if results[-1] else 'FAILED'}", flush=True)
    print(f"{sum(results)} of {len(results)} examples ran")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
