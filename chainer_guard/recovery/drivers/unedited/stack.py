"""The open loops of one training, and the frames and variables around them."""

from __future__ import annotations

from types import FrameType
from typing import Any

from ....core.source import ownership
from ...session.objects import TrainingObjects
from ...state.scopes import Scope, frame_scope
from ...state.tracking import OpenLoop
from ...state.variables import drop_copy
from .position import LoopPosition


class LoopStack:
    """Holds the loops from a training's outermost to the one that is running, and learns which of them train."""

    def __init__(self, outermost: OpenLoop, objects: TrainingObjects) -> None:
        self.positions = [LoopPosition(outermost, None)]
        self.direct: set[str] = set()
        """The loops in whose own body an optimizer has stepped."""
        self.outer: set[str] = set()
        """The loops around those."""
        self._objects = objects

    @property
    def outermost(self) -> OpenLoop:
        return self.positions[0].loop

    @property
    def innermost(self) -> OpenLoop:
        return self.positions[-1].loop

    def push(self, loop: OpenLoop) -> None:
        self.positions.append(LoopPosition(loop, self.positions[-1]))

    def trains(self, loop: OpenLoop) -> bool:
        return loop.site.name in self.direct or loop.site.name in self.outer

    def frames(self) -> list[FrameType]:
        """Return the script's frames, from its outermost to that of the innermost loop."""
        return ownership.own_frames(self.innermost.frame, with_packages=True)

    def find_variables(self, *, of_optimizers: bool = True) -> list[Any]:
        """Give the training's objects their scopes as they are now, and return everything that those lead to."""
        frames = self.frames()
        iterators = {}
        for depth, position in enumerate(self.positions):
            if position.is_described():
                iterators[str(depth)] = position.loop.iterator
        optimizers = self._objects.optimizers() if of_optimizers else []
        references = self._objects.find_variables([*frames, *optimizers, *iterators.values()])
        functions = (frame for frame in frames if frame.f_locals is not frame.f_globals)
        scopes = self._objects.scopes
        for depth, frame in enumerate(functions):
            scopes[f"frame {depth} {frame.f_code.co_name}"] = frame_scope(frame)
        scopes["loops"] = Scope(lambda: iterators, self._put_iterators)
        return [*references.parts, *references.used]

    def forget_variables(self) -> None:
        """Let go of the scopes. They hold frames, whose variables must be free to go."""
        if self._objects.scopes:
            for frame in self.frames():
                drop_copy(frame)
        self._objects.scopes = {}

    def _put_iterators(self, iterators: dict[str, Any]) -> None:
        for depth, position in enumerate(self.positions):
            position.loop.iterator = iterators.get(str(depth), position.loop.iterator)
