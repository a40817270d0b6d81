"""Installs the repairs for old code in this process. `run`, `revive` and `%load_ext` all come through here.

Nothing here needs a supervisor, a run directory or Linux, and neither Chainer nor NumPy is imported.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from types import CodeType
from typing import Any, Callable, Sequence

from .._errors import GuardError
from ..core.patches import Change, Patch
from ..core.source import loading, source
from ..core.source.source import Source
from . import chainer, eras, open_choices, python314, restoring
from .arrays import widening
from .cpu import scope as cpu_scope
from .eras import LAST_CHAINER, Age, Era, ProjectEras, Release
from .substitutes import files, old_results

# The release of Chainer that this process imitates, once `install` has been called.
_imitated: Release | None = None
on_unknown_file: list[Callable[[str], None]] = []
"""Each is called before a file outside all projects is compiled, and may `install` a decision for its folder."""


def install(
    decision: ProjectEras, folder: str | None = None, more_passes: Sequence[Callable[[Source], bool]] = ()
) -> None:
    """Put a decision in force for the code under `folder`, or with None for all of the process's own code.

    It may be called again for another folder. `more_passes` also rewrite each file, and count only in the first call.
    """
    is_first = _imitated is None
    _imitate(decision.chainer)
    eras.enforce(decision, folder)
    if decision.decodes_text:
        from ..core import hash_order

        hash_order.text_is_unicode = True
    oldest = max(era.age for era in (decision.era, *decision.places.values()))
    if oldest is Age.OLD:
        files.restore_text()
    if oldest >= Age.NUMPY_1:
        old_results.install()
    if is_first:
        restoring.install()
        widening.install()
        open_choices.install()
        python314.install()
        loading.install(_settings_to_compile, functools.partial(_compile_file, more_passes))
        source.use_parser(_parse)
    if folder is None:
        _restore_process_defaults(decision.era)


def _restore_process_defaults(era: Era) -> None:
    """Restore the settings that exist once in a process. They follow the script, and `revive` leaves them alone."""
    Patch("plain-scalars", era.age >= Age.NUMPY_1, [Change("numpy", _print_scalars_plainly)]).install()
    Patch("object-text", era.age >= Age.NUMPY_1, [Change("pandas", old_results.keep_text_as_objects)]).install()
    python314.restore_forking(era)


def _print_scalars_plainly(numpy: Any) -> None:
    """Make a list that the script writes to a file hold 1.5, not np.float32(1.5)."""
    if not numpy.__version__.startswith("1."):
        numpy.set_printoptions(legacy="1.25")


def _imitate(release: Release) -> None:
    """Repair Chainer for a release. Its classes exist once in a process, so they can imitate only one old release."""
    global _imitated
    if _imitated is not None and release in (_imitated, LAST_CHAINER):
        return
    if _imitated not in (None, LAST_CHAINER):
        ours, theirs = ("{}.{}".format(*each) for each in (release, _imitated))  # type: ignore[misc]
        raise GuardError(
            f"this project is for Chainer {ours}, but this process already imitates Chainer {theirs} for another. "
            f'Use a process for each, or run both as one release with chainer="{theirs}".'
        )
    _imitated = release
    chainer.install(release, _is_for_old_chainer)


def _is_for_old_chainer(file: str) -> bool:
    era = eras.of_file(file)
    return era is not None and era.chainer < (7, 0)


def _settings_to_compile(file: str) -> tuple[Era, bool] | None:
    """Return a file's era and whether it runs with `--cpu`, or None to leave the file alone."""
    era = _era_to_compile(file)
    if era is None:
        return None
    return era, cpu_scope.covers_file(os.path.abspath(file))


def _era_to_compile(file: str) -> Era | None:
    file = os.path.abspath(file)
    for consider in on_unknown_file:
        if eras.decision_for(file) is None:
            consider(file)
    decision = eras.decision_for(file)
    if decision is not None and os.path.realpath(file) not in decision.places:
        _apply_settings(decision, os.path.realpath(file))
    return eras.of_file(file)


def _apply_settings(decision: ProjectEras, file: str) -> None:
    """Let chainer-guard.toml hold for a file that the survey couldn't find, such as one on a computed path."""
    from .project import settings

    flags = settings.Settings(decision.given_python, decision.given_chainer)
    era = decision.era.with_settings(*flags.or_else(settings.of_folder(Path(file).parent)))
    if era != decision.era:
        _imitate(era.chainer)
        decision.places[file] = era
        eras.of_file.cache_clear()


def _compile_file(
    more_passes: Sequence[Callable[[Source], bool]], data: bytes, path: Path, module: str, settings: tuple[Era, bool]
) -> CodeType | None:
    # The passes are slow to import, and a cached file doesn't need them.
    from .rewriting import compiling

    era, _ = settings
    return compiling.compile_file(data, path, module, era, more_passes)


def _parse(data: bytes, path: Path, module: str) -> Source:
    from .rewriting import parsing

    return parsing.parse(data, path, module)
