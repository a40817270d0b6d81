"""A Trainer resumes after an extension has given its updater another optimizer."""

import chainer_guard

import chainer
import numpy as np
import pytest


class Crash(Exception):
    pass


def train(out, optimizer_class, is_made_early, crash_at=None):
    np.random.seed(0)
    data = chainer.datasets.TupleDataset(np.random.randn(8, 4).astype("f"), np.arange(8, dtype="i") % 3)
    model = chainer.links.Classifier(chainer.links.Linear(4, 3))
    first = chainer.optimizers.Adam().setup(model)
    early = optimizer_class() if is_made_early else None
    updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 4), first, auto_new_epoch=False)
    trainer = chainer.training.Trainer(updater, (10, "iteration"), out=str(out))

    def switch(trainer):
        if updater.iteration == 3:
            updater._optimizers["main"] = (early or optimizer_class()).setup(model)
            updater.get_optimizer("main").add_hook(chainer.optimizer_hooks.WeightDecay(0.1))
        if updater.iteration == crash_at and first is not updater.get_optimizer("main"):
            raise Crash

    trainer.extend(switch)
    chainer_guard.guard(trainer, every=(2, "iteration"))
    trainer.run(show_loop_exception_msg=False)
    return model.predictor.W.array.tobytes(), type(updater.get_optimizer("main")), first.t


@pytest.mark.parametrize("is_made_early", [False, True])
@pytest.mark.parametrize("optimizer_class", [chainer.optimizers.MomentumSGD, chainer.optimizers.Adam])
def test_the_resume_goes_on_with_the_later_optimizer(tmp_path, capsys, optimizer_class, is_made_early):
    expected = train(tmp_path / "whole", optimizer_class, is_made_early)
    with pytest.raises(Crash):
        train(tmp_path, optimizer_class, is_made_early, crash_at=6)
    assert train(tmp_path, optimizer_class, is_made_early) == expected
    assert "resumed from iteration 6" in capsys.readouterr().err
