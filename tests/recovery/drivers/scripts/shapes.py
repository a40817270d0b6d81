"""shapes.py NAME ...: trains in each of those loops in turn. Every optimizer takes at least 14 steps."""

import collections
import copy
import itertools
import os
import random
import sys

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from parts import X, Y, digest, learn, make, tick

scale = 1.0


def nested():
    """A permutation for each epoch, running sums, a best score and a decay by hand."""
    global scale
    model, optimizer = make(chainer.optimizers.MomentumSGD)
    best, history = 9.0, []
    for epoch in range(3):
        order, total = np.random.permutation(24), 0
        optimizer.lr *= 0.9
        for start in range(0, 24, 4):
            if start == 8 and epoch == 0:
                continue
            total += learn(
                model, optimizer, X[order[start : start + 4]] * np.float32(scale), Y[order[start : start + 4]]
            )
            scale *= 0.99
        else:
            history.append(total)
        with chainer.using_config("train", False):
            for start in range(0, 24, 12):
                best = min(best, float(F.softmax_cross_entropy(model(X[start:][:12]), Y[start:][:12]).array))
    return digest(model, best, history, scale)


def iterator():
    model, optimizer = make()
    batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X, Y), 5)
    while batches.epoch < 4:
        learn(model, optimizer, *chainer.dataset.concat_examples(batches.next()))
    return digest(model)


def wrapped_iterator():
    model, optimizer = make()
    batches, seen = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X, Y), 4, repeat=False), []
    for _ in (1, 2, 3):
        for number, (batch, letter) in enumerate(zip(batches, "abcdefgh"), 1):
            seen.append((number, letter, learn(model, optimizer, *chainer.dataset.concat_examples(batch))))
        batches.reset()
    return digest(model, seen)


def shuffled_chunks(samples):
    random.shuffle(samples)
    return [samples[start : start + 4] for start in range(0, len(samples), 4)]


class Fitter:
    def __init__(self):
        self.model, self.optimizer = make()
        self.samples, self.epochs = list(zip(X, Y)), 0

    def epoch(self, training):
        losses = []
        for chunk in shuffled_chunks(self.samples):
            x, y = chainer.dataset.concat_examples(chunk)
            losses.append(learn(self.model, self.optimizer, x, y) if training else float(x.sum()))
        return sum(losses) / len(losses)


def methods():
    """The same function evaluates and trains, over a list that it shuffles in place."""
    fitter = Fitter()
    results = [fitter.epoch(training=False)]
    while True:
        fitter.epochs += 1
        results.append(fitter.epoch(training=False))
        results.append(fitter.epoch(training=True))
        if fitter.epochs == 3:
            break
    return digest(fitter.model, results)


def endless(size):
    served = 0
    while True:
        order = np.random.permutation(24)
        for start in range(0, 24, size):
            served += 1
            yield X[order[start : start + size]] + np.float32(np.random.rand() / served), Y[order[start : start + size]]


def generator():
    model, optimizer = make()
    first, second = endless(6), endless(8)
    for step, batch in enumerate(first):
        learn(model, optimizer, *(next(second) if step % 3 else batch))
        if step == 16:
            break
    else:
        raise AssertionError
    return digest(model, step)


def expression():
    """Nothing can be told of this iterator but how many items it has given."""
    model, optimizer = make()
    for _ in itertools.takewhile(lambda epoch: epoch < 3, itertools.count()):
        for x, y in ((X[part], Y[part]) for part in np.random.permutation(24).reshape(6, 4)):
            learn(model, optimizer, x, y)
    return digest(model)


def shards():
    """Which shard comes next follows from the shuffles of every epoch so far, and no shard's reader can be saved."""
    model, optimizer = make()
    starts = [0, 6, 12, 18]
    for _ in range(3):
        random.shuffle(starts)
        for start in starts:
            for rows in itertools.islice(itertools.repeat(slice(start, start + 6)), 2):
                learn(model, optimizer, X[rows], Y[rows])
    return digest(model)


def growing():
    """How long the inner loops are depends on objects that a restart has only once the snapshot is loaded."""
    (model, optimizer), games = make(), []
    for _ in range(3):
        games.append(Fitter)
        for first in range(len(games)):
            for number, start in enumerate(range(first, 4 * len(games), 3), 1):
                learn(model, optimizer, X[start:][: 2 + number], Y[start:][: 2 + number])
    return digest(model, optimizer.t)


def summed_in_place():
    """An array with two names gets each epoch's sum. Two other variables begin as the set-up's data, and move on."""
    model, optimizer = make()
    totals, initial = np.zeros(2), np.ones((4, *X.shape[1:]), "f")
    curves, window, best = [totals], X[:4], initial

    def epoch():
        total = 0.0
        for start in range(0, 24, 4):
            total += learn(model, optimizer, X[start:][:4], Y[start:][:4])
        return total

    for number in range(3):
        window = X[4 * number + 4 :][:4] + window
        best = best + window
        totals[number % 2] += epoch()
    return digest(model, curves[0].tolist(), best.tolist(), initial.tolist(), X.tolist())


class Fading(chainer.LinkHook):
    calls = 0

    def forward_postprocess(self, args):
        self.calls += 1
        args.out.array[...] *= 1 + 1 / self.calls


def hooked():
    """Each epoch has hooks that hold state, and ranges whose bounds a restart can't compute."""
    (model, optimizer), games = make(), []
    for _ in range(3):
        games.append(Fitter)
        with Fading(), chainer.function_hooks.TimerHook() as timer:
            for start, end in zip(range(3 * len(games)), range(2 + len(games), 24)):
                optimizer.alpha = 0.1 / (1 + len(timer.call_history))
                learn(model, optimizer, X[start:end], Y[start:end])
    return digest(model, optimizer.t)


def taught():
    """Each epoch begins by asking a copy of the model that the epoch before has made."""
    (model, optimizer), teacher, scores = make(), None, []
    for epoch in range(4):
        if epoch:
            scores.append(float(teacher(X).array.sum()))
        for _ in range(4):
            learn(model, optimizer, X, Y)
        teacher = copy.deepcopy(model)
    return digest(model, scores)


def warm_up():
    """The first passes are too quick to be followed."""
    (model, optimizer), memory = make(), collections.deque(maxlen=4)
    remember = memory.append
    for time in range(6016):
        remember(time % 24)
        if time >= 6000:
            learn(model, optimizer, X[list(memory)], Y[list(memory)])
    return digest(model)


def late_episodes():
    """The inner loop runs too often to be reported before it first trains."""
    model, optimizer = make()
    for episode in range(306):
        left = 3
        while left:
            left -= 1
            if episode >= 300:
                learn(model, optimizer, X, Y)
    return digest(model)


def much_evaluated():
    """The function that trains has by then evaluated too often to be reported, and does both twice in an epoch."""
    model, optimizer = make()

    def run_epoch(training):
        total = 0
        for _ in range(2):
            total += learn(model, optimizer, X, Y) if training else random.random()
        return total

    results = [run_epoch(training=False) for _ in range(300)]
    for _ in range(4):
        results += [run_epoch(training) for training in (True, False, True)]
    return digest(model, results)


def truncated():
    model = chainer.Sequential(L.LSTM(4, 3), L.Linear(3, 2))
    optimizer, loss = chainer.optimizers.Adam().setup(model), 0
    for _ in range(4):
        for time in range(11):  # What is left of an epoch is backpropagated in the next.
            loss += F.softmax_cross_entropy(model(X[2 * time :][:2]), Y[2 * time :][:2])
            if np.random.rand() < 0.45:
                model.cleargrads()
                loss.backward()
                loss.unchain_backward()
                optimizer.update()
                loss = 0
                tick(optimizer.t)
    return digest(model)


def carried_graph():
    """What a step predicts keeps its graph, and is backpropagated in the next."""
    model, optimizer = make()
    for _ in range(4):
        predicted = 0
        for _ in range(4):
            model.cleargrads()
            F.sum(model(X) * predicted + model(X)).backward()
            predicted = F.tanh(model(X))
            optimizer.update()
            tick(optimizer.t)
    return digest(model)


def adversarial():
    """The critic's last pass makes the graph that the maker's step backpropagates."""
    (critic, judging), maker = make(), L.Linear(4, 4)
    making = chainer.optimizers.SGD().setup(maker)
    while making.t < 8:
        for _ in range(2):
            fake = maker(np.random.randn(6, 4).astype("f"))
            learn(critic, judging, fake.array, Y[:6])
        making.update(lambda: F.sum(critic(fake)))  # noqa: B023
    return digest(critic, maker)


def folds():
    scores = []
    for fold in range(2):
        os.environ["PLACE"] = f"fold{fold}"
        model, optimizer = make()
        for _ in range(15):
            learn(model, optimizer, X[fold::2], Y[fold::2])
        scores.append(digest(model, np.random.rand()))
    return digest(scores)


def two_in_an_epoch():
    models = [make(), make()]
    for _ in range(4):
        for _ in range(4):
            first = learn(*models[0], X[:8], Y[:8])
        os.environ["PLACE"] = "second"
        for _ in range(4):
            learn(*models[1], X[8:] * np.float32(first), Y[8:])
        os.environ["PLACE"] = "first"
    return digest(models[0][0], models[1][0])


def another_optimizer():
    model, optimizer = make()
    for epoch in range(6):
        if epoch == 1:
            optimizer = chainer.optimizers.MomentumSGD(0.1).setup(model)
            optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.1))
        for _ in range(3):
            learn(model, optimizer, X, Y)
    return digest(model, optimizer.t)


def uncleared():
    model, optimizer = make(chainer.optimizers.SGD)
    model(X)
    model.cleargrads()
    for step in itertools.count(1):
        F.softmax_cross_entropy(model(X), Y).backward()
        optimizer.update()
        tick(step)
        if step == 15:
            return digest(model)


for name in sys.argv[1:]:
    os.environ["PLACE"] = name
    print("result", name, globals()[name](), flush=True)
