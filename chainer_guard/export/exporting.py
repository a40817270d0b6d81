"""Takes a model's call through the steps of an export, and says what came of it."""

from __future__ import annotations

import pickle
import random
import textwrap
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import chainer
import numpy

from .._errors import GuardError
from ..core.system.files import replacing
from . import batch, checking, recurrence, tracing, weights
from .calls import ModelCall, is_layer
from .checking import TOLERANCE, OnnxRunner, OutputDifference
from .graph import Arrays, ExportProblem, TensorType
from .link_state import NUMBERS
from .model import ModelFunction

# Made-up inputs only have to show a wrong graph. They are noise, to which a model may be far more sensitive than to
# the data that it was trained on, so rounding has more room here.
_MADE_UP_TOLERANCE = 10 * TOLERANCE

_TRAINING_FUNCTIONS = ("BatchNormalization", "Dropout", "Zoneout")
_MAX_NAMES_SHOWN = 8


def export(call: ModelCall, target: Path) -> list[str]:
    """Write the call as an ONNX file, and return the lines to show. A failure raises GuardError and writes nothing."""
    exporter = _Exporter(call)
    runner, difference = exporter.convert()
    exporter.check_inside_if_zero()
    exporter.check_set_up()
    try:
        with replacing(target) as file:
            file.write(runner.data)
    except OSError as error:
        raise GuardError(f"Can't write {target}: {error.strerror}.") from None
    return [
        f"Exported {call.name}, as called at {call.line}, to {target}",
        *_describe("input", runner.graph.inputs),
        *_describe("output", runner.graph.outputs),
        f"The largest difference between onnxruntime and Chainer, on the script's input, is {difference}.",
        *exporter.notes,
    ]


class _TrainingFunctionLog(chainer.FunctionHook):
    """Notes which of the functions that only training uses are applied."""

    name = "chainer-guard training functions"

    def __init__(self) -> None:
        self.names: set[str] = set()

    def forward_preprocess(self, function: Any, inputs: Any) -> None:
        name = type(function).__name__
        if name in _TRAINING_FUNCTIONS and getattr(function, "dropout_ratio", None) != 0:
            self.names.add(name)


class _Exporter:
    """One export. `notes` collects what the user should know about the result."""

    def __init__(self, call: ModelCall) -> None:
        self.notes: list[str] = []
        self._call = call
        self._model = ModelFunction(call)
        self._run: Callable[[Arrays], Arrays] = self._model
        self._inputs = self._model.inputs
        self._gives_zeros = False

    def convert(self) -> tuple[OnnxRunner, OutputDifference]:
        """Return the checked graph, and how far it is from Chainer on the script's input."""
        expected = self._predict()
        if expected is not None:
            recurrence.refuse_counters(self._model)
        if self._call.script_state.changed_names():
            self._run_plainly()
            recurrence.refuse_state_in_script(self._model)
        random_state = _random_state()
        real = self._record(self._inputs)
        if _random_state() != random_state:
            self.notes.append(
                "WARNING: the model draws random numbers even in test mode. They changed nothing in the trial runs. "
                "If they sometimes do, as when a layer is skipped by chance, the export leaves that out."
            )
        if expected is None:
            expected = real.outputs
        if self._expose_state(expected):
            real = self._record(self._inputs)
        expected = {**real.outputs, **expected}
        self._gives_zeros = not any(array.any() for array in expected.values())
        self._note_weights(real.parameter_uses)
        for name in self._model.arguments_with_hidden_arrays():
            self.notes.append(
                f"WARNING: the arrays inside the argument `{name}` keep the script's values. Only arrays and "
                "Variables, and those in lists, tuples and dictionaries, become inputs."
            )
        reason = "the input has no axis for one"
        if not real.graph.problems():
            self._check_unusual_inputs(real)
            reasons = []
            # An input that no output needs, such as the labels, must still fit the batch.
            needed_first = sorted(self._inputs, key=lambda name: name not in real.graph.inputs)
            for axes in batch.likely_axes({name: self._inputs[name] for name in needed_first}):
                try:
                    return self._with_free_batch(axes, expected)
                except (GuardError, batch.GraphsDiffer) as error:
                    reasons.append(str(error))
            reason = next(iter(reasons), reason)
        result = self._with_fixed_batch(real, expected)
        self.notes.append(f"WARNING: the batch size is fixed, at the script's own: {reason}.")
        return result

    def check_set_up(self) -> None:
        self.notes.extend(recurrence.check_set_up(self._model))

    def _predict(self) -> Arrays | None:
        """Run the model untraced, in test mode, and return its outputs. Return None if they are random."""
        outputs, used = self._run_plainly()
        if self._model.train:
            self._model.train = False
            as_in_script = outputs
            used_in_script = used
            outputs, used = self._run_plainly()
            is_random = bool(used - {"BatchNormalization"})
            if used != used_in_script or not (is_random or checking.are_same(outputs, as_in_script)):
                self.notes.append(
                    "WARNING: the script calls the model in training mode. The export is in test mode, with dropout "
                    "off and batch normalisation on its stored averages, so its results differ from the script's."
                )
        if self._model.returns_loss:
            self.notes.append("The call returns only its loss, so the output is the scores that go into that loss.")
        if "BatchNormalization" in used:
            self.notes.append(
                "WARNING: the model itself asks for batch normalisation in training mode, and is exported so. "
                "A sample's result depends on the other samples in its batch."
            )
        if used - {"BatchNormalization"}:
            self.notes.append("WARNING: the model itself asks for dropout, which the export leaves out.")
            return None
        if not any(numpy.isfinite(array).any() for array in outputs.values()):
            raise GuardError(f"{self._call.name} returns only NaN or infinity, so an export can't be checked.")
        return outputs

    def _run_plainly(self) -> tuple[Arrays, set[str]]:
        try:
            with _TrainingFunctionLog() as log:
                outputs = self._model({name: array.copy() for name, array in self._inputs.items()})
        except (TypeError, ValueError) as error:
            if not self._model.was_on_gpu:
                raise
            summary = " ".join(str(error).split())
            raise GuardError(
                f"An export runs the model on the CPU, but this one seems to make GPU arrays by itself ({summary}). "
                "Add --cpu."
            ) from None
        return outputs, log.names

    def _expose_state(self, first_outputs: Arrays) -> bool:
        """Add the model's state to the inputs and outputs if a caller needs it. Return whether that was done."""
        state, is_one_step = recurrence.find_state(self._model)
        if not state:
            return False
        if not is_one_step and all(each.before is None for each in state if not isinstance(each.after, NUMBERS)):
            self.notes.append("Each run of the exported model starts a new sequence, as after reset_state().")
            return False
        step = recurrence.RecurrentStep(self._model, state, first_outputs)
        self._run = step
        self._inputs = step.inputs
        self.notes.append(
            "The model keeps a state between calls. Start each `state.*` input as the script does (with zeros, after "
            "reset_state()), and then give it the `next.state.*` output of the run before."
        )
        return True

    def _record(self, inputs: Arrays, keep_values: bool = False) -> tracing.Recording:
        return tracing.record(self._run, inputs, self._model.parameter_names(), keep_values)

    def _record_made_up(self, axes: batch.BatchAxes, size: int) -> tracing.Recording:
        try:
            with numpy.errstate(all="ignore"):
                return self._record(batch.made_up_inputs(self._inputs, axes, size))
        except Exception as error:  # The model's own code may raise anything.
            summary = " ".join(str(error).split())
            batch_text = f" in a batch of {size}" if axes else ""
            raise GuardError(
                f"the model fails on made-up inputs{batch_text} ({type(error).__name__}: {summary})"
            ) from None

    def _check_unusual_inputs(self, real: tracing.Recording) -> None:
        """Raise GuardError if the model has a case for other values, as with `x / max(float(x.max()), 1)`.

        Only the graphs are compared. The results of such inputs may overflow, and would say little.
        """
        problems = []
        with numpy.errstate(all="ignore"):
            for inputs in batch.unusual_inputs(self._inputs):
                try:
                    other = self._record(inputs)
                except Exception:  # The model refuses such values, so there is nothing to compare.
                    continue
                problems += batch.changing_constants(real.graph, other.graph)
        self._refuse_if_any(problems)

    def check_inside_if_zero(self) -> None:
        """Compare the values inside the model if its outputs are all zero, since a wrong graph may give those too."""
        if not self._gives_zeros:
            return
        origin = checking.first_to_differ(self._record(self._inputs, keep_values=True))
        if origin is not None:
            raise GuardError(
                f"The outputs are all zero, and before them onnxruntime differs from Chainer in {origin.function}, at "
                f"{origin.line}. Give the script an input for which the model has a result."
            )
        self.notes.append(
            "The outputs are all zero for the script's input, so each function's result was compared too."
        )

    def _with_free_batch(self, axes: batch.BatchAxes, expected: Arrays) -> tuple[OnnxRunner, OutputDifference]:
        small = self._record_made_up(axes, batch.SMALL)
        large = self._record_made_up(axes, batch.LARGE)
        if small.graph.problems() or small.outputs.keys() != expected.keys():
            raise GuardError("the model takes other steps for another batch size")
        runner = OnnxRunner(batch.free(small.graph, large.graph, axes), self._call.name)
        name, axis = next(iter(axes.items()))
        has_batch_outputs = any("batch" in kind.shape for kind in runner.graph.outputs.values())
        if axis != 0 and not (has_batch_outputs and small.parameter_uses):
            raise GuardError(f"axis {axis} of {name} isn't its batch")
        recordings = [small, large]
        real_size = self._inputs[name].shape[axis]
        if real_size <= batch.LARGE:
            recordings.append(self._record_made_up(axes, batch.LARGE + 1))
        difference = runner.worst(self._inputs, expected)
        made_up = max(runner.worst(each.inputs, each.outputs).share for each in recordings)
        if difference.share > TOLERANCE or made_up > _MADE_UP_TOLERANCE:
            raise GuardError("a graph for any batch size doesn't give Chainer's results")
        if real_size != 1:
            self._check_single_sample(runner, axes)
        return runner, difference

    def _check_single_sample(self, runner: OnnxRunner, axes: batch.BatchAxes) -> None:
        """Raise GuardError if the model treats a batch of one in a way of its own."""
        try:
            single = self._record_made_up(axes, 1)
        except GuardError:
            return  # Chainer has no result to compare with.
        if runner.worst(single.inputs, single.outputs).share > _MADE_UP_TOLERANCE:
            raise GuardError("a graph for any batch size doesn't give Chainer's results for a single sample")

    def _with_fixed_batch(self, real: tracing.Recording, expected: Arrays) -> tuple[OnnxRunner, OutputDifference]:
        problems = real.graph.problems()
        try:
            other = self._record_made_up({}, 0)
        except GuardError as error:
            self._refuse_if_any(problems)
            raise GuardError(f"An export can't be checked, because {error}.") from None
        self._refuse_if_any(problems + batch.changing_constants(real.graph, other.graph))
        if not real.graph.inputs:
            raise GuardError(f"The result of {self._call.name} doesn't depend on the arrays that it is given.")
        runner = OnnxRunner(real.graph, self._call.name)
        difference = runner.worst(self._inputs, expected)
        if difference.share > TOLERANCE:
            raise self._mismatch(difference, self._inputs, "the script's input", TOLERANCE)
        made_up = runner.worst(other.inputs, other.outputs)
        if made_up.share > _MADE_UP_TOLERANCE:
            raise self._mismatch(made_up, other.inputs, "a made-up input", _MADE_UP_TOLERANCE)
        return runner, difference

    def _refuse_if_any(self, problems: Sequence[ExportProblem]) -> None:
        if not problems:
            return
        lines = [f"{self._call.name} can't be exported:"]
        for problem in sorted(set(problems)):
            lines.append(f"  {problem.line}: {problem.message}")
            lines.append(textwrap.indent(problem.line.text(), " " * 6))
        lines.append("Compute those steps with other functions, or outside the model.")
        if self._call.inner_names:
            lines.append(f"--model can name a call inside this one: {_listed(self._call.inner_names)}.")
        raise GuardError("\n".join(lines))

    def _mismatch(self, difference: OutputDifference, inputs: Arrays, what: str, limit: float) -> GuardError:
        message = (
            f"The largest difference between onnxruntime and Chainer, on {what}, is {difference}. "
            f"The limit is {limit:g} of the scale."
        )
        origin = checking.first_to_differ(self._record(inputs, keep_values=True))
        if origin is not None:
            message += f"\nThe first result that differs is that of {origin.function}, at {origin.line}."
        return GuardError(message)

    def _note_weights(self, uses: Mapping[int, int]) -> None:
        """Warn of what suggests that this call isn't the one that the user means."""
        used = []
        unused_layers = []
        other_models = []
        for model in self._model.models:
            parameters = dict(model.namedparams(include_uninit=False))
            own = [each for each in parameters.values() if id(each) in uses]
            used += own
            if own:
                unused_layers += _unused_parts(model, uses)
            elif type(model) is not type(self._call.link) and not is_layer(model):
                other_models.append(type(model).__name__)
        if weights.are_initial(used):
            self.notes.append(
                "WARNING: these are the random weights that the model starts with. "
                "To export a trained model, name a script that loads its weights."
            )
        if unused_layers:
            self.notes.append(f"This call doesn't use these parts of the model: {_listed(unused_layers)}.")
        if other_models:
            self.notes.append(f"The script has other models, which --model can name: {_listed(other_models)}.")
        if (unused_layers or other_models) and self._call.outer_name:
            self.notes.append(
                f"To export the whole function that makes this call, give --model {self._call.outer_name}."
            )


def _random_state() -> bytes:
    return pickle.dumps([random.getstate(), numpy.random.get_state()])


def _unused_parts(model: chainer.Link, uses: Mapping[int, int]) -> list[str]:
    names = []
    for part in model.children():
        parameters = list(part.params())
        if parameters and not any(id(each) in uses for each in parameters):
            names.append(part.name)
    return names


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(map(str, names)))
    more = len(distinct) - _MAX_NAMES_SHOWN
    return ", ".join(distinct[:_MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _describe(role: str, tensors: Mapping[str, TensorType]) -> list[str]:
    return [f"  {role:6} {name}: {kind.dtype} ({', '.join(map(str, kind.shape))})" for name, kind in tensors.items()]
