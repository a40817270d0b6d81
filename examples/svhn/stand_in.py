"""Writes scikit-learn's 1,797 handwritten digits in both of SVHN's formats. They are not SVHN, and are far easier.

The last fifth of the digits goes to the test files, and is in no training image.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
import scipy.io
from PIL import Image

from formats import BOX_FIELDS


def paint(ink, random):
    """Light on dark or dark on light, in random colours, with noise."""
    colours = random.permutation([random.uniform(0, 100, 3), random.uniform(155, 255, 3)])
    image = colours[0] + ink[..., None] * (colours[1] - colours[0])
    return (image + random.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8)


def enlarge(glyph, width, height):
    return np.asarray(Image.fromarray(glyph).resize((width, height), Image.BICUBIC)).clip(0, 1)


def compose(glyphs, random):
    """The glyphs in a row, of any size and anywhere on a canvas of any size, and their boxes."""
    height = random.randint(36, 49)
    ink = np.zeros((height, round(height * random.uniform(1.8, 2.2))), np.float32)
    tall = round(height * random.uniform(0.55, 0.8))
    wide = min(round(tall * random.uniform(0.6, 0.75)), ink.shape[1] // 4)
    left = random.randint(ink.shape[1] - wide * len(glyphs) + 1)
    top = random.randint(height - tall + 1)
    boxes = [(left + place * wide, top, wide, tall) for place in range(len(glyphs))]
    for glyph, (left, *_) in zip(glyphs, boxes):
        ink[top : top + tall, left : left + wide] = enlarge(glyph, wide, tall)
    return paint(ink, random), boxes


def write_digit_struct(path, entries):
    """`entries` are (file name, labels, boxes). The layout is MATLAB 7.3's, as in SVHN's own files."""
    with h5py.File(path, "w", userblock_size=512) as file:
        store = file.create_group("#refs#")
        names, groups = [], []
        for number, (name, labels, boxes) in enumerate(entries):
            text = np.frombuffer(name.encode("utf-16-le"), "<u2")[:, None]
            names.append([store.create_dataset(f"name{number}", data=text).ref])
            group = store.create_group(f"bbox{number}")
            groups.append([group.ref])
            for field, values in zip((*BOX_FIELDS, "label"), np.array([*np.transpose(boxes), labels], float)):
                if len(values) == 1:
                    group[field] = [values]
                else:
                    cells = [store.create_dataset(f"{field}{number}-{i}", data=[[v]]) for i, v in enumerate(values)]
                    group.create_dataset(field, data=[[cell.ref] for cell in cells], dtype=h5py.ref_dtype)
        file.create_dataset("digitStruct/name", data=names, dtype=h5py.ref_dtype)
        file.create_dataset("digitStruct/bbox", data=groups, dtype=h5py.ref_dtype)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_split(directory, split, glyphs, digits, numbers, random):
    labels = np.where(digits == 0, 10, digits).astype(np.uint8)
    (directory / split).mkdir(parents=True, exist_ok=True)
    crops = [paint(np.pad(enlarge(glyph, 24, 28), [(2, 2), (4, 4)]), random) for glyph in glyphs]
    scipy.io.savemat(str(directory / f"{split}_32x32.mat"), {"X": np.stack(crops, axis=3), "y": labels[:, None]})
    entries = []
    for number in range(1, numbers + 1):
        chosen = random.randint(len(glyphs), size=random.randint(1, 4))
        image, boxes = compose(glyphs[chosen], random)
        Image.fromarray(image).save(directory / split / f"{number}.png")
        entries.append((f"{number}.png", labels[chosen], boxes))
    write_digit_struct(directory / split / "digitStruct.mat", entries)


def write(directory, glyphs, digits, numbers):
    random = np.random.RandomState(0)
    cut = len(digits) * 4 // 5
    write_split(directory, "train", glyphs[:cut], digits[:cut], numbers, random)
    write_split(directory, "test", glyphs[cut:], digits[cut:], max(numbers // 8, 1), random)


def main():
    from sklearn.datasets import load_digits  # Slow to import.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--numbers", type=int, default=8000, help="how many training images of whole numbers")
    args = parser.parse_args()
    if args.numbers < 1:
        parser.error("--numbers must be at least 1")
    for name in ("train_32x32.mat", "test_32x32.mat", "train/digitStruct.mat", "test/digitStruct.mat"):
        if (args.directory / name).exists():
            parser.error(f"{args.directory / name} exists, and may be the real one. Choose another directory.")
    digits = load_digits()
    write(args.directory, (digits.images / 16).astype(np.float32), digits.target, args.numbers)
    print(f"Wrote handwritten digits in SVHN's formats to {args.directory}")


if __name__ == "__main__":
    main()
