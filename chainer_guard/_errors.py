"""The package's exception classes."""

from __future__ import annotations


class GuardError(RuntimeError):
    """Something the guard can't work around. `kind` is its fault kind, where it has one."""

    kind: str | None = None

    def __init__(self, *args: object, kind: str | None = None) -> None:
        super().__init__(*args)
        if kind is not None:
            self.kind = kind


class DeviceError(GuardError):
    """A device argument that can't be honoured."""

    kind = "bad-device"


class CheckpointError(GuardError):
    """A checkpoint that can't be read, or doesn't fit this run."""

    kind = "bad-snapshot"


for _class in (GuardError, DeviceError, CheckpointError):
    _class.__module__ = "chainer_guard"
