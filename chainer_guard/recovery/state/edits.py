"""Tells what a run changed from what the user changed in the script, by comparing both with the saved set-up.

Say that a script set `dropout = 0.5`, and now sets 0.3. If the checkpoint still has 0.5, the run never touched it, and
the script's 0.3 is used. If it has 0.1, the run has been changing it, and goes on from there.
"""

from __future__ import annotations

from typing import Any

from ..checkpoint import nodes

END_OF_TRAINING = "trigger/training"
_NOTED_ROOTS = ("model/", "optimizer/", "iterator/", "updater/", "extension/", "trigger/", "state/")


class Edits:
    """Compares the outlines of the set-up that was saved with today's, and collects what a resume is to say."""

    def __init__(self, then: dict[str, str], now: dict[str, str], *, preloaded: bool) -> None:
        self.then = then
        self.now = now
        self.preloaded = preloaded
        """Whether the script has loaded a snapshot of its own, so that its set-up is no longer just what it says."""
        self.notes: dict[str, str] = {}
        """Edits that take effect, by path."""
        self._kept: set[str] = set()
        self.moves_the_end = False
        self.overruled: list[str] = []
        """Edits that the checkpoint's value replaces."""

    def edited(self, path: str) -> bool:
        return self.then.get(path) != self.now.get(path)

    def is_new(self, path: str) -> bool:
        return path in self.now and path not in self.then

    def script_wins(self, path: str, node: Any) -> bool:
        """Return whether this is a setting: the script gives it another value now, and the run never touched it."""
        if not self.edited(path) or path not in self.then:
            return False
        if path not in self.now and nodes.kind_of(node) in ("object", "iterator", "link", "dict"):
            return True
        if nodes.kind_of(node) == "object" and "own" in node and path.startswith("state/"):
            return False  # Whatever its class is called now, it decides for itself whether the state fits.
        return nodes.outline(node) == self.then[path] and self.then[path] != nodes.LAZY

    def note(self, path: str) -> None:
        """Note an edit that takes effect, if it is worth telling the user."""
        then = self.then.get(path)
        now = self.now.get(path)
        # Text is mostly file names, which often hold a timestamp.
        is_text = any(outline and outline[0] == "'" for outline in (then, now))
        if is_text or not path.startswith(_NOTED_ROOTS) or (self.preloaded and None in (then, now)):
            return
        if path.startswith("trigger/") and None in (then, now):
            return  # Its extension is noted.
        self.notes[path] = f"{path} {_change(then, now)}"
        self._kept.add(path)
        self.moves_the_end |= path.startswith(END_OF_TRAINING)

    def confirm(self, restored: dict[str, str]) -> None:
        """Check the notes against the outlines after the load. An object's `serialize` may have undone an edit."""
        for path in sorted(self._kept):
            if self.now.get(path) != restored.get(path) == self.then.get(path):
                self.overruled.append(f"{path} is {self.now.get(path)} in the script, but stays {restored.get(path)}")
                del self.notes[path]

    def note_array(self, path: str, saved: Any) -> None:
        key = path + "#digest"
        if self._is_changed_setting(key) and self.then[key] == nodes.array_digest(saved):
            self.overruled.append(f"{path} has other contents in the script")

    def _is_changed_setting(self, path: str) -> bool:
        known = path in self.then and path in self.now
        return known and not self.preloaded and self.edited(path) and path.startswith(_NOTED_ROOTS)

    def reconcile(self, path: str, saved: Any, current: Any) -> Any:
        """Return the value to go on with, for a plain one that the run has changed and the user may have too."""
        if not self._is_changed_setting(path):
            return saved
        if "/hyperparam/" not in path:
            if self.now[path][0] != "<" and "'" not in self.now[path]:
                self.overruled.append(f"{path} now starts at {self.now[path]}, but had reached {saved!r:.60}")
            return saved
        try:  # A rate that had decayed to a tenth goes on at a tenth of the new one.
            value = current * (saved / float(self.then[path]))
        except (TypeError, ValueError, ZeroDivisionError):
            value = current
        history = f"started at {self.then[path]}, had reached {saved}, and now starts at {current}"
        self.notes[path] = f"{path} {history}: going on with {value}"
        return value


def _change(then: str | None, now: str | None) -> str:
    if then is None:
        return "is new"
    if now is None:
        return "is gone"
    if "'" in then + now:  # An outline has only the digests of texts, which would mean nothing to the user.
        return "has changed"
    return f"was {then} and is now {now}"
