"""Small generated data in the formats that Chainer's examples read, so that they run offline."""

from __future__ import annotations

from pathlib import Path

import numpy

WORDS = [f"word{number}" for number in range(50)]


def write(directory: Path) -> dict[str, str]:
    """Fill `directory`, which the examples then run in. Returns the variables they need."""
    random = numpy.random.RandomState(0)
    root = directory / "datasets"
    _mnist(root / "pfnet/chainer/mnist", random)
    _cifar(root / "pfnet/chainer/cifar", random)
    _penn_treebank(root / "pfnet/chainer/ptb", random)
    for split in ("train", "dev", "test"):
        _lines(directory / f"trees/{split}.txt", [_tree(3, random) for _ in range(30)])
    for split in ("train", "test"):
        _lines(directory / f"babi-{split}.txt", [_story(random) for _ in range(40)])
    rows = [",".join(random.choice(list("ab"), 23)) for _ in range(301)]
    _lines(directory / "mushrooms.csv", rows)
    return {"CHAINER_DATASET_ROOT": str(root), "MPLBACKEND": "Agg"}


def _images(count, size, random):
    """Noise over one pattern for each class, so that there is something to learn."""
    patterns = numpy.random.RandomState(size).randint(0, 192, (10, size))
    labels = random.randint(0, 10, count)
    return (patterns[labels] + random.randint(0, 64, (count, size))).astype("uint8"), labels.astype("uint8")


def _mnist(folder, random):
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 600), ("test", 100)):
        images, labels = _images(count, 28 * 28, random)
        numpy.savez(folder / f"{split}.npz", x=images, y=labels)


def _cifar(folder, random):
    folder.mkdir(parents=True, exist_ok=True)
    (train_x, train_y), (test_x, test_y) = _images(16, 3 * 32 * 32, random), _images(4, 3 * 32 * 32, random)
    numpy.savez(folder / "cifar-10.npz", train_x=train_x, train_y=train_y, test_x=test_x, test_y=test_y)


def _penn_treebank(folder, random):
    _lines(folder / "vocab.txt", WORDS)
    for split, count in (("train", 2000), ("valid", 100), ("test", 100)):
        text = numpy.cumsum(random.randint(1, 3, count)) % len(WORDS)
        numpy.savez(folder / f"{split}.npz", x=text.astype("int32"))


def _sentence(random):
    return " ".join(random.choice(WORDS, random.randint(3, 8)))


def _tree(depth, random):
    inside = f"{_tree(depth - 1, random)} {_tree(random.randint(depth), random)}" if depth else random.choice(WORDS)
    return f"({random.randint(5)} {inside})"


def _story(random):
    place = random.choice(WORDS[:4])
    return f"1 Ann went to {place}.\n2 {_sentence(random)}.\n3 Where is Ann?\t{place}\t1"


def _lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
