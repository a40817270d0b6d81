"""Whole models: their state, their modes, and what is refused."""

import sys
import types

from chainer_guard import GuardError, models
from tests.export.exported import assert_close, assert_exports_for_any_batch, calls, export, exporting, floats, run

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest


@pytest.fixture
def path(tmp_path):
    np.random.seed(0)
    return tmp_path / "model.onnx"


def in_test_mode(function, *arguments):
    with chainer.using_config("train", False):
        return function(*arguments)


@pytest.mark.parametrize(
    ("network", "shape"), [(models.SVHNNet, (3, 16, 16)), (models.VoxResNet, (1, 8, 8, 8))], ids=["svhn", "voxresnet"]
)
def test_the_reference_models(network, shape, path):
    model = network(width=2)
    model(floats(4, *shape))  # This moves the running averages.
    assert_exports_for_any_batch(lambda x: model(x), path, shape)


class Reader(chainer.Chain):
    def __init__(self, layer):
        super().__init__(embed=L.EmbedID(9, 4), rnn=layer(4, 5), out=L.Linear(5, 3))

    def step(self, x):
        return self.out(self.rnn(self.embed(x)))

    def read(self, x):
        return F.stack([self.step(column) for column in x.T], axis=1)


def words(*shape):
    return np.random.randint(9, size=shape).astype("i")


def test_an_unrolled_lstm_starts_afresh_in_each_run(path):
    model = Reader(L.LSTM)
    assert "starts a new sequence" in export(model.read, path, words(1, 6))
    assert model.rnn.h is None
    x = words(4, 6)
    (y,) = run(path, x=x).values()
    assert_close(y, model.read(x))


@pytest.mark.parametrize("layer", [L.LSTM, L.GRU, L.StatefulPeepholeLSTM])
def test_one_step_of_a_recurrent_model_takes_and_gives_its_state(layer, path):
    model = Reader(layer)
    for parameter in model.params():
        parameter.array += floats(*parameter.shape) / 4  # A GRU's first step differs only if it has biases.
    export(model.step, path, words(1))
    names = ["state.rnn.h"] if layer is L.GRU else ["state.rnn.h", "state.rnn.c"]
    state = dict.fromkeys(names, np.zeros((4, 5), "f"))
    for x in words(3, 4):
        outputs = run(path, x=x, **state)
        assert_close(outputs["output"], model.step(x))
        state = {name: outputs[f"next.{name}"] for name in names}


def test_a_sequence_with_time_first_has_its_batch_on_axis_1(path):
    model = Reader(L.LSTM)

    def last(x):
        model.rnn.reset_state()
        return [model.step(row) for row in x][-1]

    assert "int32 (6, batch)" in export(last, path, words(6, 1))
    x = words(6, 4)
    assert_close(run(path, x=x)["output"], last(x))


@pytest.mark.parametrize("layer", [L.NStepBiLSTM, L.NStepGRU])
def test_a_list_of_sequences_keeps_its_sizes_and_says_so(layer, path):
    rnn = layer(2, 3, 4, 0.5)

    def encode(xs):
        return F.pad_sequence(rnn(*[None] * rnn.n_cells, xs)[-1], padding=-1)

    assert "batch size is fixed" in export(encode, path, [floats(2, 3), floats(4, 3)])
    xs = [floats(2, 3, seed=1), floats(4, 3, seed=2)]
    assert_close(run(path, **{"xs.0": xs[0], "xs.1": xs[1]})["output"], in_test_mode(encode, xs))


def test_of_a_call_that_returns_only_its_loss_the_scores_are_exported(path):
    layer = L.Linear(3, 4)
    report = export(lambda x, t: F.softmax_cross_entropy(layer(x), t), path, floats(2, 3), np.zeros(2, "i"))
    assert "returns only its loss" in report
    assert_close(run(path, x=floats(5, 3))["output"], layer(floats(5, 3)))


def test_arrays_in_any_dictionary_are_inputs_and_those_in_an_object_are_named(path):
    class State(dict):
        pass

    def step(state, options):
        return State(h=F.tanh(state["h"]) * options.scale)

    report = export(step, path, State(h=floats(1, 3)), types.SimpleNamespace(scale=floats(3)))
    assert "inside the argument `options`" in report
    assert_close(run(path, **{"state.h": floats(4, 3)})["output.h"], np.tanh(floats(4, 3)) * floats(3))


def test_a_padding_mask_follows_the_input(path):
    embed = L.EmbedID(9, 4, ignore_label=-1)

    def mean_vector(x):
        lengths = (x != -1).sum(axis=1, keepdims=True).astype("f")
        return F.sum(embed(x), axis=1) / lengths

    export(mean_vector, path, words(1, 3))
    x = np.array([[1, 2, -1], [3, -1, -1]], "i")
    assert_close(run(path, x=x)["output"], mean_vector(x))


def test_a_call_in_training_mode_is_exported_in_test_mode_and_leaves_the_averages(path):
    model = chainer.Sequential(L.Linear(3, 4), L.BatchNormalization(4), F.dropout)
    assert "calls the model in training mode" in export(lambda x: model(x), path, floats(5, 3), train=True)
    assert not model[1].avg_mean.any()
    assert_close(run(path, x=floats(2, 3))["output"], in_test_mode(model, floats(2, 3)))


@pytest.mark.parametrize(
    "last", [L.BatchRenormalization(3), F.rrelu, lambda h: h if chainer.config.train else F.softmax(h)]
)
def test_whatever_else_depends_on_the_mode_is_exported_in_test_mode(path, last):
    model = chainer.Sequential(lambda x: F.sin(x) - 1, last)
    assert "calls the model in training mode" in export(lambda x: model(x), path, floats(5, 3), train=True)
    assert_close(run(path, x=floats(2, 3))["output"], in_test_mode(model, floats(2, 3)))


def test_dropout_that_the_model_insists_on_is_left_out(path):
    def noisy(x):
        with chainer.using_config("train", True):
            return F.dropout(F.tanh(x))

    assert "asks for dropout" in export(noisy, path, floats(1, 30))
    assert_close(run(path, x=floats(2, 30))["output"], np.tanh(floats(2, 30)))


def test_a_loop_over_the_samples_fixes_the_batch_size(path):
    report = export(lambda x: F.stack([F.tanh(sample) for sample in x]), path, floats(4, 3))
    assert "float32 (4, 3)" in report and "batch size is fixed" in report


def test_a_size_that_is_no_line_through_two_batches_is_not_guessed(path):
    def pairs(x):
        return F.reshape(F.matmul(x, x, transb=True), (len(x) ** 2,))

    for size in (1, 2):
        assert "batch size is fixed" in export(pairs, path, floats(size, 3))


class Median(chainer.Function):
    def forward(self, inputs):
        return (np.sort(inputs[0], axis=1)[:, 1],)


def unexportable(x):
    h = F.tanh(x)
    print(float(h.data.max()), F.batch_inv(h))  # No output needs these.
    assert not np.isnan(h.data).any()
    peak = float(h.data.max())
    if peak > 2:
        print("This only shows", peak)
    volume = F.batch_det(h)  # BatchDet
    middle = Median()(h)  # Median
    if h.data.max() > 5:  # Python code acts on
        h = h / 2
    noisy = F.gaussian(h, h)  # random
    copied = np.frombuffer(h.data.tobytes(), "f").reshape(h.shape)
    return volume, middle, noisy, F.add(h, copied)  # can't be followed


def test_everything_that_cannot_be_exported_is_named_at_once_with_its_line(path):
    path.write_bytes(b"an earlier export")
    with pytest.raises(GuardError) as refusal:
        export(unexportable, path, floats(2, 3, 3))
    lines = str(refusal.value).splitlines()[1:-1]
    assert len(lines) == 10
    for problem, source in zip(lines[::2], lines[1::2]):
        assert problem.startswith("  test_models.py:")
        assert source.partition("# ")[2] in problem
    assert path.read_bytes() == b"an earlier export"


def announces_its_branch(x):
    if 5 < x.max() < 9:
        print("Scaling down.")
        x = x / 2
    return F.tanh(x)


def compares_in_numpy(x):
    return F.tanh(x / 2 if np.allclose(x, 7) else x)


@pytest.mark.parametrize("model", [announces_its_branch, compares_in_numpy])
def test_a_branch_that_no_trial_input_takes_is_refused(path, model):
    with pytest.raises(GuardError, match="Python code acts on values"):
        export(model, path, floats(2, 3))


def test_a_result_that_differs_is_refused_with_the_function_that_began_it(path):
    def unstable(x):
        h = F.tanh(x)
        rounding_errors = F.sigmoid(h) - (F.tanh(h / 2) + 1) / 2
        return F.relu(rounding_errors * 1e7)

    with pytest.raises(GuardError, match=r"largest difference(.|\n)*first result that differs.*test_models.py:\d+"):
        export(unstable, path, floats(4, 50))
    assert not path.exists()


def test_a_change_to_a_part_reaches_the_whole_even_if_the_script_s_input_needs_none(path):
    def capped(x):
        x[:, 1] *= 2
        first = x[:, 0]
        first[first > 100] = 100
        return F.identity(x)

    export(capped, path, floats(2, 3))
    x = floats(5, 3) * 1000
    assert_close(run(path, x=x)["output"], capped(x.copy()))


def branches_on_a_float(x):
    peak = float(x.max())
    if peak > 1:
        x = x / 255
    return F.tanh(x)


def peak_of(x):
    return float(x.max())


def has_a_narrow_case_on_a_later_line(x):
    half = peak_of(x) / 2
    y = F.tanh(x)
    if 1 < half <= 128:
        y = y / 255
    return y


def limits_a_huge_norm(x):
    norm = float((x * x).sum())
    return F.tanh(x) * min(1.0, 1e30 / (norm + 1))


def branches_after_a_message(x):
    if x.max() > 1:
        print("This must be an image of bytes.")
        x = x / 255
    return F.tanh(x)


def divides_by_a_float(x):
    return F.tanh(x / max(float(x.max()), 1))


def has_a_case_for_zeros(x):
    return F.tanh(x + 1 if np.allclose(x, 0) else x)


def masks_in_place(x):
    np.putmask(x, x < 0, 0)
    return F.tanh(x)


def changes_a_reshaped_view(x):
    flat = x.reshape(-1)
    np.maximum(flat, 0, out=flat)
    return F.tanh(x)


@pytest.mark.parametrize(
    "model",
    [
        branches_on_a_float,
        has_a_narrow_case_on_a_later_line,
        limits_a_huge_norm,
        branches_after_a_message,
        divides_by_a_float,
        has_a_case_for_zeros,
        masks_in_place,
        changes_a_reshaped_view,
    ],
)
def test_a_step_that_only_other_values_need_is_not_left_out(model, path):
    with pytest.raises(GuardError, match=r"can't be exported:\n  test_models.py:\d+"):
        export(model, path, np.random.rand(2, 3).astype("f"))
    assert not path.exists()


class Counting(chainer.Chain):
    def __init__(self, finish):
        super().__init__(layer=L.Linear(3, 3))
        self.finish = finish
        self.calls = 0
        self.history = []

    def step(self, x):
        self.calls += 1
        return self.finish(self, self.layer(x))


def averages_its_history(model, h):
    model.history.append(h)
    return sum(model.history) / len(model.history)


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        (lambda model, h: h / model.calls, "plain number Counting.calls"),
        (lambda model, h: h * 2 if model.calls > 500 else h, "plain number Counting.calls"),
        (averages_its_history, "state grows with each call"),
    ],
)
def test_a_state_that_onnx_cannot_carry_is_refused(finish, reason, path):
    with pytest.raises(GuardError, match=reason):
        export(Counting(finish).step, path, floats(2, 3))


def test_a_counter_that_changes_no_result_is_harmless_and_a_rare_draw_is_named(path):
    model = Counting(lambda _, h: h * 2 if np.random.rand() < 1e-12 else h)
    assert "draws random numbers" in export(model.step, path, floats(2, 3))
    assert model.calls == 0


class Recording(chainer.Chain):
    def __init__(self):
        super().__init__(layer=L.Linear(3, 3))
        self.best = 1e9
        self.worst = 0.0

    def step(self, x):
        h = self.layer(x)
        self.best = max(self.best, float(h.data.max()))
        if h.data.min() < self.worst:
            self.worst = float(h.data.min())
        return h

    def scaled(self, x):
        scale = self.best
        return self.step(x) / scale


def test_a_record_of_the_best_value_is_harmless_unless_the_call_reads_it(path):
    assert_exports_for_any_batch(Recording().step, path, (3,))
    with pytest.raises(GuardError, match=r"Python code acts on values.*\n *self.best = max"):
        export(Recording().scaled, path, floats(2, 3))


is_first = True
notes = dict.fromkeys(range(2000))  # A flag is noticed in a large container too.
scales = iter([2])


def first_time(seen=[]):  # noqa: B006
    seen.append(1)
    return len(seen) == 1


counts = [0]
sizes = {"width": 0}


class Stepping(chainer.Chain):
    is_new = True

    def __init__(self):
        super().__init__(layer=L.Linear(3, 3))
        self.first = True

    def differences(self, x):
        if self.first:
            self.scale = np.float32([1, 2, 3])
        change = x if self.first else x - self.previous
        self.first = False
        self.previous = x
        return self.layer(change * self.scale)

    def doubles_at_first(self, x):
        factor = 2 if self.first else 1
        self.first = False
        return self.layer(x * factor)

    def warms_up(self, x):
        counts[0] += 1
        return self.layer(x) * (self.late_scale if counts[0] > 5000 else 1)

    def measures_once(self, x):
        if not sizes["width"]:
            sizes["width"] = x.shape[1]
        return self.layer(x) / sizes["width"]

    def asks_a_global(self, x):
        global is_first
        factor = 2 if is_first else 1
        is_first = False
        return self.layer(x * factor)

    def asks_its_class(self, x):
        factor = 2 if Stepping.is_new else 1
        Stepping.is_new = False
        return self.layer(x * factor)

    def asks_a_helper(self, x):
        return self.layer(x * 2 if first_time() else x)

    def sets_itself_up(self, x):
        if "ready" not in notes:
            notes["ready"] = True
            self.layer.W.array *= 2
            self.table = np.float32([1, 2, 3])
        return self.layer(x * self.table)

    def reads_its_scale_once(self, x):
        if "scale" not in notes:
            notes["scale"] = next(scales)
        return self.layer(x * notes["scale"])

    def adds_a_layer(self, x):
        if "layer" not in notes:
            notes["layer"] = L.Scale(W_shape=3)
            self.layer.W.array *= 2
        return self.layer(notes["layer"](x))

    def asks_beside_an_iterator(self, x):
        factor = 1 if "asked" in notes or not scales else 2
        notes["asked"] = True
        return self.layer(x * factor)

    def keeps_a_table(self, x):
        if not hasattr(self, "table"):
            self.table = np.float32([1, 2, 3])
        return self.layer(x * self.table)


def export_as_it_is_called(method, path, x):
    """Export from inside the call, at its first Chainer function, as the command does."""
    reports = []

    def on_call(find_call):
        reports.append("\n".join(exporting.export(find_call(), path)))
        raise SystemExit

    tracer = sys.gettrace()
    with pytest.MonkeyPatch.context() as patch, chainer.using_config("train", False):
        patch.setattr(calls, "is_model_file", lambda file: file == __file__)
        patch.setattr(calls, "_function_of", lambda _: method.__func__)  # The frozen collector can't find it.
        patch.setattr(calls.threading, "settrace", lambda _: None)
        calls.CallWatcher(f"Stepping.{method.__name__}", on_call).install()
        try:
            with pytest.raises(SystemExit):
                method(x)
        finally:
            sys.settrace(tracer)
    return reports[0]


def test_a_first_call_that_differs_is_exported_with_the_later_ones(path):
    model = Stepping()
    export_as_it_is_called(model.differences, path, floats(2, 3))
    previous = np.zeros((2, 3), "f")
    for seed in range(3):
        x = floats(2, 3, seed=seed)
        outputs = run(path, **{"x": x, "state.previous": previous})
        previous = outputs["next.state.previous"]
        assert_close(outputs["output"], model.differences(x))


def test_a_first_call_flag_without_a_state_is_refused_and_a_kept_table_is_no_state(path):
    model = Stepping()
    with pytest.raises(GuardError, match=r"plain number Stepping\.first"):
        export_as_it_is_called(model.doubles_at_first, path, floats(2, 3))
    assert "state" not in export_as_it_is_called(model.keeps_a_table, path, floats(2, 3)).replace(str(path), "")


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("asks_a_global", "is_first"),
        ("asks_its_class", "Stepping.is_new"),
        ("asks_a_helper", "first_time"),
        ("asks_beside_an_iterator", "notes.asked"),
    ],
)
def test_a_first_call_flag_outside_the_links_is_refused(path, method, name):
    with pytest.raises(GuardError, match=f"changes the script's {name}"):
        export_as_it_is_called(getattr(Stepping(), method), path, floats(2, 3))


@pytest.mark.parametrize("late_scale", [1, 2])
def test_a_counter_outside_the_links_is_refused_if_it_acts_late(path, late_scale):
    counts[0] = 0
    model = Stepping()
    model.late_scale = late_scale
    if late_scale == 1:
        export_as_it_is_called(model.warms_up, path, floats(2, 3))
        assert_close(run(path, x=floats(5, 3))["output"], model.layer(floats(5, 3)))
    else:
        with pytest.raises(GuardError, match="changes the script's counts"):
            export_as_it_is_called(model.warms_up, path, floats(2, 3))


def test_a_number_that_only_the_first_call_sets_is_no_counter(path):
    model = Stepping()
    export_as_it_is_called(model.measures_once, path, floats(2, 3))
    assert_close(run(path, x=floats(5, 3))["output"], model.layer(floats(5, 3)) / 3)


def test_a_set_up_behind_a_global_flag_is_done_in_each_of_our_calls(path):
    model = Stepping()
    weights = model.layer.W.array.copy()
    export_as_it_is_called(model.sets_itself_up, path, floats(2, 3))
    assert_close(run(path, x=floats(5, 3))["output"], floats(5, 3) * np.float32([2, 4, 6]) @ weights.T)


@pytest.mark.parametrize("method", ["reads_its_scale_once", "adds_a_layer"])
def test_a_set_up_that_cannot_be_undone_is_done_once(path, method):
    model = Stepping()
    weights = model.layer.W.array.copy()
    said = export_as_it_is_called(getattr(model, method), path, floats(2, 3))
    assert_close(run(path, x=floats(5, 3))["output"], 2 * floats(5, 3) @ weights.T)
    assert ("set-up that can't be repeated" in said) == (method == "reads_its_scale_once")


def only_logs_a_float(x, train=False):
    mean = float(x.mean()) if not train else 0
    message = f"mean while predicting: {mean}" + str(mean)
    if np.isnan(mean):
        sys.stderr.write(message)
        sys.exit(1)
    return F.relu(x - 100)


def test_a_float_for_a_log_is_harmless_and_zeros_are_not_taken_as_proof(path):
    assert "each function's result was compared" in export(only_logs_a_float, path, floats(2, 3))
