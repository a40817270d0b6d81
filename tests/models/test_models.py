import chainer_guard.models as models

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest


def digits(count=16):
    """Noisy copies of ten random colour patterns."""
    random = np.random.RandomState(0)
    patterns = random.randn(10, 3, 2, 2).repeat(8, 2).repeat(8, 3)
    t = random.randint(10, size=count).astype(np.int32)
    return (patterns[t] + 0.3 * random.randn(count, 3, 16, 16)).astype(np.float32), t


def tissues(count=2):
    """Blocks of three intensities under noise."""
    random = np.random.RandomState(0)
    t = random.randint(3, size=(count, 2, 2, 2)).repeat(4, 1).repeat(4, 2).repeat(4, 3).astype(np.int32)
    return (t[:, None] - 1 + 0.3 * random.randn(count, 1, 8, 8, 8)).astype(np.float32), t


TASKS = {
    "svhn": (lambda: L.Classifier(models.SVHNNet(width=4)), digits),
    "voxresnet": (lambda: models.VoxResNetLoss(models.VoxResNet(3, width=4)), tissues),
}


def losses(task, steps, device=-1):
    build, generate = TASKS[task]
    np.random.seed(0)
    device = chainer.get_device(device)
    model = build().to_device(device)
    optimizer = chainer.optimizers.Adam(0.01).setup(model)
    reporter = chainer.Reporter()
    reporter.add_observer("main", model)
    batch = device.send(generate())
    seen = []
    for _ in range(steps):
        with reporter.scope(observation := {}):
            optimizer.update(model, *batch)
        assert set(observation) == {"main/loss", "main/accuracy"}
        seen.append(float(observation["main/loss"].array))
    return seen


@pytest.mark.parametrize("task", TASKS)
def test_learns(task):
    seen = losses(task, 25)
    assert seen[-1] < seen[0] / 2


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_gpu_agrees_with_cpu(task):
    assert losses(task, 2, device=0) == pytest.approx(losses(task, 2), rel=1e-2)


@pytest.mark.parametrize("task", TASKS)
def test_every_parameter_is_shaped_at_once_and_gets_a_gradient(task):
    build, generate = TASKS[task]
    model = build()
    assert all(parameter.array is not None for parameter in model.params())
    model.cleargrads()
    model(*generate()).backward()
    assert [name for name, parameter in model.namedparams() if not parameter.grad.any()] == []


def test_svhn_scores():
    assert models.SVHNNet(11, width=2)(np.ones((5, 3, 32, 32), np.float32)).shape == (5, 11)


def test_voxresnet_has_its_published_size():
    assert round(models.VoxResNet().count_params() / 1e6, 1) == 6.9


def test_voxresnet_sums_four_heads_and_puts_a_loss_on_all_five():
    net = models.VoxResNet(5, width=2, in_channels=2)
    random = np.random.RandomState(0)
    x = random.randn(2, 2, 8, 16, 24).astype(np.float32)
    t = random.randint(-1, 5, size=(2, 8, 16, 24)).astype(np.int32)
    outputs = net.outputs(x)
    assert [scores.shape for scores in outputs] == [(2, 5, 8, 16, 24)] * 5
    np.testing.assert_allclose(net(x).array, sum(scores.array for scores in outputs[:4]), atol=1e-5)
    expected = sum(float(F.softmax_cross_entropy(scores, t).array) for scores in outputs)
    assert float(models.VoxResNetLoss(net)(x, t).array) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        (models.VoxResNet, (1, 1, 8, 12, 17), "multiple of 8, but got 8×12×17.*pad it to 8×16×24"),
        (models.VoxResNet, (1, 8, 8, 8), r"\(batch, 1, x, y, z\), but got \(1, 8, 8, 8\)"),
        (models.SVHNNet, (1, 32, 32, 3), "channels on axis 1"),
    ],
)
def test_a_wrong_shape_is_explained(network, shape, message):
    with pytest.raises(ValueError, match=message):
        network(width=1)(np.zeros(shape, np.float32))


@pytest.mark.parametrize("network", [models.SVHNNet, models.VoxResNet])
@pytest.mark.parametrize("width", [0, 0.5, True])
def test_a_wrong_width_is_explained(network, width):
    with pytest.raises(ValueError, match="width must be a whole number"):
        network(width=width)
