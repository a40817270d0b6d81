"""Prepares an image for Chainer's VGG, ResNet and GoogLeNet as it was prepared in the script's time.

Their `prepare`, which `extract` and `predict` also call, leaves the filter for resizing to Pillow. That took the
nearest pixel until Pillow 7, and now interpolates.
"""

from __future__ import annotations

from typing import Any

from ...core.patches import Patch, edit


def _resize_for_caller(image: Any, size: Any) -> Any:
    from ..substitutes import pillow  # Pillow is optional.

    return pillow.resize(image.resize, size)


def patches() -> list[Patch]:
    parts = [
        edit(
            f"chainer.links.model.vision.{model}:prepare",
            "image.resize(size)",
            "_resize_for_caller(image, size)",
            _resize_for_caller,
        )
        for model in ("googlenet", "resnet", "vgg")
    ]
    return [Patch("old-chainer-pretrained", True, parts)]
