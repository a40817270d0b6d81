"""Results and gradients at the inputs that random ones never meet: zeros, bounds and a tiny variance."""

# oracle: 1.24 3.5 5.4
# run: --chainer {release} --python 3
import chainer
import chainer.functions as F
import numpy as np


def show(name, function):
    x = chainer.Variable(np.array([[0, 1, -1, 2], [3, 0.5, 0, -2]], "f"))
    y = function(x)
    y.grad = np.arange(1, 9, dtype="f").reshape(2, 4)
    y.backward()
    print(" ".join([name] + ["%.4f" % each for each in np.append(y.data, x.grad)]))  # noqa: UP031


show("leaky_relu", F.leaky_relu)
show("leaky_relu without slope", lambda x: F.leaky_relu(x + 0.25, 0.0))
show("clip", lambda x: F.clip(x, 0.0, 1.0))
show("LayerNormalization", lambda x: chainer.links.LayerNormalization()(x * 1e-3))
near = chainer.Variable(np.array([[5e-8]], "f"))
F.contrastive(near, np.zeros((1, 1), "f"), np.zeros(1, "i")).backward()
print("contrastive %.4f" % near.grad[0, 0])  # noqa: UP031
normalization = chainer.links.BatchNormalization(4)
F.sum(F.forget(normalization, chainer.Variable(np.eye(4, dtype="f")))).backward()
print(" ".join(["mean"] + ["%.4f" % each for each in normalization.avg_mean]))  # noqa: UP031
