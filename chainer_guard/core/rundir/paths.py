"""The names in a run directory, and the rule for setting a run aside. Nothing else spells them."""

from __future__ import annotations

import itertools
import os
import platform
import re
from pathlib import Path

JOURNAL = "events.jsonl"
CRASH_FACTS = "crash.json"
"""The file with the diagnosis in a crash folder."""
HOME = Path(".chainer-guard")
"""Where `run` keeps the runs that it starts from a working directory."""

_CHECKPOINTS = re.compile(r"\.?(checkpoint-\d+|constant-[0-9a-f]{16}|diverged)\.h5.*")
_REPLAY = re.compile(r"\.replay|\.ledger\.jsonl|\.drafts|\.kept-files|rescued")
_RECORDS = re.compile(r"run\.json|events\.jsonl|\.totals\.json|crash-\d{8}-.*|\.running-.*|stacks-.*-\d+\.txt")
_SET_ASIDE = re.compile(r"(finished|replaced|abandoned)-\d+")
_NESTED = re.compile(r"(trainer|rank)-\d+|children")


class _NamedPath:
    """An attribute of RunPaths that gives the path of one name in the directory.

    It is joined only when it is asked for. Joining all twenty took a tenth of what the guard adds to a short Trainer.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, paths: RunPaths, owner: type) -> Path:
        return paths.directory / self._name


class RunPaths:
    """The files of one run directory, or of a training or a rank within one. Asking for a path creates nothing."""

    journal = _NamedPath(JOURNAL)
    record = _NamedPath("run.json")
    totals = _NamedPath(".totals.json")
    owner = _NamedPath(".owner.json")
    requests = _NamedPath(".requests")
    report = _NamedPath("report.html")
    supervisor_lock = _NamedPath("supervisor.lock")
    trainer_lock = _NamedPath("trainer.lock")
    writer_lock = _NamedPath("writer.lock")
    fingerprints = _NamedPath(".fingerprints")
    diverged = _NamedPath("diverged.h5")
    script_unfinished = _NamedPath("script-unfinished")
    replay = _NamedPath(".replay")
    ledger = _NamedPath(".ledger.jsonl")
    drafts = _NamedPath(".drafts")
    kept_files = _NamedPath(".kept-files")
    rescued = _NamedPath("rescued")
    children = _NamedPath("children")
    products = _NamedPath(".products")
    transcript = _NamedPath(".transcript")
    fresh_caches = _NamedPath("fresh-caches")

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)

    def holds_run(self) -> bool:
        return os.path.lexists(self.journal) or os.path.lexists(self.record)

    def checkpoint(self, iteration: int) -> Path:
        return self.directory / f"checkpoint-{iteration}.h5"

    def checkpoints(self) -> list[tuple[int, Path]]:
        """Return the checkpoints with their iterations, the earliest first."""
        return self._numbered(r"checkpoint-(\d+)\.h5")

    def saved_states(self) -> list[Path]:
        """Return the checkpoints, the newest first. A training that diverged before the first has only its end."""
        return [path for _, path in reversed(self.checkpoints())] or [self.diverged]

    def constant(self, digest: str) -> Path:
        """Return the file of a large array that the checkpoints share."""
        return self.directory / f"constant-{digest}.h5"

    def constants(self) -> list[Path]:
        return [self.directory / match[0] for match in self._matching(r"constant-[0-9a-f]{16}\.h5")]

    def partial_checkpoints(self) -> list[Path]:
        """Return the files that a writer left when it was killed."""
        return [path for _, path in self._numbered(r"\.checkpoint-(\d+)\.h5.*")]

    def training(self, number: int) -> Path:
        """Return the directory of the script's first Trainer or loop, its second, and so on."""
        return self.directory if number == 1 else self.directory / f"trainer-{number}"

    def trainings(self, after: int = 0) -> list[Path]:
        """Return the directories of the trainings that exist, in order."""
        return [self.training(number) for number in self.training_numbers() if number > after]

    def training_numbers(self) -> list[int]:
        return [1, *sorted(int(match[1]) for match in self._matching(r"trainer-(\d+)"))]

    def rank(self, number: int) -> Path:
        return self.directory / f"rank-{number}" if number else self.directory

    def ranks(self) -> list[Path]:
        return [self.directory, *(path for _, path in self._numbered(r"rank-(\d+)"))]

    def crash_folder(self, stamp: str, pid: int) -> Path:
        return self.directory / f"crash-{stamp}-{pid}"

    def crash_folders(self) -> list[Path]:
        """Return the crash folders, the oldest first."""
        return sorted(path for path in self.directory.glob("crash-*") if path.is_dir())

    def process_record(self, host: str, pid: int) -> Path:
        return self.directory / f".running-{host}-{pid}"

    def process_records(self) -> list[tuple[str, int]]:
        """Return the host and pid of each process that has a record here."""
        return [(match[1], int(match[2])) for match in self._matching(r"\.running-(.*)-(\d+)")]

    def requested_stacks(self, host: str, pid: int) -> Path:
        return self.directory / f"stacks-{host}-{pid}.txt"

    def set_aside(self, label: str, *, nested: bool = False, only_checkpoints: bool = False) -> Path | None:
        """Move all that a run has left here into a new `<label>-<n>`, and return that. None if it left nothing.

        The user's files stay, as do locks, runs set aside earlier, and the calling process's own record. Later
        trainings and ranks go along only if `nested`. `only_checkpoints` is for a directory whose journal belongs to
        the live run.
        """
        kinds = [_CHECKPOINTS]
        if not only_checkpoints:
            kinds += [_RECORDS, _REPLAY]
        if nested:
            kinds.append(_NESTED)
        me = platform.node(), os.getpid()
        own = self.process_record(*me).name, self.requested_stacks(*me).name
        names = [match[0] for kind in kinds for match in self._matching(kind) if match[0] not in own]
        if not names:
            return None
        target = self.new_folder(label)
        for name in names:
            (self.directory / name).rename(target / name)
        return target

    def new_folder(self, label: str) -> Path:
        """Make an empty folder with the first free name of the form `<label>-<n>`."""
        candidates = (self.directory / f"{label}-{number}" for number in itertools.count(1))
        folder = next(path for path in candidates if not path.exists())
        folder.mkdir()
        return folder

    def _numbered(self, pattern: str) -> list[tuple[int, Path]]:
        return sorted((int(match[1]), self.directory / match[0]) for match in self._matching(pattern))

    def _matching(self, pattern: str | re.Pattern[str]) -> list[re.Match[str]]:
        try:
            names = sorted(os.listdir(self.directory))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        return list(filter(None, map(re.compile(pattern).fullmatch, names)))


def is_ours(name: str) -> bool:
    """Return whether a run left this entry of its directory, which may also hold the user's files."""
    return any(kind.fullmatch(name) for kind in (_CHECKPOINTS, _RECORDS, _REPLAY, _NESTED, _SET_ASIDE))


def put_back(aside: Path) -> None:
    """Undo `set_aside`."""
    for path in aside.iterdir():
        path.replace(aside.parent / path.name)
    aside.rmdir()


def default_directory(out: str | os.PathLike[str] = "result") -> Path:
    """Return the run directory of a script that uses the library, in its Trainer's `out`."""
    return Path(out, "guard")


def run_directory_at(path: Path) -> Path:
    """Return the run directory that a user means by `path`, which is either that or a Trainer's `out`."""
    here = RunPaths(path)
    is_out = default_directory(path).is_dir() and not (here.journal.exists() or here.checkpoints())
    return default_directory(path) if is_out else path
