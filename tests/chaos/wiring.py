"""What every script that the campaign strikes has in common. Its one argument is a JSON object; see `plans.Subject`.

It tells its position through a file. A real-time signal arms a fault, which fires wherever the run next passes a
tripwire.
"""

import functools
import hashlib
import importlib
import json
import os
import posix
import random
import signal
import sys
import time
import types
from pathlib import Path

from tests import runs
from tests.chaos.plans import INSIDE
from tests.recovery.supervisor.scripts import mishaps

import chainer
import numpy as np

ARGUMENTS = types.SimpleNamespace(**json.loads(sys.argv[1]))
# The file is hidden, because the guard names any other that is written behind its back.
POSITION = posix.open(".position", os.O_WRONLY | os.O_CREAT)
MAIN = os.getpid()
# The armed faults wait in a nameless file, a byte for each, and its offset counts those that have fired. A variable,
# even one of the environment, would be saved with the run, and strike again at each resume.
ARMED = posix.memfd_create("armed")


def connect():
    for offset, name in enumerate(INSIDE):
        signal.signal(signal.SIGRTMIN + offset, functools.partial(arm, name))
    runs.Fault.at = tripwire
    device = chainer.get_device(0 if ARGUMENTS.device == 0 else -1)
    runs.Fault.updater = types.SimpleNamespace(device=device, iteration=0)  # Until there is a real one.


def note(fault, phase):
    mishaps.note("fired", f"{fault} {phase}")


def arm(fault, *_):
    posix.pwrite(ARMED, bytes([INSIDE.index(fault)]), posix.fstat(ARMED).st_size)


def next_armed_fault():
    waiting = posix.pread(ARMED, 1, posix.lseek(ARMED, 0, os.SEEK_CUR))
    return INSIDE[waiting[0]] if waiting else None


def tripwire(phase):
    """Stands in for runs.Fault.at. True if the caller is to make a NaN."""
    fault = ARGUMENTS.incurable or next_armed_fault()
    if os.getpid() != MAIN or not fault:
        return False
    if fault == "nan" and phase != "backward":  # A NaN loss with finite gradients is no fault.
        return False
    if ARGUMENTS.incurable and (phase != "backward" or runs.Fault.updater.iteration < 9):
        return False
    if not ARGUMENTS.incurable:
        if random.SystemRandom().random() < 0.7:
            return False
        posix.lseek(ARMED, 1, os.SEEK_CUR)
    note(fault, phase)
    return strike(fault)


def strike(fault):
    if fault == "exception":
        raise runs.Injected
    if fault == "out-of-memory":
        runs.Fault.updater.device.xp.empty(1 << 50, "B")
    elif fault == "hang":
        time.sleep(3600)
    elif fault == "cublas":
        importlib.import_module("cudasim").fail("cublas", 13)
    elif fault == "cudnn":
        importlib.import_module("cudasim").fail("cudnn", 4, after=random.SystemRandom().randrange(5))
    elif fault == "dead-context":
        importlib.import_module("cudasim").fail("launch", 700, after=random.SystemRandom().randrange(40))
    return fault == "nan"


def tell_position(steps):
    os.pwrite(POSITION, f"{MAIN:<9} {steps:<9}".encode(), 0)


class Logs:
    """What a script writes beside its weights, in a new folder that is named by the clock. Only `run` keeps it."""

    def __init__(self):
        self.folder = Path(f"logs-{time.time()}")
        self.folder.mkdir()
        self._held = open(self.folder / "held.log", "w")  # noqa: SIM115

    def write(self, *row):
        print(*row, file=self._held)
        with open(self.folder / "appended.log", "a") as file:
            print(*row, file=file)

    def close(self):
        self.write("end")
        self._held.close()


def digest(model):
    entries = sorted(chainer.serializers.npz.serialize(model).items())
    return hashlib.sha256(b"".join(np.asarray(value).tobytes() for _, value in entries)).hexdigest()


def finish(result):
    Path("outcome.partial").write_text(json.dumps(result))
    os.replace("outcome.partial", "outcome.json")
