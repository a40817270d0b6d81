"""Images a second from MultiprocessIterator with 2 workers, beside stock's and PyTorch's DataLoader.

    python benchmarks/loading.py [--torch-python PYTHON]

Every loader reads the same dataset (a random crop and flip of a uint8 image, scaled to float32) and ends with stacked
arrays, so ours and stock's include `concat_examples`. Each runs in its own process, in turns; medians count.
"""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import time
from statistics import median

import numpy
from harness import verdict

WORKERS = 2
TURNS = 9
SECONDS = 1.0
# Side of the image -> batch size, and the target over stock.
CASES = {32: (128, 3), 224: (32, 2)}


class Images:
    def __init__(self, side: int) -> None:
        self.side = side
        self.images = numpy.random.RandomState(0).randint(256, size=(256, 3, side + 8, side + 8), dtype=numpy.uint8)

    def __len__(self) -> int:
        return 50_000

    def __getitem__(self, index: int) -> tuple[numpy.ndarray, numpy.int32]:
        top, left = int(numpy.random.random() * 9), int(numpy.random.random() * 9)
        crop = self.images[index % 256, :, top : top + self.side, left : left + self.side]
        image = (crop[..., ::-1] if numpy.random.random() < 0.5 else crop).astype(numpy.float32)
        image *= 1 / 255
        return image, numpy.int32(index % 10)


def batches_of(loader: str, dataset: Images, size: int):
    if loader == "torch":
        from torch.utils.data import DataLoader

        epochs = DataLoader(dataset, size, shuffle=True, num_workers=WORKERS, persistent_workers=True)
        return itertools.chain.from_iterable(itertools.repeat(epochs))
    import chainer_guard

    import chainer

    module = chainer_guard.iterators if loader == "guard" else chainer.iterators
    return map(chainer.dataset.concat_examples, module.MultiprocessIterator(dataset, size, n_processes=WORKERS))


def print_rates(loader: str) -> None:
    for side, (size, _) in CASES.items():
        batches = batches_of(loader, Images(side), size)
        for _ in range(12):
            next(batches)
        images, began = 0, time.perf_counter()
        while time.perf_counter() - began < SECONDS:
            images += len(next(batches)[1])
        print(images / (time.perf_counter() - began))
        del batches


def rates(python: str, loader: str) -> list[float]:
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [python, "-W", "ignore", __file__, "--only", loader]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return [float(line) for line in done.stdout.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch and NumPy")
    parser.add_argument("--only", choices=["guard", "stock", "torch"], help="print one loader's rates")
    arguments = parser.parse_args()
    if arguments.only:
        return print_rates(arguments.only)
    pythons = {"guard": sys.executable, "stock": sys.executable}
    if subprocess.run([arguments.torch_python, "-c", "import torch"], capture_output=True).returncode == 0:
        pythons["torch"] = arguments.torch_python
    else:
        print("PyTorch isn't installed, so DataLoader is left out. See --torch-python.")
    turns = [{loader: rates(python, loader) for loader, python in pythons.items()} for _ in range(TURNS)]
    for case, (side, (_, target)) in enumerate(CASES.items()):
        over = {loader: median(turn["guard"][case] / turn[loader][case] for turn in turns) for loader in pythons}
        for loader in pythons:
            rate = median(turn[loader][case] for turn in turns)
            verdict(f"3×{side}×{side}: {loader}, thousand images a second", rate / 1000, unit="")
        verdict(f"3×{side}×{side}: MultiprocessIterator over stock's", over["stock"], at_least=target)
        if "torch" in over:
            verdict(f"3×{side}×{side}: MultiprocessIterator over DataLoader", over["torch"], at_least=1)


if __name__ == "__main__":
    main()
