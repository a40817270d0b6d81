"""Each function gives in onnxruntime what it gives in Chainer, for a batch size that the export never saw."""

from tests.export.exported import assert_exports_for_any_batch, floats

import chainer
import chainer.functions as F
import numpy as np
import pytest

V = chainer.Variable
IMAGE = (4, 7, 6)
VOLUME = (2, 5, 4, 6)
ROW = (8,)


class Binarize(chainer.Function):
    def forward(self, inputs):
        return (np.where(inputs[0] >= 0, 1, -1).astype("f"),)


class Unshear(chainer.Function):
    def forward(self, inputs):
        mask = np.ones_like(inputs[0])
        mask[:, 0, 1] = 0.5
        y = inputs[0] * mask
        y[:, 1, 0] = 0
        return (y,)


class MaskedElu(chainer.Function):
    def forward(self, inputs):
        y = inputs[0].copy()
        negative = y < 0
        y[negative] = np.exp(y[negative]) - 1
        y[negative] *= np.float32(2)
        return (y,)


class Mish(chainer.FunctionNode):
    def forward(self, inputs):
        (x,) = inputs
        return (x * np.tanh(np.log1p(np.exp(x))),)


def subtract_means(x):
    x = x[:, ::-1].copy()
    x[:, 0] -= 3
    x[:, 1:3, 2] *= 2
    x /= 255
    x[x < -0.005] = 0
    return F.tanh(x)


def fill_buffers(x):
    wider = np.empty((len(x), 6, 7, 6), "f")
    wider[:, :4] = F.tanh(x).data
    wider[:, 4:] = 1
    total = np.zeros_like(wider)
    total += wider
    total += wider**2
    return F.relu(total)


def lstm_from_zeros(x):
    c, h = F.lstm(V(np.zeros((len(x), 2), "f")), x)
    return F.concat(F.lstm(c, F.tile(h, (1, 4))))


def transform(x):
    theta = F.reshape(V(x)[:, 0, 0], (-1, 2, 3))
    return F.spatial_transformer_sampler(x, F.spatial_transformer_grid(theta, (3, 5)))


def stacked_then_split(x):
    first, second, third = F.split_axis(F.concat([x, x * 2, x * 3], axis=0), 3, axis=0)
    return first * second - third


def unpool_where_the_maxima_were(x):
    h, indexes = F.max_pooling_2d(x, 2, return_indices=True)
    return F.upsampling_2d(h * 2, indexes, 2, outsize=x.shape[2:])


ON_IMAGES = {
    "dilated convolution": lambda x: F.dilated_convolution_2d(x, floats(3, 4, 3, 2), floats(3), pad=2, dilate=2),
    "convolution that covers all": lambda x: F.convolution_2d(x, floats(4, 2, 2, 3), None, 2, cover_all=True, groups=2),
    "deconvolution to a size": lambda x: F.deconvolution_2d(x, floats(4, 3, 3, 3), floats(3), 2, 1, outsize=(14, 12)),
    "dilated deconvolution": lambda x: F.deconvolution_2d(x, floats(4, 3, 3, 3), dilate=2, groups=2),
    "depthwise convolution": lambda x: F.depthwise_convolution_2d(x, floats(2, 4, 3, 3)),
    "max pooling": lambda x: F.max_pooling_2d(x, 3, 2, 1),
    "max pooling with an empty window": lambda x: F.sigmoid(F.max_pooling_2d(x[:, :, :5, :4], 2, 2, 1)),
    "average pooling": lambda x: F.average_pooling_2d(x, 3, 2, 1),
    "pyramid pooling": lambda x: F.spatial_pyramid_pooling_2d(x, 2, pooling="max"),
    "unpooling": lambda x: F.unpooling_2d(x, 2),
    "overlapping unpooling": lambda x: F.unpooling_2d(x, 3, 2, 1, outsize=(14, 12), cover_all=False),
    "upsampling": unpool_where_the_maxima_were,
    "resize": lambda x: F.resize_images(x, (11, 4)),
    "resize by centres": lambda x: F.resize_images(x, (11, 4), align_corners=False),
    "resize to nearest": lambda x: F.resize_images(x, (14, 3), mode="nearest"),
    "pixel shuffle": lambda x: F.depth2space(x, 2),
    "spatial transformer": transform,
    "fixed normalisation": lambda x: F.fixed_batch_normalization(x, *floats(3, 4), abs(floats(4))),
    "normalisation of two axes": lambda x: F.fixed_batch_normalization(x, *floats(3, 4, 7), abs(floats(4, 7))),
    "batch statistics": lambda x: F.batch_normalization(x, *floats(2, 4)),
    "group normalisation": lambda x: F.group_normalization(x, 2, *floats(2, 4)),
    "response normalisation": lambda x: F.local_response_normalization(x),
    "prelu": lambda x: F.prelu(x, floats(4)),
    "softmax over channels": lambda x: F.softmax(x) + F.log_softmax(x),
    "scale and bias": lambda x: F.bias(F.scale(V(x), V(floats(4))), V(floats(4))),
    "excitation": lambda x: x * F.broadcast_to(F.sigmoid(F.average(x, axis=(2, 3)))[:, :, None, None], x.shape),
    "padding": lambda x: F.pad(F.pad(x, 0, "edge"), [(0, 0), (0, 0), (1, 2), (0, 1)], "constant", constant_values=0.5),
    "mirror": lambda x: F.pad(x, [(0, 0), (0, 0), (2, 2), (1, 1)], "symmetric"),
    "reflect": lambda x: F.pad(x, [(0, 0), (0, 0), (2, 2), (1, 1)], "reflect"),
    "axes": lambda x: F.rollaxis(F.swapaxes(F.transpose(x, (0, -1, 1, 2)), 1, 2), -1, 1),
    "flips": lambda x: F.flip(F.fliplr(x), -1),
    "indexes": lambda x: V(x)[:, None, np.int64(-1), ::-2, ...][..., [3, 1]],
    "repeat": lambda x: F.repeat(F.repeat(x, 2, axis=2), (1, 0, 2, 1), axis=1),
    "gram matrix": lambda x: F.batch_matmul(*[F.reshape(x, (len(x), 4, -1))] * 2, transb=True),
    "squeeze": lambda x: F.squeeze(F.max(x, axis=(2, 3), keepdims=True), (2, 3)),
    "flatten": lambda x: F.linear(x, floats(3, 168)),
    "own function with a mask": lambda x: Unshear()(x),
    "NumPy first": lambda x: F.relu(V(np.asarray(x.transpose(0, 2, 3, 1) / 255.0 - np.arange(4), dtype="f") + 1)),
    "NumPy buffers": fill_buffers,
    "NumPy in place": subtract_means,
    "standardised": lambda x: F.relu((x - x.mean(axis=(1, 2, 3), keepdims=True)) / x.std(axis=1, keepdims=True)),
}
ON_VOLUMES = {
    "convolution": lambda x: F.convolution_nd(x, floats(3, 2, 2, 2, 2), floats(3), pad=1, dilate=2),
    "deconvolution": lambda x: F.deconvolution_nd(x, floats(2, 3, 4, 4, 4), stride=2, pad=1),
    "max pooling": lambda x: F.max_pooling_nd(x, 2),
    "average without padding": lambda x: F.average_pooling_nd(x, 3, 1, 1, pad_value=None),
    "unpooling": lambda x: F.unpooling_nd(x, 2, cover_all=False),
}
ON_ROWS = {
    "activations": lambda x: F.elu(x) + F.selu(V(x)) + F.leaky_relu(x) + F.hard_sigmoid(x) + F.clipped_relu(x, 1.0),
    "softplus": lambda x: F.softplus(x, 3),
    "crelu": lambda x: F.crelu(x),
    "maxout": lambda x: F.maxout(V(x), 2),
    "swish": lambda x: F.swish(x, floats(8)),
    "layer normalisation": lambda x: F.layer_normalization(x, *floats(2, 8)),
    "unit length": lambda x: F.normalize(x, eps=0.5),
    "squared length": lambda x: F.batch_l2_norm_squared(x),
    "lstm": lstm_from_zeros,
    "sum of three": lambda x: F.add(x, F.square(x), F.exp(x)),
    "rounding": lambda x: F.sign(x) + F.floor(x) + F.ceil(x),
    "logarithms": lambda x: F.log2(F.absolute(x)) + F.log1p(F.absolute(x)) + F.expm1(x),
    "clip": lambda x: F.clip(x, -0.5, 0.5) + F.clip(x, None, 0.1),
    "cumulative sum": lambda x: F.cumsum(x, 1),
    "where": lambda x: F.where(F.tanh(x).data > 0, x, np.zeros_like(x)),
    "argmax": lambda x: F.embed_id(F.argmax(x, axis=1), floats(8, 3)),
    "NumPy's argmax": lambda x: F.embed_id(F.tanh(x).data.argmax(1).astype("i") - 1, floats(8, 3), ignore_label=-1),
    "select": lambda x: F.select_item(x, F.argmin(x, axis=1)),
    "mean by hand": lambda x: x - F.broadcast_to(F.sum(x, axis=0) / (2 * len(x)), x.shape),
    "broadcast": lambda x: F.concat(F.broadcast(x, floats(8))),
    "stacked then split": stacked_then_split,
    "stacks": lambda x: F.hstack(F.separate(F.stack([x, -x], axis=1), axis=1)),
    "permutation": lambda x: F.permutate(x, np.array([3, 1, 0, 2, 7, 6, 4, 5], "i"), axis=1, inv=True),
    "cut off from the graph": lambda x: F.tanh(V(F.relu(x).data)),
    "forget": lambda x: F.forget(lambda h: F.tanh(h) * h, V(x)),
    "own function": lambda x: Binarize()(x) + Mish().apply([x])[0],
    "own function with masked assignment": lambda x: MaskedElu()(x),
    "NaN replaced": lambda x: F.where(np.isnan(F.sqrt(x).data), x, F.sqrt(x)),
    "bilinear": lambda x: F.bilinear(x, x, floats(8, 8, 3), *floats(2, 8, 3), floats(3)),
    "tensor products": lambda x: F.tensordot(F.einsum("bi,bj,jk->bki", x, x, floats(8, 2)), floats(8, 2), ([1], [1])),
    "leak of 0": lambda x: F.leaky_relu(x, 0),
    "squared error": lambda x: F.sum(F.squared_error(x, F.tanh(x)), axis=1),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:invalid value")
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        pytest.param(function, shape, id=f"{len(shape)}-{name}")
        for functions, shape in [(ON_IMAGES, IMAGE), (ON_VOLUMES, VOLUME), (ON_ROWS, ROW)]
        for name, function in functions.items()
    ],
)
def test_a_function_is_exported_for_any_batch(function, shape, tmp_path):
    assert_exports_for_any_batch(function, tmp_path / "model.onnx", shape)
