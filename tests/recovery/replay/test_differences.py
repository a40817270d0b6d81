"""Which differences between two set-ups are a reason to build a cache again."""

from chainer_guard.recovery.replay import differences

SOURCE = """
import os, socket
from timeit import default_timer as timer

start = timer()
end = timer()
took = round(end - start, 2)
self.title = "{}-{}".format(socket.gethostname(), os.getpid())
reused = os.getpid()
for reused in range(3):
    pass
statistics = load_or_build(self.title)
info = {"pid": os.getpid(), "scale": os.getpid()}
info["scale"] = 1
"""


def test_only_values_of_the_process_are_excused(tmp_path):
    (tmp_path / "train.py").write_text(SOURCE)

    def matters(name):
        path = f"script/module train/{name}"
        return differences.matter({path: "1"}, {path: "3"}, [str(tmp_path / "train.py")])

    assert not any(map(matters, ["took", "self/title", "info/pid"]))
    assert all(map(matters, ["reused", "statistics", "info/scale"]))


def test_a_number_matters_only_if_it_is_read_later_or_was_passed_on(tmp_path):
    (tmp_path / "train.py").write_text("for leftover in names: print(leftover)\ndef step(factor=passed): pass")

    def differs(name, then="1", now="3"):
        path = f"script/frame 0 main/{name}"
        return differences.matter({path: then}, {path: now}, [str(tmp_path / "train.py")])

    def main(leftover, scale, passed):
        return differs("leftover"), differs("leftover", "[]", "[1]"), differs("passed"), differs("scale"), scale

    assert main(1, 3, 3) == (False, True, True, True, 3)
