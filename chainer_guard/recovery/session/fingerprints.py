"""Keeps the input and the loss of each recent step, and compares them when a step is redone.

Every way of training calls `backward`, so that is where they are read. They go into a ring in a mapped file, which
outlives the process and costs a step no system call.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import mmap
import os
import struct
import threading
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

import chainer
import xxhash

from ...core import backward
from ...core.rundir import events, journal
from ...core.rundir.units import some
from ...core.system.files import remove
from ...core.system.processes import after_fork
from . import readings
from .readings import PendingReading, Reading
from .repeatability import Repeatability

# A Fingerprint, its timeline, and its step. The step comes last, so that an entry which a kill has torn is of step 0.
_ENTRY = struct.Struct("<QdqQQ")
_SLOTS = 4096
# By the size of the loss's type: the largest relative difference that is put down to rounding.
_NOISE = {2: 4e-3, 4: 1e-5, 8: 1e-12}
# Newer GPUs multiply float32 in TF32, which keeps 10 bits of the 23, if the algorithm that is chosen uses it.
_TF32_NOISE = 5e-3
# A resume that has been called inexact for one of these reasons isn't verified by steps that match.
_KNOWN_LOSSES = frozenset({"resume", "files", "stdin"})

_OTHER_DATA = (
    "The split, the order or the augmentation depends on something that isn't saved, such as another library's "
    "generator or a file that has changed."
)
_ROUNDING = (
    "That is only the last bits, as from another algorithm on a GPU or another number of threads. Such runs "
    "don't repeat without a fault either."
)
_LOST_STATE = (
    "That is more than rounding: the step depends on state that isn't saved, such as the C library's rand(), another "
    "library's generator, or the clock."
)


class Fingerprint(NamedTuple):
    """What is kept of one step."""

    inputs: int
    """A digest of a sample of the model's first input. It is 0 if the graph hasn't kept that input."""
    loss: float
    remedies: int
    """A digest of the remedies in force, such as a split batch. Steps under different ones aren't comparable."""


class Ring:
    """The fingerprints of the last steps, by step. Without a usable file they last only as long as the process."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        size = _SLOTS * _ENTRY.size
        self._memory = mmap.mmap(-1, size)
        if path is not None:
            with contextlib.suppress(OSError, ValueError):  # Then a resume is merely unverified.
                self._memory = _map_file(path, size)

    def put(self, timeline: int, step: int, fingerprint: tuple[int, float, int]) -> None:
        _ENTRY.pack_into(self._memory, step % _SLOTS * _ENTRY.size, *fingerprint, timeline, step)

    def after(self, timeline: int, iteration: int) -> dict[int, Fingerprint]:
        """Return that timeline's fingerprints of the steps that follow this iteration."""
        found = {}
        for inputs, loss, remedies, its_timeline, step in _ENTRY.iter_unpack(self._memory[:]):
            if its_timeline == timeline and step > iteration:
                found[step] = Fingerprint(inputs, loss, remedies)
        return found


def _map_file(path: Path, size: int) -> mmap.mmap:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
        kept = file.read(size)
        file.seek(0)
        file.write(kept.ljust(size, b"\0"))  # A full disk must refuse now: later it would be a SIGBUS.
        file.flush()
        return mmap.mmap(file.fileno(), size)


class Verifier:
    """Records one training's steps, and says whether those that are redone go as they went before.

    A timeline is a number that fingerprints share with the checkpoints that lead to them. Whatever makes the run go
    another way, such as an edit, starts a new one.
    """

    def __init__(
        self, path: Path | None, iteration: Callable[[], int], remedies: Mapping[str, int], repeatability: Repeatability
    ) -> None:
        self._ring = Ring(path)
        self._iteration = iteration
        self._remedies = remedies
        self._repeatability = repeatability
        self.timeline = _new_timeline()
        self.thread = threading.get_ident()
        self.backward_calls = 0
        self.last_loss: float | None = None

        self._latest: Reading | PendingReading | None = None
        self._latest_step = 0
        self._last_iteration = 0
        self._pending: collections.deque[tuple[int, int, PendingReading]] = collections.deque()
        """The readings that are still on their way from a GPU, each after its step and the digest of its remedies."""

        self._expected: dict[int, Fingerprint] = {}
        self._occasion = ""
        """Why steps are being redone: "resume" or "roll-back"."""
        self._matched = 0
        self._is_aloud = False
        self._is_edited = False
        self._compares_losses = True

        _follow_backward()
        _verifiers.append(self)

    def resumed(self, timeline: int | None, *, is_edited: bool, is_exact: bool, aloud: bool) -> bool:
        """Get ready for the steps after a checkpoint of that timeline. Return whether there are any to compare."""
        self._expect(timeline if is_exact else None, "resume")
        self._is_edited = is_edited
        self._is_aloud = aloud
        if timeline and is_exact and not is_edited:
            self.timeline = timeline
        return bool(self._expected)

    def rolled_back(self, *, were_sound: bool) -> None:
        """Get ready for the steps that have been taken back. Unless they `were_sound`, they are forgotten instead."""
        self._conclude()
        self._latest = None
        self.last_loss = None
        self._pending.clear()
        self._expect(self.timeline, "roll-back")
        if not were_sound:
            for step in list(self._expected):
                self._ring.put(0, step, self._expected.pop(step))

    def start_new_timeline(self) -> None:
        """Stop comparing, since the run goes another way from here than it went before."""
        self.timeline = _new_timeline()
        self._expected = {}

    def _expect(self, timeline: int | None, occasion: str) -> None:
        self._expected = self._ring.after(timeline, self._iteration()) if timeline else {}
        self._last_iteration = self._iteration()
        self._occasion = occasion
        self._is_edited = False
        self._compares_losses = True

    def backward(self, loss: chainer.Variable) -> None:
        """Note a backward pass. If a step makes several, its last one counts."""
        self.backward_calls += 1
        step = self._iteration() + 1
        if self._latest is not None and self._latest_step != step:
            self.between_steps()
        self._latest = readings.read(loss)
        self._latest_step = step

    def between_steps(self) -> None:
        """Record and compare the steps that are over, as far as their numbers have come from the GPU."""
        iteration = self._iteration()
        if iteration < self._last_iteration:  # The script has loaded an earlier snapshot of its own.
            self._pending.clear()
            self.start_new_timeline()
        self._last_iteration = iteration
        latest = self._latest
        if latest is not None and self._latest_step <= iteration:
            self._latest = None
            remedies = 0
            if self._remedies:
                remedies = xxhash.xxh32_intdigest(repr(sorted(self._remedies.items())).encode())
            if isinstance(latest, Reading):
                self._record(self._latest_step, remedies, latest)
            else:
                self._pending.append((self._latest_step, remedies, latest))
        while self._pending and self._pending[0][2].has_arrived():
            step, remedies, pending = self._pending.popleft()
            self._record(step, remedies, pending.result())

    def _record(self, step: int, remedies: int, reading: Reading) -> None:
        self.last_loss = reading.loss
        if step in self._expected:
            self._compare(step, self._expected.pop(step), reading, remedies)
            if not self._expected:
                self._conclude()
        self._ring.put(self.timeline, step, (reading.inputs, reading.loss, remedies))

    def _compare(self, step: int, then: Fingerprint, now: Reading, remedies: int) -> None:
        if then.remedies != remedies or math.isfinite(then.loss) != math.isfinite(now.loss):  # A fault's doing.
            self.start_new_timeline()
        elif then.inputs and now.inputs and then.inputs != now.inputs:
            self._differs(step, "data-differs", f"its input data differ from the first time. {_OTHER_DATA}")
        elif not self._compares_losses:
            return
        elif then.loss == now.loss or not math.isfinite(now.loss):
            self._matched += 1
        else:
            self._loss_differs(step, then, now)

    def _loss_differs(self, step: int, then: Fingerprint, now: Reading) -> None:
        finding = f"the arithmetic differs: its loss was {then.loss:.9g} and is now {now.loss:.9g}"
        if now.inputs:
            finding = f"the data are the same, but {finding}"
        noise = _NOISE.get(now.loss_bytes, 0)
        if now.is_from_gpu and now.loss_bytes <= 4:
            noise = max(noise, _TF32_NOISE)

        if cause := self._repeatability.cause_of_rounding():
            explanation = f"Rounding can explain that, since {cause}."
        elif abs(then.loss - now.loss) <= noise * abs(then.loss):
            explanation = _ROUNDING
        else:
            self._differs(step, "state-lost", f"{finding}. {_LOST_STATE}")
            return
        later_steps = self._expected
        self._differs(step, "rounding", f"{finding}. {explanation}")
        self._expected = later_steps  # Their data can still be compared.
        self._compares_losses = False

    def _differs(self, step: int, reason: str, how: str) -> None:
        if self._is_edited:
            events.changed(f"the edit takes effect: step {step} no longer goes as it did before.")
        else:
            events.inexact(reason, f"WARNING: the {self._occasion} isn't exact. Step {step} was redone, and {how}")
        self._matched = 0
        self.start_new_timeline()

    def _conclude(self) -> None:
        steps = self._matched
        self._matched = 0
        if steps and self._occasion == "resume" and _KNOWN_LOSSES.isdisjoint(journal.inexact_reasons()):
            message = f"the resume is verified: {some(steps, 'redone step')} had the same inputs and loss as before."
            events.verified(message, steps, aloud=self._is_aloud)

    def finish(self) -> None:
        """Close, and remove the ring's file, since no step of this training will be redone."""
        self.close()
        if self._ring.path is not None:
            remove(self._ring.path)

    def close(self) -> None:
        if self in _verifiers:
            _verifiers.remove(self)
            self.between_steps()
            self._conclude()


def _new_timeline() -> int:
    return int.from_bytes(os.urandom(6), "little") + 1


# The last one of a thread is that of its innermost training.
_verifiers: list[Verifier] = []
_until_exit = contextlib.ExitStack()


@functools.lru_cache(maxsize=None)
def _follow_backward() -> None:
    _until_exit.enter_context(backward.listen(after=_after_backward))
    after_fork(_verifiers.clear)


def _after_backward(roots: Sequence[chainer.Variable]) -> None:
    for verifier in reversed(_verifiers):
        if verifier.thread == threading.get_ident() and roots:
            verifier.backward(roots[0])
            return
