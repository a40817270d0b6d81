"""Loops that a seeded generator writes, killed at random steps, end as the unrewritten script does."""

import random
import textwrap

from tests.recovery.drivers.driving import events, guarded, plain, results

import pytest

PRELUDE = """from parts import *
def counted(count):
    done = 0
    while done < count:
        done += 1
        yield done + np.random.randint(3)
"""
ITERABLES = [
    "range({n})",
    "list(np.random.permutation({n}))",
    "np.random.permutation({n})",
    "counted({n})",
    "reversed([1, 2, 3, 4][:{n}])",
    "map(abs, counted({n}))",
    "{{k: 0 for k in range({n})}}",
]
WRAPPED = ["for v{d} in {it}:", "for w{d}, v{d} in enumerate({it}):", "for v{d}, w{d} in zip({it}, counted(9)):"]
FILLERS = [
    "total += v{d} * np.random.rand()",
    "history.append(total)",
    "optimizer.lr *= 0.95",
    "random.shuffle(rows)",
    "if np.random.rand() < 0.15: continue",
    "if optimizer.t % 7 == 6: break",
    "for row in rows[:2]: total += float(model(X[row:][:3]).array.sum())",
]
STEP = "total += learn(model, optimizer, X[rows[v{d}]:][:4] * np.float32(np.cos(total)), Y[rows[v{d}]:][:4])"


def loop(source, depth, deepest):
    count = source.randint(3, 4) if depth else (18, 6, 3)[deepest]
    inner = loop(source, depth + 1, deepest) if depth < deepest else STEP.format(d=depth)
    before, after = ([line.format(d=depth) for line in source.sample(FILLERS[: 7 if depth else 5], 2)] for _ in "ab")
    if source.random() < 0.3:
        head, before = f"v{depth} = 0\nwhile v{depth} < {count}:", [f"v{depth} += 1", *before]
    else:
        iterable = source.choice(ITERABLES[:4] if count > 4 else ITERABLES).format(n=count)
        head = source.choice(WRAPPED[: 2 if count > 9 else 3]).format(d=depth, it=iterable)
    if source.random() < 0.3:
        inner = f"try:\n{textwrap.indent(inner, '    ')}\nfinally:\n    history.append(v{depth})"
    ending = "\nelse:\n    total *= 0.5" if source.random() < 0.4 else ""
    return f"{head}\n{textwrap.indent(chr(10).join([*before, inner, *after]), '    ')}{ending}"


def training(source, number):
    body = f"""os.environ["PLACE"] = "{number}"
model, optimizer = make(chainer.optimizers.MomentumSGD)
total, history, rows = 0.0, [], list(range(21))
{loop(source, 0, source.randint(0, 2))}
print("result", digest(model, total, history, rows))
"""
    return f"def train():\n{textwrap.indent(body, '    ')}train()\n" if source.random() < 0.6 else body


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_generated_loops(tmp_path, seed):
    source = random.Random(seed)
    (tmp_path / "train.py").write_text(PRELUDE + "".join(training(source, number) for number in range(3)))
    done = guarded(tmp_path, "train.py", strike=f"SIGKILL:{source.randint(4, 10)}")
    assert list(tmp_path.glob("struck-*")) and events(tmp_path, "resume")
    assert results(done.stdout.splitlines()) == results(plain(tmp_path, "train.py")), done.stderr
    assert not events(tmp_path, "inexact"), done.stderr
