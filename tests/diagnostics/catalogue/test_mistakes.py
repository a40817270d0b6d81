"""Mistakes that are really made in Chainer get the same advice live, from their traceback and from a Trainer's log."""

import contextlib
import io
import pickle
import subprocess
import traceback
import warnings

from chainer_guard.diagnostics.catalogue import diagnose_exception, diagnose_exit, is_fault_of_the_code, loading
from chainer_guard.diagnostics.catalogue.entry import ErrorText
from chainer_guard.diagnostics.faults.recording import record_fault
from chainer_guard.legacy.python2 import table as python2
from chainer_guard.legacy.rows import Kind
from chainer_guard.legacy.table import ROWS
from tests.diagnostics.logs import OUT_OF_MEMORY, explain, raised
from tests.support import python

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer.serializers import load_npz, save_npz
from chainer.training import extensions, triggers


def ones(*shape, dtype="f"):
    return np.ones(shape, dtype)


def trainer(*added, samples=8, label=0, model=None, optimizer=chainer.optimizers.SGD, stop=(1, "epoch"), data=None):
    data = [(ones(3), np.int32(label))] * samples if data is None else data
    optimizer = optimizer().setup(model or L.Classifier(L.Linear(3, 2)))
    updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 4), optimizer)
    return chainer.training.Trainer(updater, stop, extensions=list(added))


def load(saved, target):
    if isinstance(saved, chainer.training.Trainer):
        saved.run()
    save_npz("saved", saved)
    load_npz("saved", target)


def unfreeze():
    frozen, free = (trainer(optimizer=chainer.optimizers.Adam) for _ in range(2))
    frozen.updater.get_optimizer("main").target.disable_update()
    load(frozen, free)


def load_with_a_slash():
    save_npz("saved", L.Classifier(L.Linear(2, 2)))
    load_npz("saved", L.Linear(2, 2), path="/predictor/")


def mean_loss(sum_loss, count):
    return sum_loss / count


class NestedOutput(chainer.FunctionNode):
    def forward(self, inputs):
        return (inputs,)


def choose(size):
    if size == "small":
        units = 8
    return units


def best_before_validation():
    made = trainer()
    made.extend(lambda _: None, trigger=triggers.MinValueTrigger("validation/main/loss"))
    made.run()


def read_samples(read):
    trainer(data=chainer.datasets.TransformDataset(range(4), read)).run()


def assign_to_a_variable():
    hidden = F.relu(ones(2, 3))
    hidden[0] = 0


def lstm_keeps_state():
    lstm = L.LSTM(3, 2)
    lstm(ones(2, 3))
    lstm(ones(4, 3))


class SetsDevice(chainer.training.StandardUpdater):
    def __init__(self):
        self.device = -1


class Uninitialised(chainer.Chain):
    def __init__(self):
        with self.init_scope():
            self.layer = L.Linear(2, 2)


# The mistake, and words from its summary or its first cause.
MISTAKES = {
    "sum-of-other-shapes": (lambda: chainer.Variable(ones(1, 28)) + ones(1, 32), "another size"),
    "signature-in-dataset": (lambda: read_samples(lambda index: choose(index, 16000)), "signature has changed"),
    "features": (lambda: L.Linear(3, 2)(ones(4, 5)), "axis 1 of the input is 5, but should be 3"),
    "float64": (lambda: L.Linear(3, 2)(ones(4, 3, dtype="i")), "is a signed integer, but should be a float"),
    "mixed-floats": (lambda: F.mean_squared_error(ones(2), ones(2, dtype="d")), "astype(numpy.float32)"),
    "no-array": (lambda: F.sum(0), "neither an array nor a Variable"),
    "float-labels": (lambda: F.softmax_cross_entropy(ones(4, 2), ones(4)), "astype(numpy.int32)"),
    "float-ids": (lambda: L.EmbedID(3, 2)(ones(4)), "astype(numpy.int32)"),
    "one-hot": (lambda: F.softmax_cross_entropy(ones(4, 2), ones(4, 2, dtype="i")), "argmax"),
    "fewer-labels": (lambda: F.accuracy(ones(4, 2), ones(3, dtype="i")), "different numbers of samples"),
    "alpha-channel": (lambda: L.Convolution2D(3, 2, 1)(ones(1, 4, 8, 8)), "convert('RGB')"),
    "channels-last": (lambda: L.Convolution2D(3, 2, 1)(ones(1, 32, 32, 3)), "transpose(2, 0, 1)"),
    "no-batch": (lambda: L.Convolution2D(3, 2, 1)(ones(3, 8, 8)), "x[None]"),
    "odd-size": (lambda: F.concat([ones(1, 2, 8, 8), ones(1, 2, 7, 8)]), "multiple of"),
    "column": (lambda: F.mean_squared_error(ones(4, 1), ones(4)), "Reshape the target"),
    "reshape": (lambda: F.reshape(ones(4, 3), (5, -1)), "another image size or batch size"),
    "no-gradient": (lambda: (chainer.Variable(ones(2, 3)) ** 2).backward(), "F.sum"),
    "empty-crop": (lambda: ones(9, 9)[-2:4] + ones(6, 9), "negative index"),
    "other-lengths": (lambda: ones(7) + ones(5), "doesn't show which"),
    "mean-over-no-samples": (lambda: mean_loss(0.0, 0), "No samples"),
    "no-program": (lambda: subprocess.run(["absent-program"]), "program that the script starts"),
    "idle-extension": (lambda: trainer(chainer.training.Extension()).run(), "def __call__"),
    "weights-as-snapshot": (lambda: load(L.Linear(3, 2), trainer()), "only a model's weights"),
    "slash": (load_with_a_slash, "Remove the slash"),
    "lstm": (lstm_keeps_state, "reset_state"),
    "tiny-image": (lambda: L.Convolution2D(3, 2, 5)(ones(1, 3, 2, 2)), "too small"),
    "type-check-in-trainer": (lambda: trainer(model=L.Classifier(L.Linear(9, 2))).run(), "is 3, but should be 9"),
    "label-range": (lambda: trainer(label=7).run(), "n_class - 1"),
    "empty": (lambda: trainer(samples=0).run(), "dataset is empty"),
    "empty-by-iterations": (lambda: trainer(samples=0, stop=(3, "iteration")).run(), "dataset is empty"),
    "mean-of-nothing": (lambda: 1 / len([]), "No samples"),
    "uneven": (lambda: chainer.datasets.TupleDataset([1, 2], [1]), "differ in length"),
    "split": (lambda: chainer.datasets.split_dataset([1], 5), "fewer samples"),
    "adam": (
        lambda: trainer(extensions.ExponentialShift("lr", 0.5), optimizer=chainer.optimizers.Adam).run(),
        "'alpha'",
    ),
    "no-such-rate": (lambda: trainer(extensions.ExponentialShift("alpha", 0.5)).run(), "no such setting"),
    "no-link": (lambda: chainer.optimizers.SGD().setup([]), "chainer.Chain"),
    "no-setup": (lambda: chainer.optimizers.SGD().add_hook(chainer.optimizer.WeightDecay(1)), "setup(model)"),
    "unit": (lambda: trainer(stop=(1, "epochs")), "(number, 'epoch')"),
    "best": (best_before_validation, "before the Evaluator"),
    "no-log": (lambda: trainer(extensions.PrintReport(["epoch"])).run(), "LogReport()"),
    "no-classifier": (lambda: trainer(model=L.Linear(3, 2), data=[(ones(3), 0, 0, 0)] * 4).run(), "L.Classifier"),
    "no-forward": (lambda: chainer.Chain()(ones(1)), "Define forward"),
    "no-init": (Uninitialised, "super().__init__()"),
    "device": (SetsDevice, "Chainer 7"),
    "variable-twice": (lambda: chainer.Variable(chainer.Variable(ones(1))), "x.array"),
    "item-assignment": (assign_to_a_variable, "F.where"),
    "list": (lambda: chainer.Variable([1.0]), "numpy.asarray"),
    "float-size": (lambda: range(4 / 2), "//"),
    "old-pickle": (lambda: pickle.loads(b"U\x01\xe9."), "latin1"),
    "module": (lambda: read_samples(lambda _: __import__("absent_package")), "check --install"),
    "library-in-dataset": (lambda: read_samples(lambda _: pickle.absent), "another release"),
    "file-in-dataset": (lambda: read_samples(lambda _: np.load("absent")), "path is wrong"),
    "unread-image": (lambda: read_samples(lambda _: None.shape), "cv2.imread"),
    "no-snapshot": (lambda: load_npz("absent", L.Linear(2, 2)), "path is wrong"),
    "other-size": (lambda: load(L.Linear(2, 2), L.Linear(3, 2)), "isn't the one that was saved"),
    "snapshot-as-model": (lambda: load(trainer(), L.Linear(3, 2)), "updater/model:main/"),
    "unsigned-labels": (lambda: F.accuracy(ones(2, 2), ones(2, dtype="B")), "have to be int32"),
    "get-on-cpu": (lambda: ones(2).get(), "to_cpu"),
    "header-line": (lambda: int("label"), "header"),
    "nested-output": (lambda: NestedOutput().apply((ones(2),)), "flat tuple"),
    "unknown-option": (lambda: choose("large"), "None of the branches"),
    "more-data": (lambda: load(trainer(), trainer(samples=12)), "run --resume"),
    "unfrozen": (unfreeze, "run --resume"),
    "new-extension": (lambda: load(trainer(), trainer(extensions.LogReport())), "run --resume"),
}


def first_advice(diagnosis):
    return " ".join([diagnosis.summary, *diagnosis.causes[0]])


@pytest.mark.parametrize("name", MISTAKES)
def test_the_first_cause_is_the_mistake(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, words = MISTAKES[name]
    with contextlib.redirect_stderr(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises(Exception) as caught:
            make()
    log = printed.getvalue() + "".join(traceback.format_exception(caught.type, caught.value, caught.tb))
    for diagnosis in (diagnose_exception(caught.value), explain(log).diagnosis):
        assert words in first_advice(diagnosis)
        assert __file__ in diagnosis.evidence[-1]
    if printed.getvalue() and name != "file-in-dataset":
        assert words in first_advice(explain(printed.getvalue()).diagnosis)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("AttributeError: 'Net' object has no attribute 'init_scope'", "older than the script"),
        ("ValueError: volatile argument is not supported anymore. Use chainer.using_config", "no_backprop_mode"),
        ("AttributeError: module 'chainer.functions' has no attribute 'mean_absolute_error'", "Chainer 7 has"),
        ("AttributeError: module 'chainer' has no attribute 'link_hooks'", "import chainer.link_hooks"),
        ("AttributeError: module 'chainer.functions' has no attribute 'my_own_loss'", "doesn't have it either"),
        ("ModuleNotFoundError: No module named 'chainercv.utils._compiled'", "hasn't been built"),
        ("ImportError: cannot import name 'Box' from 'shapely'", "has no Box"),
        ("RuntimeError: generator raised StopIteration", "Until Python 3.7"),
        ("TypeError: load() missing 1 required positional argument: 'Loader'", "safe_load"),
        ("SyntaxError: Missing parentheses in call to 'print'", "Python 2"),
        ("TypeError: 'MaxPooling2D' object is not callable", "FunctionNodes"),
        ("NameError: name 'cv2' is not defined", "Add the import"),
        ("NameError: name 'get_ipython' is not defined", "notebook"),
        ("TypeError: a bytes-like object is required, not 'str'", "Text and bytes"),
        ("ImportError: nms.so: invalid ELF header", "rebuild"),
        ("ERROR: Failed building wheel for chainercv", "chainer-guard install"),
        ("AttributeError: 'SGD' object has no attribute 'zero_grads'", "run --chainer 1"),
        ("TypeError: __call__() takes exactly 3 arguments (2 given)", "definition disagree"),
        ('ImportError: Reinstall Chainer in "editable" mode.', "checkout"),
        ("AttributeError: __float__", "Upgrade Pillow"),
        ("TypeError: super() takes at least 1 argument (0 given)", "python3"),
        (
            "InvalidType: Expect: in_types[1].dtype == <type 'numpy.int32'>\nActual: int64 != <type 'numpy.int32'>",
            "be int32",
        ),
    ],
)
def test_errors_of_other_releases(message, words):
    assert words in first_advice(explain(raised(message)).diagnosis)


def test_none_for_a_number_is_not_blamed_on_bytes():
    with pytest.raises(TypeError) as caught:
        np.array([None], "i")
    assert "bytes" not in diagnose_exception(caught.value).summary


def test_an_input_that_is_no_array_is_not_blamed_on_a_missing_gpu():
    with pytest.raises(TypeError) as caught:
        F.sum(0)
    assert "neither an array nor a Variable" in first_advice(record_fault(caught.value))


def test_where_it_was_raised_can_tell():
    shadowed = raised("ImportError: cannot import name x").replace("fit.py", "chainer.py")
    assert "Rename it" in first_advice(explain(shadowed).diagnosis)
    compared = raised("NotImplementedError", "chainer/variable.py:__ne__")
    assert "Compare x.array" in first_advice(explain(compared).diagnosis)
    assert "imread" in first_advice(explain("cv2.error: color.cpp:9: error: (-215) scn == 3 || scn == 4").diagnosis)
    assert "know of none" in first_advice(explain(raised("KeyError: 3", "chainer/link.py:copy")).diagnosis)
    assert "another release" in first_advice(explain("build() got an unexpected keyword argument 'size'").diagnosis)


def test_every_removed_name_is_explained_from_the_table():
    for row in ROWS:
        owner = row.name.rpartition(".")[0]
        if row.kind is Kind.MODULE:
            message = f"ModuleNotFoundError: No module named '{row.name}'"
        elif row.kind is Kind.NAME:
            subject = f"'{owner.rpartition('.')[2]}' object" if row.is_member else f"module '{owner}'"
            message = f"AttributeError: {subject} has no attribute '{row.attribute}'"
        else:
            continue
        diagnosis = explain(raised(message, "set.py:get_example")).diagnosis
        assert (diagnosis.kind, row.remedy in diagnosis.causes[0].remedy) == ("python-stack", True), row.name


def test_the_guard_is_offered_only_to_a_run_that_had_none():
    for log in (OUT_OF_MEMORY, raised("AttributeError: module 'numpy' has no attribute 'float'")):
        assert "chainer-guard run" in explain(log).render()
        assert "chainer-guard run" not in explain("chainer-guard: started\n" + log).render()
    for entry in loading.entries().values():
        assert "`chainer-guard run`" not in entry.diagnosis(error=ErrorText(is_guarded=True)).render()


def test_a_library_error_is_no_bad_sample_even_if_an_iterator_says_so():
    error = AttributeError("module 'numpy' has no attribute 'float'")
    error.chainer_guard_kind = "bad-sample"
    assert diagnose_exception(error).kind == "python-stack"
    assert is_fault_of_the_code(error) and not is_fault_of_the_code(FileNotFoundError(2, "No such file or directory"))


def test_nothing_is_added_to_an_unknown_exception(capsys):
    assert record_fault(LookupError("ours")).causes == ()
    assert capsys.readouterr().err == ""


def test_a_bare_sigkill_is_not_called_a_lack_of_memory(capsys):
    assert record_fault(diagnose_exit(-9), "restarting").kind == "host-memory"
    said = capsys.readouterr().err
    assert "SIGKILL" in said and "memory" not in said
    assert not explain(said).diagnosis.certain


def test_the_cpu_comes_first_on_a_machine_without_a_gpu():
    code = """
import chainer_guard, chainer
from chainer_guard.diagnostics.faults.context import has_driver
from chainer_guard.diagnostics.faults.recording import record_fault
print(has_driver())
for use in (lambda: chainer.backends.cuda.get_device_from_id(0).use(), lambda: chainer_guard.resolve_devices(0)):
    try:
        use()
    except Exception as error:
        print(record_fault(error).causes[0].remedy)
"""
    said = python(code, env={"LD_LIBRARY_PATH": ""}).stdout
    if said.startswith("True"):
        pytest.skip("this machine has a driver")
    assert said.count("--gpu -1") == 2


def test_python_2s_names_come_from_the_table():
    for row in python2.ROWS:
        owner, _, name = row.name.rpartition(".")
        statement = f"import {row.name}" if row.kind is Kind.MODULE else f"import {owner}; {row.name}"
        statement = {"builtins": name, "builtins.dict": f"dict().{name}"}.get(owner, statement)
        with pytest.raises((ImportError, NameError, AttributeError)) as caught:
            exec("(_ for _ in ()).next" if name == "next" else statement, {})
        diagnosis = diagnose_exception(caught.value)
        assert diagnosis.summary.endswith(f"{name} was removed in Python 3.0.")
        assert diagnosis.causes[0].remedy.startswith(row.remedy)


NOT_SET_UP = (
    "RuntimeError: CUDA environment is not correctly set up\n(see https://github.com/chainer/chainer#installation)."
)


@pytest.mark.parametrize(
    ("log", "is_first"),
    [
        (f"{NOT_SET_UP}No module named 'cupy'", True),
        (f"{NOT_SET_UP}libcublas.so.12: cannot open shared object file: No such file or directory", True),
        (f"{NOT_SET_UP}libcudnn.so.7: cannot open shared object file: No such file or directory", False),
        ("ImportError: libcuda.so.1: cannot open shared object file: No such file or directory", True),
        ("chainer_guard.DeviceError: device=0 asks for GPU 0, but none is visible.", True),
        ("chainer-guard: fault [bad-device]: device=0 asks for GPU 0, but none is visible.", True),
        ("chainer-guard: fault [cuda-setup]: The script asks for a GPU, and this machine has no NVIDIA driver.", True),
        ("cupy.cuda.runtime.CUDARuntimeError: cudaErrorInvalidDevice: invalid device ordinal", False),
    ],
)
def test_a_log_without_a_gpu_gets_the_cpu_first(log, is_first):
    frame = 'Traceback (most recent call last):\n  File "chainer/backends/cuda.py", line 9, in check_cuda_available\n'
    diagnosis = explain(frame * log.startswith(NOT_SET_UP) + log + "\n").diagnosis
    assert ("Train on the CPU" in diagnosis.causes[0].remedy) == is_first
