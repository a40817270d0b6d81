"""Says which of a run's saved trainings a training continues.

A training is known by its *key*: the lines of the script that lead to it, and the variables of the loops around them.

    for fold in range(5):
        train(fold)     # The key is this line, the line in `train` that starts the Trainer, and the value of `fold`.

Trainings with the same key are taken in their order. Weights and other variables never choose a checkpoint. They can
only refuse one. docs/internals/protocol.md has the rules.
"""

from __future__ import annotations

import os
import random
import sys
from dataclasses import dataclass, field, fields
from types import FrameType, FunctionType
from typing import Any, Mapping, NamedTuple

import chainer
import numpy
import xxhash

from ...core.rundir.masking import masked_command, masked_text
from ...core.source.ownership import own_frames
from ...diagnostics.watchers.errors import warn_on_error
from ..checkpoint.state import to_host
from ..state.baseline import Roots
from ..state.scopes import SCRIPT
from ..state.variables import variables_of
from . import source

ABOUT = "identity"
"""The key under which a checkpoint's description holds the identity."""

# The beginning of each parameter is enough to show that a model was drawn from another seed.
_NUMBERS_OF_A_PARAMETER = 64
_PLAIN = (int, float, str, numpy.number, os.PathLike, type(None))


@dataclass
class Identity:
    """One training as the script has built it, before any step or resume. Most values are digests."""

    place: list[list[Any]] = field(default_factory=list)
    """For each call that leads to it: the module, the line's text, and which of how many such lines it is."""
    passes: dict[str, str] = field(default_factory=dict)
    """The variables of the loops around those calls."""
    variables: dict[str, str] = field(default_factory=dict)
    """The other integers and texts in the calling functions."""
    is_in_loop: bool = False
    beginning: str = ""
    """The initial weights and the global generators."""
    definitions: dict[str, str] = field(default_factory=dict)
    """The source of each of the script's functions and classes."""
    command: str = ""
    python: str = "{}.{}".format(*sys.version_info)
    label: str = ""
    """Names the training in messages."""

    @classmethod
    def of(cls, roots: Roots, *, out: str = "", is_loop: bool = False) -> Identity:
        """Return the identity of the training that the calling code is about to start.

        `is_loop` says that the innermost of the script's frames stands at the head of the training's own loop.
        """
        identity = cls(command=source.digest(" ".join(masked_command(sys.argv[1:]))))
        with warn_on_error("tell this training from others"):
            frames = own_frames(sys._getframe(1))
            shown: list[str] = []
            for frame in frames:
                identity._note_frame(frame, shown, is_at_own_loop=is_loop and frame is frames[-1])
            if out:
                identity.variables["out"] = source.digest(out)
            identity.beginning = _beginning_digest(roots)
            reached = {name.partition(" ")[2] for name in roots[SCRIPT] if name.startswith("module ")}
            identity.definitions = source.definitions_in({*reached, *(module for module, *_ in identity.place)})
        return identity

    @classmethod
    def saved_in(cls, about: Mapping[str, Any]) -> Identity | None:
        """Return the identity in a checkpoint's description. Format version 1 has none."""
        saved = about.get(ABOUT)
        if not saved:
            return None
        return cls(**{each.name: saved[each.name] for each in fields(cls) if each.name in saved})

    def _note_frame(self, frame: FrameType, shown: list[str], *, is_at_own_loop: bool) -> None:
        text = source.text_of(frame.f_code.co_filename)
        line = frame.f_lineno
        self.place.append([str(frame.f_globals.get("__name__")), *text.describe_line(line)])
        loops = [loop for loop in text.loops_around(line) if not (is_at_own_loop and loop.header == line)]
        values = {name: value for name, value in variables_of(frame).items() if not str(name).startswith("__")}
        counters = {name: values[name] for loop in loops for name in sorted(loop.counters - {"_"}) if name in values}
        # Optuna's loop is out of sight, so the trial's number stands for its variable.
        counters.update({name: value.number for name, value in values.items() if _is_trial(value)})
        self.is_in_loop |= bool(loops or counters)
        plain = {name: value for name, value in values.items() if type(value) in (int, str)}
        self.passes.update(_digests(counters, frame.f_code.co_name))
        self.variables.update(_digests(plain, frame.f_code.co_name))
        shown += [f"{name}={value!r:.30}" for name, value in counters.items() if type(value) in (int, float, str)]
        label = f"{text.name}:{line}"
        if shown:
            label += f" with {', '.join(shown)}"
        self.label = masked_text(label)

    def edited_since(self, saved: Identity) -> list[str]:
        """Return the functions and classes whose source differs. Another Python parses all of them differently."""
        if self.python != saved.python:
            return []
        return _differing(self.definitions, saved.definitions)

    def is_other_pass(self, saved: Identity) -> bool:
        return bool(_differing(self.passes, saved.passes))

    def has_key_of(self, saved: Identity) -> bool:
        return self.place == saved.place and not self.is_other_pass(saved)

    def replaces(self, saved: Identity) -> bool:
        """Return whether an edit has changed the lines that led to `saved`, so that no training can have its key."""
        if self.is_other_pass(saved):
            return False
        if any(source.module_text(module).lines.count(text) != count for module, text, _, count in saved.place):
            return True
        # The same lines may have been put into a function, or taken out of one.
        shorter, longer = sorted((self.place, saved.place), key=len)
        return bool(self.edited_since(saved)) and all(call in longer for call in shorter)


class SavedTraining(NamedTuple):
    """A saved training of the run that no training of this process has claimed."""

    number: int
    identity: Identity
    finished: bool


def match(new: Identity, saved: list[SavedTraining]) -> SavedTraining | None:
    """Return the first of `saved` that `new` continues, or None if it is another training."""
    for is_match in (new.has_key_of, new.replaces):
        for each in saved:
            if is_match(each.identity):
                return each
    return None


def objections(new: Identity, saved: SavedTraining) -> list[str]:
    """Return the variables which say that two trainings with one key are different ones all the same.

    That happens in a script such as `while not done(): train(next_task())`, where no loop's variable names the task.
    """
    old = saved.identity
    is_named = bool(new.passes.keys() & old.passes.keys())
    is_edited = bool(new.edited_since(old)) or new.command != old.command
    begins_alike = old.beginning in ("", new.beginning)
    if is_named or is_edited or (begins_alike and not new.is_in_loop) or not (saved.finished or new.is_in_loop):
        return []
    return _differing(new.variables, old.variables)


def _differing(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return [name for name, value in ours.items() if theirs.get(name, value) != value]


def _digests(values: Mapping[str, Any], function: str) -> dict[str, str]:
    """Return a digest of each value that can tell trainings apart, under a name for the user."""
    suffix = "" if function == "<module>" else f" in {function}"
    digests = {}
    for name, value in values.items():
        if issubclass(type(value), (type, FunctionType)):
            digests[name + suffix] = source.digest(repr(value.__qualname__))
        elif issubclass(type(value), _PLAIN):
            digests[name + suffix] = source.digest(repr(value))
        elif contents := _contents(value, set()):
            # Format version 2 digested these in another way, under the bare name.
            digests[f"the contents of {name}{suffix}"] = source.digest(contents)
    return digests


def _contents(value: Any, seen: set[int]) -> str:
    """Return a text for the numbers, texts and arrays in a container. Other objects say nothing."""
    if issubclass(type(value), _PLAIN):
        return repr(value)
    if type(value) is numpy.ndarray and not value.dtype.hasobject and not value.dtype.names:
        return xxhash.xxh3_64_hexdigest(value.tobytes())
    if type(value) not in (list, tuple, dict) or id(value) in seen:
        return ""
    seen.add(id(value))
    items = value.values() if type(value) is dict else value
    return ",".join(filter(None, (_contents(item, seen) for item in items)))


def _beginning_digest(roots: Roots) -> str:
    digest = xxhash.xxh3_64(repr(random.getstate()).encode())
    numpy_state: Any = numpy.random.get_state(legacy=False)
    for part in numpy_state["state"].values():
        digest.update(str(numpy.asarray(part).tolist()).encode())
    for model in roots["model"].values():
        for parameter in model.params(include_uninit=False):
            with chainer.using_device(parameter.device):
                digest.update(to_host(parameter.raw_array.reshape(-1)[:_NUMBERS_OF_A_PARAMETER]).tobytes())
    return digest.hexdigest()


def _is_trial(value: Any) -> bool:
    return type(value).__name__ == "Trial" and str(type(value).__module__).startswith("optuna")
