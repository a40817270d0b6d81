"""Says how a resumed training differs from the saved one: in its settings, source, data, devices and libraries."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from ...core import stack
from ...core.rundir import events
from ..checkpoint.state import State
from ..state.baseline import Roots
from ..state.capture import survey
from ..state.edits import END_OF_TRAINING
from ..state.restore import Restore
from .identity import Identity

_MAX_LISTED_NOTES = 8


class Findings(NamedTuple):
    """How the resumed training differs from the saved one, as far as can be seen before any step."""

    used: list[str]
    """The settings whose new values take effect."""
    overruled: list[str]
    """Those that the checkpoint's values replace."""
    source: list[str]
    """The functions and classes that have been edited."""
    inexact: list[str]
    unused: list[str]
    """The edits that only a further step would give any effect."""

    @property
    def is_edited(self) -> bool:
        return bool(self.used or self.source)

    def say(self, *, finished: bool) -> None:
        if finished:
            if changes := [*self.used, *self.overruled, *(f"{name} was edited" for name in self.source)]:
                say_too_late(changes)
        else:
            for opening, notes in (
                ("the script has changed, and its new values are used", self.used),
                ("the checkpoint's values replace the script's", self.overruled),
                ("training goes on with source that has been edited", self.source),
            ):
                if notes:
                    events.changed(f"{opening}: {_listed(notes)}.")
        for note in self.inexact:
            events.inexact("resume", f"WARNING: the resume isn't exact: {note}.")


def compare(state: State, restore: Restore, roots: Roots, identity: Identity) -> Findings:
    """Return how the run differs from the saved one. `roots` must hold the state by now."""
    edits = restore.edits
    saved = Identity.saved_in(state.about)
    if edits.notes:
        edits.confirm(survey(roots).outlines)
    inexact = [*restore.inexact, *restore.unsaved, *_stack_changes(state.about, roots)]
    if state.iteration and (data := restore.other_data):
        inexact.append(
            f"{_listed(data)}: other samples, labels or order than before. If the split has changed, test data may "
            "leak into training"
        )
    unused = [note for path, note in edits.notes.items() if not path.startswith(END_OF_TRAINING)]
    source = identity.edited_since(saved) if saved else []
    return Findings(list(edits.notes.values()), edits.overruled, source, inexact, unused)


def say_too_late(changes: list[str]) -> None:
    events.changed(
        f"this training had finished, so these changes have NO effect on its weights: {_listed(changes)}. "
        "To train again with them, use resume=False (`chainer-guard run --fresh`)."
    )


def note_stock_snapshot(subject: str, missing: Sequence[str] = ()) -> None:
    lacks = f" It has nothing for {', '.join(missing)}." if missing else ""
    message = f"{subject} is a stock snapshot, without generators or hyperparameters: the resume can't be exact.{lacks}"
    events.inexact("stock-snapshot", message)


def _listed(notes: list[str]) -> str:
    more = len(notes) - _MAX_LISTED_NOTES
    return "; ".join(notes[:_MAX_LISTED_NOTES]) + (f"; and {more} more" if more > 0 else "")


def devices_of(roots: Roots) -> str:
    """Return the kinds and the number of devices that compute a step. Their numbering doesn't matter."""
    updater = roots.get("updater", {}).get("self")
    kinds = {"CPU" if link.xp.__name__ == "numpy" else "GPU" for link in roots.get("model", {}).values()}
    return f"{len(getattr(updater, '_devices', None) or [None])} {'+'.join(sorted(kinds))}".strip()


def _stack_changes(about: dict[str, Any], roots: Roots) -> list[str]:
    then = about["versions"]
    now = stack.versions()
    libraries = ("numpy", "chainer", "cupy") if about.get("gpu") else ("numpy", "chainer")
    changes = [
        f"{name} was {then.get(name)} and is {now.get(name)}" for name in libraries if then.get(name) != now.get(name)
    ]
    if about["devices"] != devices_of(roots):
        changes.append(f"it was saved on {about['devices']} and goes on with {devices_of(roots)}")
    return changes
