"""Writes the MNI152 T1 template that nilearn ships, with labels: 0 background, 1 CSF, 2 grey and 3 white matter."""

import argparse
from pathlib import Path

import nibabel
import numpy as np


def write(directory, noise=0.0, bias=0.0):
    """Returns the paths of the image and of its labels."""
    from nilearn import datasets  # Slow to import, and not needed for your own files.

    template = datasets.load_mni152_template(resolution=1)
    t1 = template.get_fdata()
    grey = datasets.load_mni152_gm_template(resolution=1).get_fdata()
    white = datasets.load_mni152_wm_template(resolution=1).get_fdata()
    label = np.where(t1 > 0, 1 + np.argmax([1 - grey - white, grey, white], axis=0), 0)
    image = degrade(t1, noise * t1[label == 3].mean(), bias) * (t1 > 0)

    directory.mkdir(parents=True, exist_ok=True)
    paths = directory / "t1.nii.gz", directory / "label.nii.gz"
    for path, voxels in zip(paths, [image.astype(np.float32), label.astype(np.uint8)]):
        nibabel.save(nibabel.Nifti1Image(voxels, template.affine), str(path))
    return paths


def degrade(image, deviation, bias):
    """What a scanner adds: a smooth gain between 1 - bias and 1 + bias, and Rician noise."""
    random = np.random.RandomState(0)
    waves = [np.sin(np.linspace(0, 2 * np.pi, side) + random.uniform(0, 2 * np.pi)) for side in image.shape]
    field = 1 + bias * sum(np.ix_(*waves)) / 3
    real, imaginary = random.normal(0, deviation, (2, *image.shape))
    return np.hypot(image * field + real, imaginary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--noise", type=float, default=0, help="its deviation, as a share of white matter's intensity")
    parser.add_argument("--bias", type=float, default=0, help="the bias field's largest change, as a share")
    print("Wrote {} and {}".format(*write(**vars(parser.parse_args()))))
