"""Segments a volume with a trained VoxResNet, and scores the result if labels are given."""

import argparse
import json
import sys
from pathlib import Path
from zipfile import BadZipFile

from chainer_guard import device_argument
from chainer_guard.models import VoxResNet

import chainer
import numpy as np

import scoring
import volumes
from experiment import patch_side, share
from patches import segment
from volumes import InputError


def nifti_path(text):
    if not text.endswith((".nii", ".nii.gz")):
        raise argparse.ArgumentTypeError(f"must end in .nii or .nii.gz, unlike {text}")
    return Path(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--image", nargs="+", required=True, help="the modalities, in the order used for training")
    add("--label", help="labels to score the result against")
    add("--model", type=Path, default="result", help="train.py's --out")
    add("--out", type=nifti_path, default="prediction.nii.gz", help="the result; a picture is written beside it")
    add("--device", type=device_argument, default="auto", help="such as cpu or 0")
    add("--patch", type=patch_side, help="a window's side; without it, as in training")
    add("--overlap", type=share, default=0.25, help="the share of a window that the next one covers too")
    args = parser.parse_args()
    if args.out.resolve() in [Path(path).resolve() for path in [*args.image, args.label] if path]:
        parser.error(f"--out would overwrite the input {args.out}")
    return args


def load(directory):
    try:
        settings = json.loads((directory / "model.json").read_bytes())
        net = VoxResNet(**settings["network"])
        chainer.serializers.load_npz(str(directory / "model.npz"), net)
        values, spacing = np.array(settings["values"]), np.array(settings["spacing"])
        if not {values.dtype.kind, spacing.dtype.kind} <= set("iuf"):
            raise ValueError("values and spacing must hold numbers")
        return net, values, spacing, patch_side(settings["patch"])
    except (OSError, ValueError, KeyError, TypeError, BadZipFile, argparse.ArgumentTypeError) as error:
        raise InputError(
            f"Can't load model.json and model.npz from {directory}: {error}. Give the --out of a finished train.py."
        ) from error


def read_truth(path, image, values):
    label = volumes.read_label(path, image)
    unknown = np.setdiff1d(volumes.label_values([label]), values)
    if len(unknown):
        raise InputError(f"{path} has the labels {unknown.tolist()}, but the model only knows {values.tolist()}.")
    return volumes.to_classes(label, values)


def main():
    args = parse_arguments()
    net, values, spacing, patch = load(args.model)
    image = volumes.read_image(args.image)
    if len(image.voxels) != net.in_channels:
        raise InputError(f"The model was trained on {net.in_channels} modalities, but --image has {len(image.voxels)}.")
    volumes.warn_of_spacing(image, spacing)
    shown = {"truth": read_truth(args.label, image, values)} if args.label else {}

    predicted = segment(net.to_device(args.device[0]), image.voxels, args.patch or patch, args.overlap)
    picture = args.out.with_name(args.out.name.rpartition(".nii")[0] + ".png")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    volumes.write_label(args.out, predicted, values, like=image)
    scoring.draw_slices(picture, image, len(values), {**shown, "VoxResNet": predicted})
    print(f"Wrote {args.out} and {picture}")
    if args.label:
        scoring.print_dice(values, {"Dice": scoring.dice(predicted, shown["truth"], len(values))})


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
