"""Rows go on in the right place, however the script holds its open files."""

from tests.recovery.replay.test_losing_nothing import OPENING, stop_at

import pytest

DESCRIPTORS = """
with open("printed", sys.argv[1]) as file:
    os.dup2(file.fileno(), 1)
errors = open("errors", sys.argv[1])
os.dup2(errors.fileno(), 2)
bare = os.open("bare", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
print("rows", end=" ")
os.write(bare, b"rows ")

def print_unheard():
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    os.write(1, b"noise")
    os.dup2(saved, 1)
    os.close(saved)

def after_step(model, step):
    if step == 1:
        print_unheard()
    print(step, end="")
    print(step, end="", file=sys.stderr)
    os.write(bare, b"%d" % step)

train(after_step=after_step)
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["w", "a"])
def test_files_behind_bare_and_standard_descriptors_hold_each_row_once(folder, mode):
    folder.write("descriptors.py", OPENING + DESCRIPTORS)
    stop_at(folder, 2, "descriptors.py", mode)
    folder.run("descriptors.py", mode, faults="4:kill", env={"PYTHONUNBUFFERED": ""})
    assert folder.fired == ["2:signal", "4:kill"]
    assert folder.text("printed") == folder.text("bare") == "rows 012345"
    assert folder.text("errors").endswith("012345")
    assert not folder.events("inexact")


REPLACING = """
class Log(chainer.training.Extension):
    def __init__(self, name):
        self.name = name
        self.file = open(f"{name}0", "w")

    def __call__(self, trainer):
        iteration = trainer.updater.iteration
        self.file.write(str(iteration))
        if iteration % 3 == 0:
            self.file.close()
            self.file = open(f"{self.name}{iteration}", "w")

class Updater(chainer.training.StandardUpdater):
    def update_core(self):
        super().update_core()
        mishaps.strike(self.iteration + 1)

model, optimizer = build()
iterator = chainer.iterators.SerialIterator(list(zip(x, t)), 2)
trainer = chainer.training.Trainer(Updater(iterator, optimizer), (8, "iteration"))
for name in sys.argv[1:]:
    trainer.extend(Log(name))
trainer.run()
"""


@pytest.mark.slow
def test_rows_follow_a_file_that_has_taken_the_place_of_another(folder):
    folder.write("replacing.py", OPENING + REPLACING)
    stop_at(folder, 4, "replacing.py", "log")
    result = folder.run("replacing.py", "log", faults="8:memory")
    assert folder.fired == ["4:signal", "8:memory"]
    assert [folder.text(f"log{number}") for number in (0, 3, 6)] == ["123", "456", "78"]
    assert "had log3 open, and now it holds log0" in result.stderr


@pytest.mark.slow
def test_several_replaced_files_are_named(folder):
    folder.write("replacing.py", OPENING + REPLACING)
    stop_at(folder, 4, "replacing.py", "loss", "accuracy")
    result = folder.run("replacing.py", "loss", "accuracy")
    assert "Rows may go to the wrong file" in result.stderr and "NOT exact" in result.stderr
