"""Trains VoxResNet in a hand-written loop, on one device. After a crash or a kill, the same command carries on."""

import json
import sys

import chainer_guard
from chainer_guard.iterators import SerialIterator

import numpy as np
from chainer.dataset import concat_examples
from matplotlib.figure import Figure

from experiment import Experiment, parse_arguments
from volumes import InputError


class History:
    """The losses so far. With `state_dict` and `load_state_dict`, any object is saved along with the model."""

    def __init__(self):
        self.losses = []

    def state_dict(self):
        return {"losses": np.array(self.losses)}

    def load_state_dict(self, state):
        self.losses = state["losses"].tolist()

    def write(self, directory):
        (directory / "losses.json").write_text(json.dumps(self.losses))
        figure = Figure()
        figure.add_subplot(xlabel="iteration", ylabel="loss").plot(np.arange(len(self.losses)) + 1, self.losses)
        figure.savefig(directory / "loss.png")


def main():
    args = parse_arguments(__doc__)
    if len(args.device) > 1:
        raise InputError("This loop trains on one device. Give one, or use train.py for several.")
    device = args.device[0]
    experiment = Experiment(args)
    model, optimizer, history = experiment.model.to_device(device), experiment.optimizer, History()
    batches = SerialIterator(experiment.patches, args.batchsize, shuffle=False)
    often = min(max(args.iteration // 10, 3), 200, args.iteration)

    device.use()
    state = {"model": model, "optimizer": optimizer, "batches": batches, "history": history}
    for step in chainer_guard.loop(args.iteration, directory=args.out / "guard", every=args.every, **state):
        optimizer.alpha = args.rate * min(2 * (1 - step / args.iteration), 1)
        with experiment.normalisation(step):
            loss = model(*concat_examples(batches.next(), device))
        model.cleargrads()
        loss.backward()
        optimizer.update()
        history.losses.append(float(loss.array))
        if (step + 1) % often == 0:
            print(f"iteration {step + 1} of {args.iteration}: loss {np.mean(history.losses[-often:]):.4f}", flush=True)
            history.write(args.out)

    history.write(args.out)
    experiment.finish()


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
