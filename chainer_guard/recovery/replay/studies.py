"""Takes a restart back to the interrupted trial of an Optuna study that is stored in a database.

The database can't be put back, so `optimize` would begin new trials, and give them the old trials' checkpoints.
Instead the objective is first called with the values of each trial that had ended, which restores its training and
stores nothing. Then it gets the interrupted trial, and then as many new ones as are left.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterable

from ...core.patches import Patch, Stock, wrap
from . import interception
from .restart import Restart


class _Studies:
    """Records the trials that each call of `optimize` is given, and gives them to the same call in a restart."""

    def __init__(self, restart: Restart) -> None:
        self._restart = restart
        self._ledger = restart.ledger
        self._is_edited = restart.is_edited
        self._studies_made = 0
        self._calls = 0
        self._is_optimizing = False
        self._interrupted_id: int | None = None

    def creating(self, stock: Stock) -> Stock:
        """Wrap `create_study`, which would refuse the name that the first start has taken, or make up another."""

        def create_study(*arguments: Any, **options: Any) -> Any:
            if arguments or options.get("storage") is None or not interception.is_active:
                return stock(*arguments, **options)
            self._studies_made += 1
            name = dict(self._ledger.rows_of("study name")).get(self._studies_made)
            if name is not None and options.get("study_name") in (None, name):
                options.update(study_name=name, load_if_exists=True)
            study = stock(**options)
            self._write("study name", self._studies_made, study.study_name)
            return study

        return create_study

    def optimizing(self, stock: Stock) -> Stock:
        def optimize(study: Any, func: Stock, n_trials: int | None = None, *rest: Any, **options: Any) -> Any:
            is_in_memory = type(study._storage).__name__ == "InMemoryStorage"
            if is_in_memory or options.get("n_jobs", 1) != 1 or self._is_optimizing or not interception.is_active:
                return stock(study, func, n_trials, *rest, **options)
            self._calls += 1
            if not self._is_edited:  # The script may have subtracted the trials that it found in the database.
                n_trials = dict(self._ledger.rows_of("trials wanted")).get(self._calls, n_trials)
            self._write("trials wanted", self._calls, n_trials)
            ended = self._repeat_trials(study, func, options.get("callbacks") or ())
            if n_trials is not None:
                n_trials = max(n_trials - ended, 0)
            self._is_optimizing = True
            try:
                stock(study, func, n_trials, *rest, **options)
            finally:
                self._is_optimizing = False
            self._write("trials wanted", self._calls, 0)  # A time limit or `study.stop` may have ended it early.
            return None

        return optimize

    def _repeat_trials(self, study: Any, objective: Callable[[Any], object], callbacks: Iterable[Stock]) -> int:
        """Pass the trials that this call had ended, note the interrupted one, and return how many had ended."""
        numbers = {number for call, number in self._ledger.rows_of("trial") if call == self._calls}
        if not numbers:
            return 0
        study.sampler.reseed_rng()  # With a seed of the script's, it would propose the first trials again.
        trials = [trial for trial in study.trials if trial.number in numbers]
        ended = [trial for trial in trials if trial.state.is_finished()]
        for trial in ended:
            if self._has_ended_the_script(trial):
                self._complete(trial, study, objective)
                continue
            with contextlib.suppress(Exception):  # The study has the outcome, such as having been pruned.
                objective(_stand_in(trial, study))
            for callback in callbacks:
                with contextlib.suppress(RuntimeError):  # `study.stop` refuses to work outside of `optimize`.
                    callback(study, trial)
        if trials and not trials[-1].state.is_finished():
            self._interrupted_id = trials[-1]._trial_id
        return len(ended)

    def _has_ended_the_script(self, trial: Any) -> bool:
        key = [self._calls, trial.number]
        is_last = self._ledger.rows_of("trial")[-1] == key and key not in self._ledger.rows_of("trial completed")
        return is_last and trial.state.name == "FAIL" and bool(self._restart.trainings.interrupted)

    def _complete(self, failed: Any, study: Any, objective: Callable[[Any], Any]) -> None:
        """Finish a failed trial's training. Optuna never reopens a trial, so the result is stored as a new one."""
        import optuna

        stand_in = _stand_in(failed, study)
        result = objective(stand_in)
        values = list(result) if isinstance(result, (list, tuple)) else [result]
        completed = optuna.trial.create_trial(
            params=failed.params,
            distributions=failed.distributions,
            user_attrs=stand_in.user_attrs,
            values=[float(value) for value in values],
        )
        study.add_trial(completed)
        self._write("trial completed", self._calls, failed.number)

    def asking(self, stock: Stock) -> Stock:
        def ask(study: Any, *arguments: Any, **options: Any) -> Any:
            import optuna

            if self._interrupted_id is not None:
                trial = optuna.Trial(study, self._interrupted_id)
                self._interrupted_id = None
                return trial
            trial = stock(study, *arguments, **options)
            if self._is_optimizing:
                self._write("trial", self._calls, trial.number)
            return trial

        return ask

    def _write(self, *row: object) -> None:
        with interception.lock:
            self._ledger.add(*row)


def _stand_in(ended: Any, study: Any) -> Any:
    """Return a trial that gives an ended one's values, is pruned where that was, and stores nothing."""
    import optuna

    trial: Any = optuna.trial.FixedTrial(ended.params, ended.number)
    steps: list[int] = []
    trial.study = study
    trial.report = lambda value, step: steps.append(step)
    trial.should_prune = functools.partial(_was_pruned, ended, steps)
    return trial


def _was_pruned(ended: Any, reported_steps: list[int]) -> bool:
    return ended.state.name == "PRUNED" and max(reported_steps, default=0) >= (ended.last_step or 0)


def install(restart: Restart) -> None:
    studies = _Studies(restart)
    parts = [
        wrap("optuna.study:create_study", studies.creating),
        wrap("optuna.study:Study.optimize", studies.optimizing),
        wrap("optuna.study:Study.ask", studies.asking),
    ]
    Patch("Optuna's studies", True, parts).install()
