"""Checks for an evaluation that never ends, and for one that runs in training mode."""

from __future__ import annotations

import ast
import inspect
import textwrap
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable

import chainer
from chainer.training import extensions

from ....core.source.names import last_name
from . import prediction, probes, user_lines
from .check import MistakeCheck, Watched

# Scoring counts as an evaluation if it covers as many samples as this many training batches.
_MIN_EVALUATED_BATCHES = 3
# An evaluation is only believed after this many steps in a row that threw no graph away.
_MIN_PLAIN_STEPS = 2
# How many forward passes are followed between two backward passes.
_MAX_PASSES = 1000


class EndlessEvaluation(MistakeCheck):
    """Warns of an Evaluator that reads its iterator to the end, although that iterator repeats for ever."""

    name = "endless-evaluation"

    def started(self) -> None:
        self.is_done = True
        if self.watched.trainer is None:
            return
        for name, entry in self.watched.trainer._extensions.items():
            if isinstance(entry.extension, extensions.Evaluator):
                self._look_at(name, entry.extension)

    def _look_at(self, name: str, evaluator: extensions.Evaluator) -> None:
        iterators = getattr(evaluator, "_iterators", None)
        if not isinstance(iterators, dict):
            return
        iterator = iterators.get("main")
        if getattr(iterator, "repeat", False) is True and _reads_to_the_end(evaluator):
            self.warn(
                user_lines.mentioning(rf"(?<!class )\b{type(evaluator).__name__}\("),
                f"the extension {name!r} will never finish, because its iterator repeats. "
                f"Make that {type(iterator).__name__} with repeat=False.",
            )


def _reads_to_the_end(evaluator: extensions.Evaluator) -> bool:
    """Return whether the evaluator surely exhausts its iterator. A subclass may take a fixed number of batches."""
    if type(evaluator).__call__ is not extensions.Evaluator.__call__ or "evaluate" in vars(evaluator):
        return False
    evaluate = type(evaluator).evaluate
    if evaluate.__module__.partition(".")[0] in ("chainer", "chainercv"):
        return True
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(evaluate)))
    except (OSError, SyntaxError, TypeError):  # Its source is missing, or is Python 2.
        return False
    nodes = list(ast.walk(tree))
    if any(last_name(node) in ("islice", "next", "zip") for node in nodes):
        return False
    return any(map(_is_unbroken_loop_over_iterator, nodes))


def _is_unbroken_loop_over_iterator(node: ast.AST) -> bool:
    if not isinstance(node, ast.For) or getattr(node.iter, "id", "") not in ("it", "iterator"):
        return False
    return not any(isinstance(inner, (ast.Break, ast.Return)) for inner in ast.walk(node))


@dataclass
class _Pass:
    """A forward pass: some layers in training mode, and then some scores."""

    layers: int = 0
    # This is 0 until the pass has been scored.
    samples: int = 0
    # Weak references to some nodes of its graph.
    nodes: list[Callable[[], Any]] = field(default_factory=list)

    def is_thrown_away(self) -> bool:
        return all(node() is None for node in self.nodes)


class TrainingModeEvaluation(MistakeCheck):
    """Warns if, between two backward passes, several batches were scored in training mode and then thrown away.

    Truncated backpropagation keeps its graphs, and a GAN's samples aren't scored. Monte Carlo dropout asks for
    training mode by name, scores the same labels again, or makes several passes for one score.
    """

    name = prediction.NAME

    def __init__(self, watched: Watched) -> None:
        super().__init__(watched)
        # The last pass that was backpropagated.
        self._training_pass: _Pass | None = None
        self._plain_steps = 0
        self._forget_passes()

    def _forget_passes(self) -> None:
        self._passes = [_Pass()]
        self._scored_samples = 0
        self._last_labels: Callable[[], Any] = lambda: None
        # The line that was running when enough samples had been scored for an evaluation.
        self._prefix: str | None = None

    def used_training_mode(self, x: object) -> None:
        if probes.is_mode_chosen():
            self.is_done = True
        elif len(self._passes) < _MAX_PASSES:
            if self._passes[-1].samples:
                self._passes.append(_Pass())
            current = self._passes[-1]
            current.layers += 1
            current.nodes = _node_of(x)

    def scored(self, score: chainer.Variable, labels: object) -> None:
        if probes.is_mode_chosen():
            self.is_done = True
            return
        current = self._passes[-1]
        if not current.layers or len(self._passes) >= _MAX_PASSES:
            return
        current.nodes += _node_of(score)
        if not current.samples:
            self._count_samples(current, getattr(labels, "raw_array", labels))

    def _count_samples(self, current: _Pass, labels: object) -> None:
        shape = getattr(labels, "shape", None)
        current.samples = shape[0] if shape else 1
        if labels is not self._last_labels():
            self._scored_samples += current.samples
        allows_weak_references = bool(type(labels).__weakrefoffset__)
        self._last_labels = weakref.ref(labels) if allows_weak_references else lambda: None
        if self._prefix is None and self._is_enough_for_evaluation(self._scored_samples):
            self._prefix = user_lines.running(skipping=("forward", "__call__"))

    def _is_enough_for_evaluation(self, samples: int) -> bool:
        return self._training_pass is not None and samples >= _MIN_EVALUATED_BATCHES * self._training_pass.samples

    def before_backward(self) -> None:
        scored = [each for each in self._passes if each.samples]
        thrown_away = [each for each in scored if each.is_thrown_away()]
        if self._training_pass and self._prefix is not None and self._plain_steps >= _MIN_PLAIN_STEPS:
            # A pass with more layers than the training's own has run the model several times for one score.
            samples = sum(each.samples for each in thrown_away if each.layers <= self._training_pass.layers)
            if self._is_enough_for_evaluation(samples):
                self.warn(
                    self._prefix,
                    "this evaluation runs dropout or batch normalisation in training mode, which distorts its scores. "
                    "Put it inside `with chainer.using_config('train', False):`.",
                )
        if thrown_away:
            self._plain_steps = 0
        else:
            self._plain_steps += 1
        if scored and not scored[-1].is_thrown_away():
            self._training_pass = scored[-1]

    def after_backward(self) -> None:
        self._forget_passes()

    def stepped(self, count: int) -> None:
        self.is_done = self._training_pass is None and count >= _MAX_PASSES


def _node_of(value: object) -> list[Callable[[], Any]]:
    """Return a weak reference to a Variable's node in a list, or an empty list for a plain array."""
    node = getattr(value, "_node", None)
    if node is None:
        return []
    return [weakref.ref(node)]
