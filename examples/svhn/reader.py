"""Reads whole house numbers in the manner of SEE (Bartz et al., 2018). It learns where to look from the number."""

from chainer_guard.models import SVHNNet

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

BLANK = 10
# How far the localiser's output moves each entry of an affine matrix. Digits are shifted much more than slanted.
FREEDOM = np.array([[0.2, 0.05, 1], [0.05, 0.2, 0.5]], np.float32)


class NumberReader(chainer.Chain):
    """Takes images (batch, 3, height, 2 × height), and scores each of `places` as a digit or as blank."""

    def __init__(self, places, height, width):
        super().__init__()
        self.places, self.crop_shape = places, (height // 2, height // 2)
        with self.init_scope():
            self.localiser = SVHNNet(width=width)
            del self.localiser.scores  # Only its feature maps are used.
            self.summary = L.Linear(4 * width * (height // 8) * (height // 4), 16 * width)
            self.summary_bn = L.BatchNormalization(16 * width)
            self.lstm = L.LSTM(16 * width, 16 * width)
            self.affine = L.Linear(16 * width, 6, initialW=0)
            self.recogniser = SVHNNet(BLANK + 1, width)

    def locate(self, x):
        """Affine matrices (batch, places, 2, 3) from a crop's coordinates to the image's, both from -1 to 1."""
        h = self.localiser.features(F.average_pooling_2d(x, 2))
        h = F.relu(self.summary_bn(self.summary(h)))
        self.lstm.reset_state()
        steps = [self.affine(self.lstm(h)) for _ in range(self.places)]
        # Training starts from wide, overlapping crops in reading order.
        start = np.array([[[0.4, 0, shift], [0, 0.85, 0]] for shift in np.linspace(-0.3, 0.5, self.places)], np.float32)
        return F.stack(steps, axis=1).reshape(len(x), self.places, 2, 3) * self.device.send(FREEDOM) + self.device.send(
            start
        )

    def recognise(self, x, affines):
        """Scores (batch, 11, places)."""
        height, width = self.crop_shape
        grids = F.spatial_transformer_grid(affines.reshape(-1, 2, 3), self.crop_shape)
        # One image's grids, one above another, cut all its crops at once.
        grids = grids.reshape(len(x), self.places, 2, height, width).transpose(0, 2, 1, 3, 4)
        crops = F.spatial_transformer_sampler(x, grids.reshape(len(x), 2, -1, width))
        crops = crops.reshape(len(x), 3, self.places, height, width).transpose(0, 2, 1, 3, 4)
        scores = self.recogniser(crops.reshape(-1, 3, height, width))
        return scores.reshape(len(x), self.places, -1).transpose(0, 2, 1)

    def forward(self, x):
        return self.recognise(x, self.locate(x))


class ReaderLoss(chainer.Chain):
    """Reports `loss`, and as `accuracy` the share of numbers that are right in every place."""

    def __init__(self, predictor):
        super().__init__()
        with self.init_scope():
            self.predictor = predictor

    def forward(self, x, t):
        affines = self.predictor.locate(x)
        scores = self.predictor.recognise(x, affines)
        # A crop that leaves the image gets no gradient to bring it back.
        outside = F.relu(abs(affines[..., 2]) - 1)
        area = affines[..., 0, 0] * affines[..., 1, 1]
        loss = F.softmax_cross_entropy(scores, t) + F.mean(outside) + 0.1 * F.mean(abs(area))
        right = (scores.array.argmax(axis=1) == t).all(axis=1)
        chainer.report({"loss": loss, "accuracy": right.astype(np.float32).mean()}, self)
        return loss


def corners(affines, width, height):
    """Each crop's four corners (x, y), in the pixels of an image of this size."""
    square = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])
    return (square @ np.swapaxes(affines, -1, -2) + 1) / 2 * (width, height)
