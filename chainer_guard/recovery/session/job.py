"""The ranks of an MPI job that train one model. Every method but `abandon` is a collective."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, Iterable

import numpy

from ..._errors import CheckpointError
from ...core.rundir import events, journal
from ...core.rundir.paths import RunPaths
from ...core.system.files import remove
from ...diagnostics.faults import mpi_exit
from ..checkpoint import fileformat, store
from ..checkpoint.state import State
from .ranks import Ranks

_COMMUNICATOR_NAMES = ("communicator", "comm", "_comm")
_FRESH = "start from zero with resume=False (`chainer-guard run --fresh`)"


class MpiRanks(Ranks):
    """Agrees with the other ranks over MPI. All of them must call the same methods in the same order."""

    def __init__(self, mpi: Any, communicator: Any, optimizers: list[Any]) -> None:
        super().__init__(mpi.COMM_WORLD.rank)
        self.size = communicator.size
        self._mpi = mpi
        self._users = communicator
        self._optimizers = optimizers
        self._wishes = numpy.zeros(1, numpy.int32)
        self._leaving: Any = None
        mpi_exit.abort_on_uncaught_exception()

    @functools.cached_property
    def _talk(self) -> Any:
        """Return a communicator of our own, so that no message of ours can be taken for one of the script's."""
        key = _attribute_key(self._mpi)
        if self._users.Get_attr(key) is None:
            self._users.Set_attr(key, (self._users.Dup(), self._users.Dup()))
        talk, self._leaving = self._users.Get_attr(key)
        return talk

    def everywhere(self, holds: bool) -> bool:
        return all(self._talk.allgather(holds))

    def shared_about(self, about: dict[str, Any] | None) -> dict[str, Any] | None:
        abouts = self._talk.allgather(about)
        first = next(filter(None, abouts), None)
        return first and {**first, "finished": all(each and each["finished"] for each in abouts)}

    def newest(self, directory: Path, *, tidy: bool = True) -> tuple[Path, State] | None:
        own = dict(RunPaths(directory).checkpoints())
        held = self._talk.allgather(sorted(own))
        for iteration in sorted(set(own).intersection(*held), reverse=True):
            state = _verified(own[iteration], iteration)
            if self.everywhere(state is not None):
                assert state is not None
                self._check_size(own[iteration], state)
                if tidy:
                    self._put_away([path for later, path in own.items() if later > iteration], directory)
                return own[iteration], state
        if any(map(any, held)):  # Iteration 0 is saved first, and nothing is lost with it.
            odd = {tuple(iterations): rank for rank, iterations in reversed(list(enumerate(held)))}
            listed = "".join(f"\n  rank {rank} has {list(found) or 'none'}" for found, rank in reversed(odd.items()))
            raise CheckpointError(
                f"The {self.size} ranks have no sound checkpoint in common:{listed}\nStart as many ranks as before, "
                f"each with its directory (this one's is {directory}), or {_FRESH}."
            )
        return None

    def begin(self, iteration: int) -> None:
        iterations = self._talk.allgather(iteration)
        if len(set(iterations)) > 1:
            raise CheckpointError(
                f"The ranks would start from different iterations, {min(iterations)} to {max(iterations)}. "
                "Give all of them the same `resume`, and load a snapshot on all or on none."
            )
        if any("communicated_target" in vars(optimizer) for optimizer in self._optimizers):
            message = "double buffering keeps a gradient in flight that no checkpoint holds: a resume won't be exact."
            events.inexact("double-buffering", message)

    def agree(self, wishes: int) -> int:
        self._wishes[0] = wishes
        self._talk.Allreduce(self._mpi.IN_PLACE, self._wishes, self._mpi.BOR)
        return int(self._wishes[0])

    def prune(self, directory: Path, keep: int) -> None:
        """Keep the newest that all ranks have, however far one of them falls behind with a full disk."""
        own = dict(RunPaths(directory).checkpoints())
        common = sorted(set(own).intersection(*self._talk.allgather(sorted(own))))
        ahead = [iteration for iteration in own if not common or iteration > common[-1]]
        remove(*(own[iteration] for iteration in set(own) - {*common[-keep:], *ahead[-keep - 1 :]}))

    def abandon(self, error: BaseException) -> None:
        """Abort the job, unless all ranks are leaving the training together, as when a trial is pruned."""
        if self._leaving is not None:
            mpi_exit.abort_unless(self._leaving.Ibarrier())

    def _check_size(self, path: Path, state: State) -> None:
        saved = state.about.get("ranks", 1)
        if saved != self.size:
            raise CheckpointError(
                f"{path} was saved by {saved} ranks, and this job has {self.size}, which divide the data otherwise. "
                f"Start {saved}, or {_FRESH}. `chainer-guard inspect --export` keeps the weights."
            )

    @staticmethod
    def _put_away(paths: list[Path], directory: Path) -> None:
        """Rename files that not all ranks have.

        A later crash might pair them with files that the others write from now on.
        """
        for path in paths:
            with contextlib.suppress(OSError):
                path.replace(directory / f"{path.name}.unmatched")
            journal.say(f"passed over {path}: not every rank has a sound one.")


@functools.lru_cache(maxsize=None)
def _attribute_key(mpi: Any) -> int:
    return int(mpi.Comm.Create_keyval())


def _verified(path: Path, iteration: int) -> State | None:
    try:
        return store.verified(path, iteration)
    except (fileformat.DamagedCheckpoint, OSError) as error:
        events.warning(f"skipped {path}: {error}.", kind="bad-snapshot")
        return None


def ranks_of(optimizers: Iterable[Any]) -> Ranks:
    """Return the ranks that train with these optimizers. This is cheap, and not a collective."""
    mpi = mpi_exit.running_job()
    if mpi is None:
        return Ranks()
    optimizers = list(optimizers)
    found = _communicators(optimizers)
    if not found:
        return Ranks(mpi.COMM_WORLD.rank)
    # Several, as when both the data and the model are divided, tie more ranks together than any one has.
    return MpiRanks(mpi, found[0] if len(found) == 1 else mpi.COMM_WORLD, optimizers)


def _communicators(optimizers: list[Any]) -> list[Any]:
    """Return the communicators of multi-node optimizers, and of links that span ranks."""
    links = [link for optimizer in optimizers if optimizer.target is not None for link in optimizer.target.links()]
    held = (vars(owner).get(name) for owner in [*optimizers, *links] for name in _COMMUNICATOR_NAMES)
    found = (candidate.mpi_comm for candidate in held if hasattr(candidate, "mpi_comm"))
    return list({communicator.py2f(): communicator for communicator in found if communicator.size > 1}.values())
