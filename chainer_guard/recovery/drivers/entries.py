"""What the guard needs to know of each extension of a Trainer."""

from __future__ import annotations

import io
from typing import Any, Callable, Collection

import chainer
from chainer.training import Trainer, extensions

from ..._errors import GuardError
from ...core.rundir import events
from ...core.source.ownership import is_stock
from ..state.kinds import Unsavable, as_root, is_guards_extension
from ..state.scopes import Scope

_INTERVAL = chainer.training.triggers.IntervalTrigger
_STOCK_ATTRIBUTES = frozenset(
    {"updater", "stop_trigger", "observation", "reporter"}
    | {"_done", "_extensions", "_start_at", "_snapshot_elapsed_time", "_final_elapsed_time"}
)


def every_step(trainer: Any) -> bool:
    """Fire at every step. Chainer's own trigger for this asks the iterator for its epoch, twice."""
    return True


def never(trainer: Any) -> bool:
    return False


class TriggerProxy:
    """An object that is called in a trigger's place, and otherwise passes for it."""

    _trigger: Any
    _call: Callable[[], bool] | None
    """None once the script has replaced the trigger. It may still ask this one, as part of its new one."""

    def __init__(self, trigger: Any, call: Callable[[], bool]) -> None:
        vars(self).update(_trigger=trigger, _call=call)

    def __call__(self, trainer: Any) -> bool:
        if self._call is None:
            return bool(self._trigger(trainer))
        return self._call()

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._trigger, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_trigger"), name)


class ExtensionEntry:
    """One extension of a Trainer. `stock` is the Trainer's own entry for it."""

    def __init__(self, name: str, stock: Any) -> None:
        self.name = name
        self.stock = stock
        self.trigger = stock.trigger
        self.root = as_root(stock.extension)
        self.trigger_root = as_root(stock.trigger)
        self.called_at = -1
        """The iteration of its last call."""
        self._installed = stock.trigger
        """What we have given the Trainer as the trigger. If its entry has another, the script has put that there."""
        self._run: Callable[[], bool] | None = None
        self._take_extension()

    def _take_extension(self) -> None:
        self.extension = self.stock.extension
        kind = type(self.extension)
        self._evaluates = isinstance(self.extension, extensions.Evaluator)
        self._is_stock = is_stock(self.extension) or is_guards_extension(kind)
        self.is_stock_snapshot = self._is_stock and hasattr(self.extension, "autoload")
        self.may_draw_random_numbers = self._evaluates or not self._is_stock
        self.may_read_gradients = not (self._is_stock or self._evaluates) or "Statistics" in kind.__name__
        self._prints_the_log = kind is extensions.PrintReport and isinstance(self.extension._log_report, str)
        self._only_displays = self._prints_the_log or kind is extensions.ProgressBar
        self._log_interval = None
        """The trigger at which a LogReport or a PlotReport writes. Between those, it only gathers the reports."""
        if kind in (extensions.LogReport, extensions.PlotReport) and type(self.extension._trigger) is _INTERVAL:
            self._log_interval = self.extension._trigger

    def install(self, run: Callable[[], bool]) -> None:
        """Have the Trainer call `run` instead of the trigger."""
        self._run = run
        self._installed = self.stock.trigger = TriggerProxy(self.trigger, run)

    def follow_replacements(self) -> None:
        """Go on with any other extension or trigger that the script has put into the Trainer's entry."""
        if self.stock.extension is not self.extension:
            self._take_extension()
        trigger = self.stock.trigger
        if trigger is self._installed:
            return
        if isinstance(self._installed, TriggerProxy):
            vars(self._installed)["_call"] = None
        if isinstance(trigger, TriggerProxy):
            trigger = trigger._trigger
        self.trigger = self._installed = trigger
        if self._run is not None:
            self.install(self._run)

    def needs_sound_weights(self, updater: Any, on_gpu: bool) -> bool:
        """Return whether the weights have to be checked for NaN before this call, which may evaluate, save or log.

        A check makes Python wait for the GPU, so there an extension that runs at every step has to do without.
        """
        if self._only_displays:
            return False
        if self._log_interval is not None:
            return _is_due(self._log_interval, updater)
        if self.is_stock_snapshot or self._evaluates or not _fires_at_every_step(self.trigger):
            return True
        return not (self._is_stock or on_gpu)

    def prints_to(self, stream: object) -> bool:
        """Return whether this is a PrintReport that writes to that stream."""
        return self._prints_the_log and self.extension._out is stream

    def call_silently(self, trainer: Trainer) -> None:
        """Let a PrintReport pass over rows that it printed before a roll-back."""
        stream = self.extension._out
        self.extension._out = io.StringIO()
        try:
            self.extension(trainer)
        finally:
            self.extension._out = stream

    def forget_calls(self) -> None:
        """Forget the calls that a roll-back has undone."""
        self.called_at = -1
        if isinstance(self.extension, extensions.ProgressBar) and hasattr(self.extension, "_pbar"):
            # At an iteration that it has shown before, it would find a speed of 0, and divide by that.
            self.extension._pbar._recent_timing.clear()

    def report_one_last_time(self, trainer: Trainer) -> None:
        """Evaluate or write an entry of the log, whether or not that is due. Any other extension does nothing."""
        if self._evaluates:
            self.extension(trainer)
        elif isinstance(self.extension, extensions.LogReport):
            own_trigger = self.extension._trigger
            self.extension._trigger = every_step
            try:
                self.extension(trainer)
            finally:
                self.extension._trigger = own_trigger

    def ask_again(self, updater: Any) -> None:
        """Make an interval trigger answer as if it hadn't yet been asked about the last step."""
        if type(self.trigger) is _INTERVAL:
            self.trigger._previous_iteration = updater.iteration - 1
            self.trigger._previous_epoch_detail = updater.previous_epoch_detail or 0.0


def scopes_of(trainer: Trainer, entries: list[ExtensionEntry]) -> dict[str, Scope]:
    """Return what the run may change on a Trainer and on its entries, beside the objects that are roots."""
    return {
        "trainer": _trainer_scope(trainer),
        "triggers": _replacements_scope(entries, "trigger"),
        "extensions": _replacements_scope(entries, "extension"),
        "observers": _observers_scope(trainer),
    }


def _trainer_scope(trainer: Trainer) -> Scope:
    """Return the attributes that the script gives a Trainer, as in `trainer.best_loss = loss`, and a changed `out`."""
    attributes = vars(trainer)
    first_out = trainer.out

    def read() -> dict[str, Any]:
        values = {name: value for name, value in attributes.items() if name not in _STOCK_ATTRIBUTES}
        if trainer.out == first_out:  # A resume may be given another.
            del values["out"]
        return values

    def delete(name: str) -> None:
        attributes.pop(name, None)
        attributes.setdefault("out", first_out)

    return Scope(read, attributes.update, delete)


def _replacements_scope(entries: list[ExtensionEntry], attribute: str) -> Scope:
    """Return the triggers, or the extensions, that the run has put in place of the first ones, by entry."""
    by_name = {entry.name: entry for entry in entries}
    first = {entry.name: getattr(entry, attribute) for entry in entries}

    def read() -> dict[str, Any]:
        now = {entry.name: getattr(entry, attribute) for entry in entries}
        return {name: value for name, value in now.items() if value is not first[name]}

    def write(values: dict[str, Any]) -> None:
        for name in values.keys() & by_name.keys():
            setattr(by_name[name].stock, attribute, values[name])
            by_name[name].follow_replacements()

    return Scope(read, write, delete=lambda name: write({name: first[name]}))


def _observers_scope(trainer: Trainer) -> Scope:
    """Return the links that the run has added to the Trainer's reporter or renamed there, by their new names."""
    names = trainer.reporter._observer_names
    first = dict(names)

    def read() -> dict[str, Any]:
        added = {key: name for key, name in names.items() if first.get(key) != name}
        if not added:
            return {}
        optimizers = trainer.updater.get_all_optimizers().values()
        links = {id(link): link for optimizer in optimizers for link in optimizer.target.links()}
        unknown = Unsavable("the run has given the Trainer's reporter an observer that is no part of a model")
        return {name: links.get(key, unknown) for key, name in added.items()}

    def write(observers: dict[str, Any]) -> None:
        for name, observer in observers.items():
            if not isinstance(observer, Unsavable):
                trainer.reporter.add_observer(name, observer)

    def delete(name: str) -> None:
        for key in [key for key in names if names[key] == name]:
            if key in first:
                names[key] = first[key]
            else:
                del names[key]

    return Scope(read, write, delete)


def _is_due(interval: Any, updater: Any) -> bool:
    """Return whether an interval trigger would fire, without changing it."""
    if interval.unit == "epoch":
        return bool(updater.epoch_detail // interval.period != interval._previous_epoch_detail // interval.period)
    return bool(updater.iteration // interval.period != interval._previous_iteration // interval.period)


def _fires_at_every_step(trigger: Any) -> bool:
    return type(trigger) is _INTERVAL and trigger.period == 1 and trigger.unit == "iteration"


def speed_up_trigger(stock_entry: Any) -> None:
    """Give an extension that runs at every step a trigger that costs next to nothing."""
    if _fires_at_every_step(stock_entry.trigger):
        stock_entry.trigger = every_step


def by_priority(trainer: Trainer) -> list[tuple[str, Any]]:
    """Return the Trainer's own entries with their names, in the order in which it calls them."""
    return sorted(trainer._extensions.items(), key=lambda item: item[1].priority, reverse=True)


def names_among(entries: list[ExtensionEntry], wanted: Collection[str]) -> set[str]:
    """Return the Trainer's names for the extensions that `--tolerate` means, by those names or by their classes'."""
    aliases = {entry.name: {entry.name, type(entry.extension).__name__} for entry in entries}
    for name in sorted(set(wanted).difference(*aliases.values())):
        known = ", ".join(entry.name for entry in entries if not is_guards_extension(type(entry.extension)))
        events.warning(f"--tolerate {name}: this Trainer has no such extension. It has: {known}.", once=name)
    return {name for name, names in aliases.items() if names.intersection(wanted)}


def require_last(checkpoint: Any, entries: list[tuple[str, Any]]) -> None:
    position = next(index for index, (_, entry) in enumerate(entries) if entry.extension is checkpoint)
    for name, entry in entries[position + 1 :]:
        initialize = getattr(entry.extension, "initialize", None)
        if initialize and getattr(initialize, "__func__", None) is not chainer.training.Extension.initialize:
            raise GuardError(
                f"{name} would start after CrashCheckpoint has resumed, and could undo that. "
                "Add CrashCheckpoint without a `priority`.",
                kind="user-error",
            )


def reapply_shift(shift: Any, trainer: Any) -> None:
    """Set a schedule's hyperparameter again. A stock snapshot holds the schedule's position, but not that value."""
    if isinstance(shift, (extensions.MultistepShift, extensions.WarmupShift)):
        position = shift._t
        if position:
            shift._t = min(position, getattr(shift, "_warmup_iter", position)) - 1
            shift(trainer)
            shift._t = position
    elif is_stock(shift) and hasattr(shift, "_last_value"):
        shift.initialize(trainer)
    elif _is_invoked_before_training(shift, trainer):
        shift(trainer)
    elif _has_own(shift, "serialize") and _has_own(shift, "initialize"):
        # A schedule of the script's own. After the script's `load_npz`, this call too would follow the load.
        shift.initialize(trainer)


def _is_invoked_before_training(extension: Any, trainer: Any) -> bool:
    """Return whether Chainer 1 called the extension before the training, which was its way to initialize one."""
    entries = [entry for entry in trainer._extensions.values() if entry.extension is extension]
    return any(getattr(entry, "invoke_before_training", False) for entry in entries)


def _has_own(extension: Any, name: str) -> bool:
    method = getattr(extension, name, None)
    return method is not None and not is_stock(method) and not is_guards_extension(type(extension))
