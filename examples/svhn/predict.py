"""Reads images with a trained network, and draws where the number reader looked."""

import argparse
import json
import sys
from pathlib import Path
from zipfile import BadZipFile

from chainer_guard import device_argument
from chainer_guard.models import SVHNNet

import chainer
import numpy as np
from PIL import Image, ImageDraw

import formats
import samples
from formats import InputError
from reader import BLANK, NumberReader, corners

COLOURS = ["red", "lime", "dodgerblue", "orange", "magenta", "cyan"]


def evaluate(function, device, images):
    """`function` of images that already have the network's size, in test mode and a batch at a time."""
    results = []
    with chainer.using_device(device), chainer.using_config("train", False), chainer.no_backprop_mode():
        for start in range(0, len(images), 64):
            batch = np.stack([samples.standardise(image) for image in images[start : start + 64]])
            results.append(chainer.backends.cuda.to_cpu(function(device.send(batch)).array))
    return np.concatenate(results)


def answers(net, images):
    return evaluate(net, net.device, images).argmax(axis=1)


def spell(digits):
    return "".join(str(digit) for digit in np.ravel(digits) if digit != BLANK)


def load(directory):
    try:
        settings = json.loads((directory / "model.json").read_bytes())
        net = {"digits": SVHNNet, "numbers": NumberReader}[settings["task"]](**settings["network"])
        chainer.serializers.load_npz(str(directory / "model.npz"), net)
    except (OSError, ValueError, KeyError, TypeError, BadZipFile) as error:
        raise InputError(
            f"Can't load model.json and model.npz from {directory}: {error}. Give the --out of a finished train.py."
        ) from error
    return net, settings


def read(path, settings):
    """(name, image, the right answer or None) for each image in `path`."""
    if path.suffix.lower() == ".mat" and path.name != "digitStruct.mat":
        pairs = zip(*formats.read_cropped(path))
    elif path.is_dir() or path.name == "digitStruct.mat":
        numbers = formats.read_numbers(path if path.is_dir() else path.parent)
        if settings["task"] == "numbers":
            return [(n.path, samples.number_image(n, settings["zoom"]), spell(n.digits)) for n in numbers]
        pairs = zip(*samples.cut_digits(numbers))
    else:
        return [(path, formats.read_image(path), None)]
    return [(path / str(place), image, spell(digit)) for place, (image, digit) in enumerate(pairs, 1)]


def draw(image, affines, digits):
    """The image at a size that shows its boxes, with a labelled box for each digit that was read."""
    scale = max(160 // len(image), 1)
    picture = Image.fromarray(image.repeat(scale, 0).repeat(scale, 1))
    pen = ImageDraw.Draw(picture)
    for place, (box, digit) in enumerate(zip(corners(affines, *picture.size), digits)):
        if digit != BLANK:
            colour = COLOURS[place % len(COLOURS)]
            pen.line([*map(tuple, box), tuple(box[0])], colour, max(picture.height // 80, 2))
            pen.text(tuple(box[0].clip(0) + 5), str(digit), colour)
    return picture


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="images, *_32x32.mat, or directories with digitStruct.mat")
    parser.add_argument("--model", type=Path, default="result", help="train.py's --out")
    parser.add_argument("--out", type=Path, default="boxes", help="the directory for pictures with boxes")
    parser.add_argument("--device", type=device_argument, default="auto", help="such as cpu or 0")
    args = parser.parse_args()

    net, settings = load(args.model)
    net.to_device(args.device[0])
    names, originals, truths = zip(*(entry for path in args.paths for entry in read(path, settings)))
    height = settings["network"].get("height")
    images = [samples.resize(image, *((2 * height, height) if height else (32, 32))) for image in originals]
    found = answers(net, images)
    for name, digits in zip(names, found):
        print(f"{name}\t{spell(digits)}")
    if settings["task"] == "numbers":
        args.out.mkdir(parents=True, exist_ok=True)
        for place, affines in enumerate(evaluate(net.locate, net.device, images)):
            # Numbered, as images from two directories may share a name.
            draw(originals[place], affines, found[place]).save(args.out / f"{place + 1}-{names[place].stem}.png")
        print(f"The boxes are drawn in {args.out}", file=sys.stderr)
    right = [spell(digits) == truth for digits, truth in zip(found, truths) if truth is not None]
    if right:
        print(f"{sum(right)} of {len(right)} right ({np.mean(right):.1%}).", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
