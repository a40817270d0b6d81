"""Decides which releases a script was written for, and hands that decision to each of its processes.

`run` calls `choose` once, which leaves the decision in the environment. Every Python that inherits it calls `install`
as it starts.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Sequence

from .._errors import GuardError
from ..core import hooks
from ..core.rundir import children, journal
from ..core.rundir.channel import ChildConfig
from ..core.source import loading, shell
from ..core.source.source import Source
from ..core.system.files import read_from, replacing
from ..legacy import reviving
from ..legacy.eras import Age, Era, ProjectEras, Release, subject_of
from . import shadowing

_VARIABLE = "CHAINER_GUARD_REPAIRS"
# Holds a shell job's script, its working directory and its flags, as JSON.
_SHELL_JOB_VARIABLE = "CHAINER_GUARD_SHELL_JOB"


def choose(words: Sequence[str], python: int | None, chainer: Release | None) -> None:
    """Decide the releases for `python WORDS`, and say so. `python` and `chainer` are the flags, if they were given."""
    folder = os.getcwd() if words[0] in ("-m", "-c") else os.path.dirname(os.path.realpath(words[0]))
    decision = _from_flags(words, python, chainer)
    added: list[str] = []
    if words[0] != "-c":
        try:
            decision, folder, added = _survey(words, python, chainer)
        except GuardError:
            raise
        except Exception as error:  # The script may well be one of today's.
            journal.say(
                f"WARNING: can't tell the script's releases ({error!r}). Name old ones with --python or --chainer."
            )
    _hand_on(python, chainer, folder, decision, added)


def pass_flags_on(script: str, python: int | None, chainer: Release | None) -> None:
    """Leave the flags for the Pythons that a shell script starts. Each of them decides the rest for itself."""
    os.environ[_SHELL_JOB_VARIABLE] = json.dumps([os.path.abspath(script), os.getcwd(), python, chainer])
    _hand_on(python, chainer, os.path.dirname(os.path.realpath(script)), _from_flags([script], python, chainer))


def is_python_2_project() -> bool:
    """Return whether the script that has started this Python is Python 2, or is a shell job with such a script."""
    return inherits_python_2() or bool(_shell_jobs_python_2())


def choose_for_python_2_code() -> None:
    """Have the modules that Python 2 code after `-c` imports mean what they do in the job's scripts."""
    if not inherits_python_2() and (handed := _shell_jobs_python_2()):
        os.environ[_VARIABLE] = handed


def _shell_jobs_python_2() -> str:
    """Return the decision for a shell job's first Python 2 script, as it is handed on, or "" if there is none.

    Few jobs need it. The first Python that does leaves it in the run directory for the others.
    """
    if _SHELL_JOB_VARIABLE not in os.environ:
        return ""
    kept = children.starts_folder(Path(ChildConfig.received().directory)) / ".python-2"
    if kept.exists():
        return read_from(kept, limit=1 << 30)
    script, folder, python, chainer = json.loads(os.environ[_SHELL_JOB_VARIABLE])
    handed = ""
    # The job may have removed its script, or filled the disk.
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        handed = _first_python_2(script, python, chainer and tuple(chainer))
        with replacing(kept, durable=False) as file:
            file.write(handed.encode())
    return handed


def _first_python_2(script: str, python: int | None, chainer: Release | None) -> str:
    from ..legacy.project import project

    commands = shell.python_commands(script)
    # In a job that has both `python` and `python2`, only the former's scripts show what `python` was.
    commands = [command for command in commands if command.program == "python"] or commands
    scripts = {subject_of(command.words): command.words for command in commands}
    for words in scripts.values():
        try:
            found = project.survey(words, python, chainer)
        except Exception:  # The script may not exist yet. If the job comes to it, its own Python says what is wrong.
            continue
        if found.decision.era.python == 2:
            return _as_handed(python, chainer, str(found.graph.folder), found.decision, found.graph.added_folders)
    return ""


def inherits_python_2() -> bool:
    return ProjectEras.from_json(_inherited()["decision"]).era.python == 2


def choose_for_child(words: Sequence[str]) -> None:
    """Decide for a Python that the script has started with these words, unless it runs the same script again.

    A script that only starts others, as a sweep does, shows nothing of what they were written for. So the child
    inherits only the flags. Code after `-c`, such as a spawned worker's, keeps its parent's decision.
    """
    inherited = _inherited()
    if words[0] != "-c" and subject_of(words) != inherited["decision"]["subject"]:
        chainer = inherited["chainer"] and tuple(inherited["chainer"])
        choose(words, inherited["python"], chainer)


def settle(recorded: dict[str, Any] | None, is_binding: bool) -> dict[str, Any]:
    """Return what a run is to record of the decision. If it takes up an earlier run's state, that one's decision holds.

    A commit or an edit may have changed the evidence since, and half a training must not change its meaning. A flag
    that contradicts the record is refused if that `is_binding`, and otherwise wins.
    """
    handed = _inherited()
    decision = ProjectEras.from_json(handed["decision"])
    kept = _as_recorded(recorded, decision) if recorded else None
    if kept is not None:
        flags = decision.given_python, decision.given_chainer
        is_overruled = flags[0] not in (None, kept.era.python) or flags[1] not in (None, kept.era.chainer)
        if is_overruled and is_binding:
            raise GuardError(
                f"the unfinished run began as {_describe(kept)}, and the flags ask for {_describe(decision)}. "
                "Leave them out to continue it, or add --fresh to start again."
            )
        if not is_overruled:
            if _differ(kept, decision):
                journal.say(
                    f"This run keeps the releases with which it began: {_describe(kept)}. A new one would decide "
                    "otherwise. Add --fresh for that."
                )
            decision = kept
            _hand_on(kept.given_python, kept.given_chainer, handed["folder"], kept, handed["added_folders"])
    return {"decision": decision.as_json(), "emulated": _emulated(decision)}


def _as_recorded(recorded: dict[str, Any], current: ProjectEras) -> ProjectEras | None:
    """Return the recorded decision, for where the project is now. None if it is damaged, or is another script's."""
    try:
        if os.path.basename(recorded["decision"]["subject"]) != os.path.basename(current.subject):
            return None
        kept = ProjectEras.from_json({**recorded["decision"], "subject": current.subject})
    except (KeyError, TypeError, ValueError):
        return None
    return kept._replace(places={**current.places, **kept.places}, installed=current.installed)


def _differ(kept: ProjectEras, current: ProjectEras) -> bool:
    """Return whether the two decisions give some file another meaning."""
    pairs = [(kept.era, current.era), *((kept.places[path], era) for path, era in current.places.items())]
    return any((old.python, old.chainer, old.age) != (new.python, new.chainer, new.age) for old, new in pairs)


def _describe(decision: ProjectEras) -> str:
    emulated = _emulated(decision)
    return ", ".join(f"{name} {release}" for name, release in emulated.items()) or "code of today"


def _emulated(decision: ProjectEras) -> dict[str, str]:
    """Return what the script runs as, where that isn't what is installed: {"Python": "2", "Chainer": "1.24"}."""
    releases = {}
    if decision.era.python == 2:
        releases["Python"] = "2"
    if decision.chainer < (7, 0):
        releases["Chainer"] = "{}.{}".format(*decision.chainer)
    if decision.era.age >= Age.NUMPY_1:
        releases["NumPy"] = "1"
    return releases


def install() -> None:
    """Put the inherited decision in force in this process."""
    if loading.is_script(sys.argv[0]):
        choose_for_child(sys.argv[:1])
    inherited = _inherited()
    sys.path.extend(inherited["added_folders"])
    if inherited["added_folders"]:
        hooks.after_import("pkg_resources", _add_own_versions)
    shadowing.install([inherited["folder"], *shadowing.folders_ahead()])
    reviving.install(ProjectEras.from_json(inherited["decision"]), more_passes=[_rewrite_loops])


def _add_own_versions(pkg_resources: ModuleType) -> None:
    """Let a package that we have put on the path ask for its own version, as if it were installed."""
    from ..legacy.substitutes.pkg_resources import add_checkouts

    add_checkouts(pkg_resources)


def _survey(words: Sequence[str], python: int | None, chainer: Release | None) -> tuple[ProjectEras, str, list[str]]:
    """Return the decision, the folder that Python will put first on `sys.path`, and those that we are to append."""
    from ..legacy.project import project

    found = project.survey(words, python, chainer)
    parents = _inherited()["decision"]["explanation"] if _VARIABLE in os.environ else ""
    if found.decision.explanation not in ("", parents):
        journal.say(found.decision.explanation)
    for path, error in found.graph.unreadable:
        # Python names a fault in the script itself at once. This one may not be imported for hours.
        if found.graph.sources and path in found.graph.required:
            cause = getattr(error, "msg", error)
            journal.say(f"WARNING: {path}:{getattr(error, 'lineno', 1)} will fail when it is imported: {cause}")
    for imported, folder in found.graph.packages_above:
        journal.say(f"The script imports the project's own {imported.top}, so {folder} is added to sys.path.")
    return found.decision, str(found.graph.folder), found.graph.added_folders


def _from_flags(words: Sequence[str], python: int | None, chainer: Release | None) -> ProjectEras:
    era = Era().with_settings(python, chainer)
    return ProjectEras(subject_of(words), era, {}, [], "", era.chainer, python, chainer)


def _hand_on(
    python: int | None, chainer: Release | None, folder: str, decision: ProjectEras, added_folders: Sequence[str] = ()
) -> None:
    os.environ[_VARIABLE] = _as_handed(python, chainer, folder, decision, added_folders)


def _as_handed(
    python: int | None, chainer: Release | None, folder: str, decision: ProjectEras, added_folders: Sequence[str]
) -> str:
    handed = {"python": python, "chainer": chainer, "folder": folder, "decision": decision.as_json()}
    return json.dumps({**handed, "added_folders": added_folders})


def _inherited() -> dict[str, Any]:
    return json.loads(os.environ[_VARIABLE])


def _rewrite_loops(source: Source) -> bool:
    # The pass is slow to import, and a cached file doesn't need it.
    from ..recovery.drivers.unedited import loops

    return loops.rewrite(source)
