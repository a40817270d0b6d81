# oracle: 3.5
"""Idioms that now raise, in a script that shows nothing of its age."""

import json
import math
import random

import chainer
import numpy as np

grid = np.arange(24).reshape(2, 3, 4)
box = [slice(None), slice(1, 3), slice(0, 2)]
grid[box] *= 2
grid[[0, slice(1)]] = -1
print(grid[box].tolist(), grid[[Ellipsis, 1]].tolist(), grid.sum())

one = np.array([[2.5]], "f")
print(float(one), int(one), math.log(one), "%.2f %d %s" % (one, one, one), "%f" % one)  # noqa: UP031
totals = np.zeros(2)
totals[1] = one[0]
print(totals.tolist(), np.array([one[0], 1.0], "f").tolist())

pixels = np.array([10, 200], "uint8")
print((pixels * -1).tolist(), (pixels + 300).dtype, np.array([-1], "uint8").tolist(), np.uint8(-1), pixels[1] * 256)
pixels -= np.int64(3)
print(pixels.tolist())

ragged = np.array([np.ones(2), np.ones(3)])
print(ragged.dtype, ragged.shape, np.asarray([[1], [2, 3]]).tolist())
np.random.seed(0)
print(np.random.permutation([[1], [2, 3], [4]]).tolist())
np.savez("ragged.npz", a=[[1], [2, 3]])
np.save("settings.npy", {"depth": 3})
print(np.load("ragged.npz")["a"].tolist(), np.load("settings.npy").item())

print(np.linspace(0, 1, 3.0).tolist(), np.vstack(np.ones(2) for _ in range(2)).shape, np.sum(k for k in range(4)))
print(np.fromstring(b"ab", "uint8").tolist(), np.fromstring("1 2", sep=" ").tolist(), pixels.tostring(), pixels.ptp())
print(np.reshape(grid, newshape=(4, 6)).shape, np.percentile([1, 2, 4], 40, interpolation="nearest"))
print(np.histogram([1, 2, 2], 2, normed=True)[0].tolist(), np.cross([1, 2], [3, 4]))

np.savetxt("labels.txt", [[1, 2], [3, 4]], delimiter=", ")
print(np.loadtxt("labels.txt", delimiter=", ").tolist(), np.loadtxt("labels.txt", str, delimiter="\n").shape)
print(np.loadtxt("labels.txt", "int32", delimiter=",").tolist())

random.seed(np.int64(4))
order = list(range(6))
random.shuffle(order, random.random)
print(order, random.sample({1, 2, 3, 4}, 2), random.sample({5: 0, 6: 0}.keys(), 1), random.randint(0, 8 / 2))
with open("lines.txt", "wb") as file:
    file.write(b"1\r\n2\r")
with open("lines.txt", "rU") as file:  # noqa: UP015
    print(file.readlines(), json.loads("[1]", encoding="utf-8"))

link = chainer.links.Linear(3, 1, initialW=np.array([[1, 2, 3]], "f"))
x = np.array([[1, 2, 4]], "f") / np.sqrt(3)
loss = chainer.functions.sum(link(chainer.functions.relu(x)))
link.cleargrads()
loss.backward()
print(loss.dtype, float(loss.array), link.W.grad.dtype, link.W.grad.tolist())

sentences = [[1, 2], [3], [4, 5, 6]]
print(np.delete(sentences, 1).tolist(), [part.tolist() for part in np.array_split(sentences, 2)], np.shape(sentences))
print(np.concatenate([sentences, sentences[:2]]).tolist(), np.hstack([sentences, sentences]).shape)
print(np.append(sentences, sentences[1:]).tolist(), np.take(sentences, [2]).tolist())
