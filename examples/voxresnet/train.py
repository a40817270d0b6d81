"""Trains VoxResNet with a Trainer. After a crash or a kill, the same command carries on."""

import sys

from chainer_guard import GuardedUpdater, guard
from chainer_guard.iterators import SerialIterator

import chainer
from chainer.training import extensions

from experiment import Experiment, parse_arguments
from volumes import InputError


class Updater(GuardedUpdater):
    """A subclass with a step of its own is guarded too."""

    def __init__(self, experiment, batches, device):
        super().__init__(batches, experiment.optimizer, device=device)
        self.normalisation = experiment.normalisation

    def update_core(self):
        with self.normalisation(self.iteration):
            super().update_core()


def main():
    args = parse_arguments(__doc__)
    experiment = Experiment(args)
    batches = SerialIterator(experiment.patches, args.batchsize, shuffle=False)
    updater = Updater(experiment, batches, args.device)
    trainer = chainer.training.Trainer(updater, (args.iteration, "iteration"), out=str(args.out))

    often = (min(max(args.iteration // 10, 3), 200, args.iteration), "iteration")
    validation = chainer.iterators.SerialIterator(experiment.validation, args.batchsize, repeat=False, shuffle=False)
    losses = ["main/loss", "validation/main/loss"]
    trainer.extend(extensions.LinearShift("alpha", (args.rate, 0), (args.iteration // 2, args.iteration)))
    trainer.extend(extensions.Evaluator(validation, experiment.model, device=args.device[0]), trigger=often)
    trainer.extend(extensions.LogReport(trigger=often))
    trainer.extend(extensions.PrintReport(["iteration", *losses, "validation/main/accuracy", "elapsed_time"]))
    trainer.extend(extensions.PlotReport(losses, trigger=often, filename="loss.png"))
    if sys.stdout.isatty():
        trainer.extend(extensions.ProgressBar(update_interval=1))

    guard(trainer, every=args.every)
    trainer.run()
    experiment.finish()


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
