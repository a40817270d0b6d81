"""Dice, the intensity threshold to compare with, and a picture of slices."""

import numpy as np
from matplotlib.figure import Figure

from volumes import UNLABELLED


def dice(predicted, truth, n_class):
    """For each class, over the labelled voxels. None for a class that neither has."""
    labelled = truth != UNLABELLED
    predicted, truth = predicted[labelled], truth[labelled]
    shared = np.bincount(truth[predicted == truth], minlength=n_class)
    total = np.bincount(truth, minlength=n_class) + np.bincount(predicted, minlength=n_class)
    return [float(2 * both / either) if either else None for both, either in zip(shared, total)]


def fit_thresholds(intensities, classes):
    """A function from intensities to classes, with the cut between each two neighbours that errs least here."""
    groups = {found: np.sort(intensities[classes == found]) for found in np.unique(classes[classes != UNLABELLED])}
    order = sorted(groups, key=lambda found: groups[found].mean())
    cuts = sorted(_best_cut(groups[dark], groups[bright]) for dark, bright in zip(order, order[1:]))
    return lambda image: np.array(order)[np.searchsorted(cuts, image)]


def _best_cut(dark, bright):
    cuts = np.unique(np.concatenate([dark, bright]))
    errors = len(dark) - np.searchsorted(dark, cuts, "right") + np.searchsorted(bright, cuts, "right")
    return cuts[errors.argmin()]


def print_dice(values, columns):
    """`columns` maps a heading to one Dice for each label value."""
    print(f"{'label':>12}" + "".join(f"{heading:>12}" for heading in columns))
    for value, *scores in zip(values, *columns.values()):
        print(f"{value:>12.10g}" + "".join(f"{'absent' if s is None else format(s, '.3f'):>12}" for s in scores))


def draw_slices(path, image, n_class, segmentations):
    """The three middle slices of the first modality, and of each of `segmentations` (title: classes)."""
    shades = np.percentile(image.voxels[0], [0.5, 99.5])
    panels = [("image", image.voxels[0], "gray", shades)]
    for title, classes in segmentations.items():
        panels.append((title, np.ma.masked_equal(classes, UNLABELLED), "viridis", (0, n_class - 1)))
    figure = Figure(figsize=(3 * len(panels), 9))
    for axis, row in enumerate(figure.subplots(3, len(panels), squeeze=False)):
        across, up = np.delete(image.spacing, axis)
        for axes, (title, voxels, colours, (low, high)) in zip(row, panels):
            middle = voxels.take(voxels.shape[axis] // 2, axis).T
            axes.imshow(middle, colours, vmin=low, vmax=high, origin="lower", aspect=up / across, interpolation="none")
            axes.set(title=title if axis == 0 else "", xticks=[], yticks=[])
    figure.savefig(path)
