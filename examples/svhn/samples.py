"""From a data directory to Chainer datasets."""

import chainer_guard  # noqa: F401 (makes `import chainer` work)

import chainer
import numpy as np
from PIL import Image
from rich.progress import track

import download
import formats
from reader import BLANK

SPLITS = ("train", "test")


def digits(directory, url):
    """Training and test sets of (32×32 image, digit), cut from the full images if only those are there."""
    if not (directory / "train_32x32.mat").exists():
        if _has_numbers(directory):
            return _split([cut_digits(numbers) for numbers in _numbers(directory, url)])
        # The training file comes last: once it is there, nothing more is fetched.
        download.fetch(["test_32x32.mat", "train_32x32.mat"], directory, url)
    paths = [directory / f"{split}_32x32.mat" for split in SPLITS]
    return _split([formats.read_cropped(path) for path in paths if path.exists()])


def numbers(directory, url, height, zoom):
    """Training and test sets of (image, digits followed by blanks)."""
    splits = _numbers(directory, url)
    places = max(len(number.digits) for numbers in splits for number in numbers)
    return _split([(number_images(numbers, height, zoom), _padded(numbers, places)) for numbers in splits])


def _has_numbers(directory):
    return (directory / "train/digitStruct.mat").exists() or (directory / "train.tar.gz").exists()


def _numbers(directory, url):
    if not _has_numbers(directory):
        download.fetch(["test.tar.gz", "train.tar.gz"], directory, url)
    splits = []
    for split in SPLITS:
        archive, index = directory / f"{split}.tar.gz", directory / split / "digitStruct.mat"
        if archive.exists() and not index.exists():
            download.unpack(archive, index.parent)
        if index.exists() or archive.exists():
            print(f"Reading {index}")
            splits.append(formats.read_numbers(index.parent))
    return splits


def _padded(numbers, places):
    return np.array([[*n.digits, *[BLANK] * (places - len(n.digits))] for n in numbers], np.int32)


def _split(splits):
    train, *test = (chainer.datasets.TupleDataset(*arrays) for arrays in splits)
    if test:
        return train, test[0]
    if len(train) < 2:
        raise formats.InputError("There is one training image and no test file. Training needs more.")
    print("There is no test file, so a tenth of the training images is held out.")
    # Without a seed, a restart would train on what was held out before.
    return chainer.datasets.split_dataset_random(train, len(train) * 9 // 10, seed=0)


def resize(image, width, height):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.BILINEAR))


def cut(image, left, top, width, height):
    """SVHN has boxes that reach past the image's edge."""
    rows, columns = image.shape[:2]
    left, top, right, bottom = (round(float(edge)) for edge in (left, top, left + width, top + height))
    left, top = np.clip(left, 0, columns - 1), np.clip(top, 0, rows - 1)
    return image[top : max(bottom, top + 1), left : max(right, left + 1)]


def cut_digits(numbers):
    """As SVHN's own crops were made: each box is widened to a square."""
    crops = []
    for number in track(numbers, "Cutting out digits", transient=True):
        image = formats.read_image(number.path)
        for left, top, width, height in number.boxes:
            side = max(width, height)
            crops.append(resize(cut(image, left + (width - side) / 2, top + (height - side) / 2, side, side), 32, 32))
    return np.stack(crops), np.concatenate([number.digits for number in numbers])


def surroundings(number):
    """The box around all of a number's digits, with room for a blank crop."""
    low, high = number.boxes[:, :2].min(axis=0), (number.boxes[:, :2] + number.boxes[:, 2:]).max(axis=0)
    size = 1.3 * (high - low)
    size[0] = max(size[0], 2 * size[1])
    return (*(low + high - size) / 2, *size)


def number_image(number, zoom):
    image = formats.read_image(number.path)
    return cut(image, *surroundings(number)) if zoom else image


def number_images(numbers, height, zoom):
    shown = track(numbers, "Reading images", transient=True)
    return np.stack([resize(number_image(number, zoom), 2 * height, height) for number in shown])


def standardise(image):
    """What the networks take: channels first, with each channel's mean at 0 and the image's deviation at 1."""
    image = image.transpose(2, 0, 1).astype(np.float32, order="C")
    image -= image.mean(axis=(1, 2), keepdims=True)
    return image / (image.std() + np.float32(1))


def for_testing(sample):
    image, label = sample
    return standardise(image), label


def for_training(sample):
    """Shifts, stretches and slants a little, and may invert. The guard restores the generator that this draws from."""
    image, label = sample
    size = np.array(image.shape[1::-1])
    linear = np.eye(2) + np.random.uniform(-0.1, 0.1, (2, 2)) * [[size[1] / size[0], 2], [size[1] / size[0], 1]]
    shift = size / 2 - linear @ size / 2 + np.random.uniform(-0.05, 0.05, 2) * size[1]
    backdrop = tuple(int(shade) for shade in image[[0, -1]].mean(axis=(0, 1)))
    moved = Image.fromarray(image).transform(
        tuple(size.tolist()), Image.AFFINE, np.c_[linear, shift].ravel().tolist(), Image.BILINEAR, fillcolor=backdrop
    )
    image = standardise(np.asarray(moved))
    return (-image if np.random.rand() < 0.5 else image), label
