"""The guarded step, and data parallelism."""

from .guarded import GuardedUpdater

__all__ = ["GuardedUpdater"]
