"""A whole volume doesn't fit in memory with its activations: train on random cubes, and predict cube by cube."""

import itertools

import chainer_guard  # noqa: F401 (makes `import chainer` work)

import chainer
import numpy as np
from rich.progress import track

from volumes import UNLABELLED

CENTRES_PER_CLASS = 10_000


def _pad(array, side, **options):
    """Lengthen the last three axes to at least `side`."""
    lacking = [(0, max(side - length, 0)) for length in array.shape[-3:]]
    return np.pad(array, [(0, 0)] * (array.ndim - 3) + lacking, **options) if np.any(lacking) else array


def _cube(corner, side):
    return (..., *(slice(start, start + side) for start in corner))


class RandomPatches(chainer.dataset.DatasetMixin):
    """Cubes from (image, classes) pairs. Each class is at the centre equally often, so that rare ones are seen.

    It draws from NumPy's global generator, which the guard saves and restores.
    """

    def __init__(self, subjects, side, length=1000):
        self.side, self.length = side, length
        self.subjects = [
            (_pad(image, side, mode="edge"), _pad(classes, side, constant_values=UNLABELLED))
            for image, classes in subjects
        ]
        self.centres = [
            (number, np.random.choice(np.flatnonzero(classes == wanted), CENTRES_PER_CLASS))
            for number, (_, classes) in enumerate(self.subjects)
            for wanted in np.unique(classes[classes != UNLABELLED])
        ]

    def __len__(self):
        return self.length

    def get_example(self, i):
        number, centres = self.centres[i % len(self.centres)]
        image, classes = self.subjects[number]
        centre = np.array(np.unravel_index(np.random.choice(centres), classes.shape))
        cube = _cube(np.clip(centre - self.side // 2, 0, np.array(classes.shape) - self.side), self.side)
        return image[cube], classes[cube]


def segment(net, image, side, overlap=0.25):
    """The class of every voxel of `image` (channel, x, y, z), from overlapping windows."""
    shape = image.shape[1:]
    image = _pad(image, side, mode="edge")
    stride = max(round(side * (1 - overlap)), 1)
    starts = [[*range(0, length - side, stride), length - side] for length in image.shape[1:]]
    # A window knows least about its own border, so that counts least.
    ramp = np.minimum(np.arange(side) + 1, side - np.arange(side)).astype(np.float32)
    weight = ramp[:, None, None] * ramp[:, None] * ramp
    votes, blanks = None, {}
    for corner in track(list(itertools.product(*starts)), "Segmenting", transient=True):
        window = image[_cube(corner, side)]
        if (window == window[:, :1, :1, :1]).all():  # Most of a skull-stripped volume is one and the same window.
            shade = window[:, 0, 0, 0].tobytes()
            if shade not in blanks:
                blanks[shade] = _probabilities(net, window)
            probabilities = blanks[shade]
        else:
            probabilities = _probabilities(net, window)
        if votes is None:
            votes = np.zeros((len(probabilities), *image.shape[1:]), np.float32)
        votes[_cube(corner, side)] += weight * probabilities
    return votes.argmax(axis=0)[: shape[0], : shape[1], : shape[2]]


def _probabilities(net, window):
    with chainer.using_device(net.device), chainer.using_config("train", False), chainer.no_backprop_mode():
        scores = net(net.device.send(np.ascontiguousarray(window[None])))
        return chainer.backends.cuda.to_cpu(chainer.functions.softmax(scores).array[0])
