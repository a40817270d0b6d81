"""What the two parallel iterators share: a window of batches that workers read ahead."""

from __future__ import annotations

import math
from typing import Any

import chainer

from ..core.rundir import events
from . import samplers, seeding
from .base import GuardedIterator
from .loading import Loaded, join
from .order import Span
from .pool import Pool, Task


class PrefetchingIterator(GuardedIterator):
    """An iterator whose workers read ahead.

    Work done ahead is filed under the samples and ordinals that it covers, and used only if just those are asked for.
    So saving and loading never have to involve the workers.
    """

    _PROCESS_BOUND = (*GuardedIterator._PROCESS_BOUND, "_pool", "_window")
    _internals = GuardedIterator._internals | {"_pool", "_window", "_replace_workers"}
    _NOT_CALLED: tuple[str, ...] = ()
    """Private methods of the stock class that are here for scripts to call, and that our own loading does without."""
    _replace_workers = True
    _pool: Pool | None = None
    _window: dict[Any, list[Task]]

    def reset(self) -> None:
        super().reset()
        self._seed = seeding.new_seed()

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        super().serialize(serializer)
        self._seed = int(samplers.optional(serializer, "seed", self._seed))

    def finalize(self) -> None:
        super().finalize()
        self._close_pool()

    def _new_pool(self) -> Pool:
        raise NotImplementedError

    def _depth(self) -> int:
        """Return how many batches are read ahead."""
        raise NotImplementedError

    def _load(self, span: Span, known: int) -> Loaded:
        return self._await([part for part in (span.cut(0, known), span.cut(known)) if len(part.indices)])

    def _await(self, needed: list[Span]) -> Loaded:
        """Read these, and set the workers to what comes after."""
        try:
            pool = self._open_pool()
            self._move_window(pool, needed, self._upcoming(self._depth()))
            tasks = [task for part in needed for task in self._window.pop(part.key)]
            pool.wait(tasks)
        except BaseException:
            self._close_pool()  # Ctrl-C may have cut a message in two. The next batch gets new workers.
            raise
        return join(task.result for task in tasks if task.result)

    def _load_ahead(self, span: Span) -> Loaded | None:
        results = [task.result for task in self._window.get(span.key, ())]
        return join(filter(None, results)) if results and all(results) else None

    def _open_pool(self) -> Pool:
        if self._pool is None or self._pool.dataset is not self.dataset:
            self._close_pool()
            self._pool = self._new_pool()
            self._warn_of_overrides()
        return self._pool

    def _warn_of_overrides(self) -> None:
        for name in self._NOT_CALLED:
            if sum(name in vars(cls) for cls in type(self).__mro__) > 1:
                message = f"{type(self).__name__}.{name} overrides a private method that chainer-guard doesn't call."
                events.warning(f"{message} If it changes the batches, do that in __next__.", once=message)

    def _close_pool(self) -> None:
        pool = self._pool
        self._pool = None
        self._window = {}
        if pool:
            pool.close()

    def _move_window(self, pool: Pool, needed: list[Span], ahead: list[Span]) -> None:
        old = self._window
        self._window = {}
        # Whole batches where that keeps every worker busy. One that is awaited already is shared among all.
        parts = min(pool.size, math.ceil(2 * pool.size / max(1, len(ahead))))
        for number, span in enumerate(needed + ahead):
            key = span.key
            tasks = old.pop(key, None)
            if tasks is None:
                tasks = [pool.submit(piece) for piece in span.split(pool.size if number < len(needed) else parts)]
            self._window[key] = tasks
        for tasks in old.values():
            for task in tasks:
                task.wanted = False
