"""trainers.py NAME ...: uses Trainers in each of those ways in turn. One optimizer of each takes at least 10 steps."""

import os
import sys

import chainer
import chainer.links as L
from parts import Net, X, Y, digest, tick


def build(length, size=4):
    model = L.Classifier(Net())
    optimizer = chainer.optimizers.Adam().setup(model)
    batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X, Y), size)
    trainer = chainer.training.Trainer(chainer.training.StandardUpdater(batches, optimizer), length)
    trainer.extend(lambda _: tick(optimizer.t), name="tick", priority=0)
    return trainer, model


def nested():
    """An extension fits a new probe every few steps."""
    trainer, model = build((12, "iteration"))
    scores = []

    def probe(_):
        inner, inner_model = build((2, "iteration"))
        inner.run()
        scores.append(digest(inner_model))

    trainer.extend(probe, trigger=(4, "iteration"))
    trainer.run()
    return digest(model, scores)


def twice():
    """The stop trigger fires at every sixth step, so the second run takes six more."""
    trainer, model = build((6, "iteration"))
    trainer.run()
    trainer._done = False
    trainer.run()
    return digest(model, trainer.updater.iteration)


def reloading():
    """The script goes back to its own snapshot with a lower rate, and is killed among the steps that it takes again."""
    trainer, model = build((12, "iteration"))
    optimizer = trainer.updater.get_optimizer("main")
    steps = []

    def go_back(_):
        steps.append(trainer.updater.iteration)
        if len(steps) == 2:
            chainer.serializers.save_npz("own.npz", trainer.updater)
        if len(steps) == 8:
            chainer.serializers.load_npz("own.npz", trainer.updater)
            optimizer.alpha /= 2
        tick(len(steps))

    trainer.extend(go_back)
    trainer.run()
    return digest(model, steps)


for name in sys.argv[1:]:
    os.environ["PLACE"] = name
    print("result", name, globals()[name](), flush=True)
