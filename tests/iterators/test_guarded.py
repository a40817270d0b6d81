"""MultiprocessIterator in a guarded Trainer that really crashes."""

import signal

from tests.support import python

import pytest

SCRIPT = """
import hashlib, os, signal, sys
import chainer_guard, chainer, numpy
from chainer_guard.iterators import MultiprocessIterator

out, workers, fault = sys.argv[1:]
numpy.random.seed(0)
pairs = list(zip(numpy.random.randn(30, 6).astype("f"), numpy.random.randint(3, size=30).astype("i")))
noisy = chainer.datasets.TransformDataset(pairs, lambda pair: (pair[0] + numpy.random.randn(6).astype("f"), pair[1]))
net = chainer.Sequential(chainer.links.Linear(8), chainer.functions.dropout, chainer.links.Linear(3))
model = chainer.links.Classifier(net)

def loss(x, t):
    value = model(x, t)
    if (fault, updater.iteration) == ("raise", 7):  # The batch that spans two epochs.
        raise ZeroDivisionError
    if (fault, updater.iteration) == ("kill", 18):
        os.kill(os.getpid(), signal.SIGKILL)
    return value

batches = MultiprocessIterator(noisy, 8, n_processes=int(workers))
updater = chainer_guard.GuardedUpdater(batches, chainer.optimizers.Adam().setup(model), loss_func=loss)
trainer = chainer.training.Trainer(updater, (30, "iteration"), out=out)
evaluator = chainer.training.extensions.Evaluator(MultiprocessIterator(noisy, 8, False, False, n_processes=1), model)
trainer.extend(evaluator, trigger=(10, "iteration"))
chainer_guard.guard(trainer, every=(5, "iteration"))
trainer.run()
weights = b"".join(param.array.tobytes() for param in model.params())
print(hashlib.sha256(weights).hexdigest(), trainer.observation["validation/main/loss"])
"""


@pytest.mark.slow
def test_a_run_that_crashes_and_resumes_with_other_workers_ends_with_the_same_bytes(tmp_path):
    expected = python(SCRIPT, tmp_path / "whole", 2, "none").stdout
    assert "ZeroDivisionError" in python(SCRIPT, tmp_path / "crashed", 1, "raise", check=False).stderr
    assert python(SCRIPT, tmp_path / "crashed", 3, "kill", check=False).returncode == -signal.SIGKILL
    resumed = python(SCRIPT, tmp_path / "crashed", 2, "none")
    assert "resum" in resumed.stderr.lower()
    assert resumed.stdout == expected
