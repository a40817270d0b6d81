"""Asks a live run to save or to stop, and waits until it has."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Iterator

from .._errors import GuardError
from ..core.rundir import children, contact, journal
from ..core.rundir.paths import RunPaths
from .runs import find_runs, only_one
from .status import active_training, is_running

# Seconds for a run to take a request up, which it does between two steps.
PATIENCE = 60.0
_TIME_TO_ACT = 600.0
_ASK_AGAIN = 3.0


def find_live_run(folder: Path) -> Path:
    runs = [folder] if RunPaths(folder).holds_run() else find_runs(folder)
    return only_one([run for run in runs if _may_be_live(run)], folder, "live run")


def live_trainings(directory: Path) -> list[Path]:
    """Return a job's running children that have no running children themselves. Without any, return the run."""
    live = [child for child in children.directories(directory) if _may_be_live(child)]
    return [training for child in live for training in live_trainings(child)] or [directory]


def save(directory: Path) -> journal.Event:
    """Have a run write a checkpoint, and return the `checkpoint` event."""
    wanted = None
    for event in _ask(directory, "save"):
        if wanted is None:
            if event["event"] == "request":
                wanted = event["iteration"]
        elif event["event"] == "resume":  # It died while saving, and went back.
            wanted = min(wanted, event["iteration"])
        elif event["event"] == "checkpoint" and event["iteration"] >= wanted:
            return event
        elif event.get("kind") in ("disk-full", "non-finite"):
            raise GuardError(f"the run could NOT save: {event.get('message') or event.get('summary')}")
    raise GuardError(f"the run in {directory} ended before it had saved. `chainer-guard status` says how.")


def stop(directory: Path) -> dict[Path, journal.Event | None]:
    """Stop a run with all of its children. Return the last new `checkpoint` event of each training that was running."""
    try:
        readers = {training: _new_events(active_training(training)) for training in live_trainings(directory)}
    except OSError as error:
        raise _cannot_ask(directory, error) from None
    for _ in _ask(directory, "stop"):
        continue
    saved: dict[Path, journal.Event | None] = {}
    for training, reader in readers.items():
        if reader.path.exists():  # A child that turned out to train nothing has left no directory.
            checkpoints = [event for event in reader if event["event"] == "checkpoint"]
            saved[training] = checkpoints[-1] if checkpoints else None
    return saved


def _may_be_live(directory: Path) -> bool:
    return is_running(active_training(directory)) is not False  # A silent run may only be in a long evaluation.


def _new_events(directory: Path) -> journal.JournalReader:
    path = RunPaths(directory).journal
    return journal.JournalReader(path, path.stat().st_size)


def _ask(directory: Path, request: contact.Request) -> Iterator[journal.Event]:
    """Make a request, and yield the events that follow it for as long as the run lives."""
    active = active_training(directory)
    started = time.monotonic()
    ask_at = started
    is_taken = False
    lives = True
    try:
        new_events = _new_events(active)
        while lives:
            lives = is_running(active) is not False
            now = time.monotonic()
            for event in new_events:
                is_taken |= event["event"] == "request" and event.get("action") == request
                yield event
            if lives and not is_taken and now >= ask_at:  # A script that was starting ignores what came before.
                contact.send(active, request)
                ask_at = now + _ASK_AGAIN
            if now - started > (_TIME_TO_ACT if is_taken else PATIENCE):
                raise GuardError(_too_late(directory, request, is_taken))
            time.sleep(0.05)
    except OSError as error:
        raise _cannot_ask(directory, error) from None


def _cannot_ask(directory: Path, error: OSError) -> GuardError:
    return GuardError(
        f"can't ask the run in {directory}: {error}. That needs write access there, and a run with checkpoints."
    )


def _too_late(directory: Path, request: str, is_taken: bool) -> str:
    if is_taken:
        return f"the run in {directory} began to {request}, but isn't done after {_TIME_TO_ACT:.0f} s. See its output."
    return (
        f"the run in {directory} hasn't answered in {PATIENCE:.0f} s. If it is in a long step or extension, it will "
        f"{request} after that. If it is still setting up, ask again later."
    )
