"""Exports a model that keeps a state between calls, such as one step of a language model with `L.LSTM`.

ONNX has no memory between runs. So the state becomes more inputs, such as `state.lstm.h`, and the state after the step
becomes more outputs, such as `next.state.lstm.h`. The caller starts with zeros, and passes each step's state on.
"""

from __future__ import annotations

import functools
import random
from typing import Any, Sequence

import numpy

from .._errors import GuardError
from . import arrays, checking, tracing
from .graph import Arrays
from .link_state import NUMBERS, StateAttribute
from .model import NEXT_STATE, ModelFunction, arrays_in

# A counter is tried with the values that it has after this many calls. A schedule may begin to act only late.
_MUCH_LATER_CALLS = (1001, 1000001)
_LATER_CALLS = (2, 3, *_MUCH_LATER_CALLS)
# How many calls are made without putting the script's variables back, to see whether they matter.
_CALLS_IN_A_ROW = 10
_MAX_NAMED = 5


def refuse_counters(model: ModelFunction) -> None:
    """Raise GuardError if the outputs depend on a plain number that each call changes, as with `self.t += 1`.

    The model must just have been called. A counter that only serves a log is harmless. So is a flag that only marks
    the first call of a model with a state, since a state of zeros marks that call in ONNX.
    """
    counted = model.counted
    written = model.written

    def outputs_with(numbers: list[StateAttribute]) -> Arrays:
        outputs = model({name: array.copy() for name, array in model.inputs.items()}, [*written, *numbers])
        return {name: array for name, array in outputs.items() if not name.startswith(NEXT_STATE)}

    if not counted:
        return
    first = outputs_with([])
    if not checking.are_same(outputs_with([]), first):
        return  # The model is random, or has a state elsewhere. The comparison of its graphs names that line.
    for counter in counted:
        results = []
        goes_back = False
        for value in _later_values(counter):
            try:
                results.append(outputs_with([counter._replace(after=value)]))
            except Exception:  # The model refuses such a value, so there is nothing to compare.
                continue
            goes_back |= all(each.name != counter.name for each in model.counted)
        if all(checking.are_same(outputs, first) for outputs in results):
            continue
        marks_first_call = not goes_back and all(checking.are_same(outputs, results[0]) for outputs in results)
        if not (marks_first_call and find_state(model)[0]):
            raise GuardError(
                f"{model.call.name} can't be exported: the call changes the plain number "
                f"{type(counter.link).__name__}.{counter.attribute}, and the next result depends on it. ONNX would "
                "keep one value for ever. Pass that number to the call as an array, or keep it in a Variable."
            )


def refuse_state_in_script(model: ModelFunction) -> None:
    """Raise GuardError if the outputs depend on a variable of the script that an earlier call has changed.

    The model must just have been called. A table that the first call builds is harmless.
    """
    changed = model.call.script_state.changed_names()
    if not changed:
        return
    state = [*model.written, *model.counted]
    random_states = random.getstate(), numpy.random.get_state()
    later = [_try_call(model, state, random_states, rewinds=False) for _ in range(_CALLS_IN_A_ROW)]
    later_numbers = model.call.script_state.changed_numbers()
    first = _try_call(model, state, random_states, rewinds=True)
    if first is None:
        return
    if not all(_are_same(each, first) for each in later):
        raise _depends_on(model, changed)
    for calls in _MUCH_LATER_CALLS:
        if not model.call.script_state.advance_counters(calls, later_numbers):
            return
        late = _try_call(model, state, random_states, rewinds=False)
        # The model may refuse such a count, as when it indexes a log with it. Then there is nothing to compare.
        if late is not None and not _are_same(late, first):
            raise _depends_on(model, changed)
        _try_call(model, state, random_states, rewinds=True)


def check_set_up(model: ModelFunction) -> list[str]:
    """Raise GuardError if the script's first call gives another result than the exported one. Return any warnings.

    This repeats the call's set-up, which may damage the model. So it must come after all else.
    """
    names = model.call.set_up_names
    if not names:
        return []
    random_states = random.getstate(), numpy.random.get_state()
    exported = _try_call(model, (), random_states, rewinds=True)
    model.call.entry_state.restore()
    first = _try_call(model, (), random_states, rewinds=False)
    if exported is None or _are_same(first, exported):
        return []
    model.call.entry_state.restore()
    again = _try_call(model, (), (random.getstate(), numpy.random.get_state()), rewinds=False)
    if first is not None and _are_same(again, first):
        raise _depends_on(model, names)
    return [
        f"WARNING: the first call changes the script's {', '.join(names[:_MAX_NAMED])}, in a set-up that can't be "
        "repeated. The export computes what the later calls do. Whether the first does the same wasn't checked."
    ]


def _try_call(
    model: ModelFunction, state: Sequence[StateAttribute], random_states: tuple[Any, Any], *, rewinds: bool
) -> Arrays | None:
    """Return the model's outputs for other values than the script's, or None if it refuses those.

    Other values show whether the first call has kept something of its input.
    """
    random.setstate(random_states[0])
    numpy.random.set_state(random_states[1])
    inputs = {name: _other_values(array) for name, array in model.inputs.items()}
    try:
        outputs = model(inputs, state, rewinds=rewinds)
    except Exception:  # The model's own code may raise anything.
        return None
    # An output may be a view of an array that the next call writes to.
    return {name: array.copy() for name, array in outputs.items() if not name.startswith(NEXT_STATE)}


def _are_same(outputs: Arrays | None, expected: Arrays) -> bool:
    return outputs is not None and outputs.keys() == expected.keys() and checking.are_same(outputs, expected)


def _depends_on(model: ModelFunction, names: Sequence[str]) -> GuardError:
    return GuardError(
        f"{model.call.name} can't be exported: the call changes the script's {', '.join(names[:_MAX_NAMED])}, "
        "and the next result depends on that. ONNX would repeat the first call for ever. Make that change before "
        "the call, or pass the value to the call as an array."
    )


def _other_values(array: numpy.ndarray) -> numpy.ndarray:
    if array.dtype.kind == "f":
        return numpy.asarray(array * 0.75, array.dtype)
    return numpy.roll(array, 1)


def _later_values(counter: StateAttribute) -> list[object]:
    if not isinstance(counter.before, NUMBERS) or isinstance(counter.after, bool):
        return [counter.after]
    step = counter.after - counter.before
    return [counter.after, *(counter.before + step * calls for calls in _LATER_CALLS)]


def find_state(model: ModelFunction) -> tuple[list[StateAttribute], bool]:
    """Return the attributes that the model's last call wrote and a next one reads, and whether a call is one step.

    The other kind of call runs over a whole sequence, and so uses the recurrent layer's weights several times. A state
    comes with the constants and plain numbers that the call has set, such as a flag, for later steps to see.
    """
    if not model.written:
        return [], False
    tracing.record(model, model.inputs, {})  # This shows which of the written arrays come from the input.
    written = model.written
    numbers = model.counted
    inputs = dict(model.inputs)
    for each in written:
        inputs.update(arrays.plain(arrays_in(each.after, each.name)))
    unchanged: set[str] = set()

    def second_call(inputs: Arrays) -> Arrays:
        outputs = model(inputs, [*written, *numbers])
        unchanged.update(name for name, array in inputs.items() if outputs.get(NEXT_STATE + name) is array)
        return {name: array for name, array in outputs.items() if not name.startswith(NEXT_STATE)}

    recording = tracing.record(second_call, inputs, {})
    state = []
    constants = []
    for each in written:
        values = arrays_in(each.after, each.name)
        # A first call often makes a table or a mask, and keeps it for the others.
        is_constant = values.keys() <= unchanged and not arrays.traced_in(values)
        if is_constant:
            constants.append(each._replace(is_constant=True))
        elif recording.graph.inputs.keys() & values.keys():
            state.append(each)
    if not state:
        return [], False
    uses = [recording.parameter_uses.get(id(parameter), 0) for each in state for parameter in each.link.params()]
    return state + constants + numbers, max(uses, default=0) <= 1


class RecurrentStep:
    """A model's call, with its state among the inputs and outputs."""

    def __init__(self, model: ModelFunction, state: Sequence[StateAttribute], first_outputs: Arrays) -> None:
        self._model = model
        self._state = state
        self._first_state: Arrays = {}
        for each in state:
            if each.is_constant:
                continue
            before = arrays_in(each.before, each.name)
            for name, after in arrays.plain(arrays_in(each.after, each.name)).items():
                self._first_state[name] = before.get(name, numpy.zeros_like(after))
        self.inputs = {**model.inputs, **self._first_state}
        # `L.GRU` without a state leaves out its recurrent biases too, so zeros don't give its first step.
        from_zeros = model({name: array.copy() for name, array in self.inputs.items()}, state)
        known = {NEXT_STATE + name for name in self._first_state}
        if added := [name for name in from_zeros if name.startswith(NEXT_STATE) and name not in known]:
            raise GuardError(
                f"{model.call.name} can't be exported: its state grows with each call ({added[0]} is new), and ONNX "
                "has a fixed set of inputs. Export a call that is given the whole sequence."
            )
        differences = [checking.difference(name, from_zeros[name], array) for name, array in first_outputs.items()]
        self._first_step_differs = any(each.share > checking.TOLERANCE for each in differences)

    def __call__(self, inputs: Arrays) -> Arrays:
        later = self._model(inputs, self._state)
        if not self._first_step_differs:
            return later
        without_state = {name: array for name, array in inputs.items() if name not in self._first_state}
        first = self._model(without_state, [each._replace(after=each.before) for each in self._state])
        magnitude = functools.reduce(numpy.add, [abs(inputs[name]).sum() for name in self._first_state])
        return {name: numpy.where(magnitude == 0, first[name], later[name]) for name in later}
