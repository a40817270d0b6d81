"""Scripts made of random file operations end with plain Python's folder, wherever they are struck."""

import json
import random
import shutil
from pathlib import Path

from tests import support
from tests.recovery.replay.generated import campaign, scripts

import pytest

KILLED_AFTER_A_LINK = """
import os, signal
import chainer
from chainer_guard.recovery.replay.kept import KeptFiles

def keep(*arguments, stock=KeptFiles.keep, **options):
    name = stock(*arguments, **options)
    try:
        os.mknod("struck")
    except FileExistsError:
        return name
    os.kill(os.getpid(), signal.SIGKILL)

KeptFiles.keep = keep
os.rename("out", "out.bak")
os.mkdir("out")
optimizer = chainer.optimizers.SGD().setup(chainer.Link())
for step in range(2):
    optimizer.update()
"""


def test_a_sample_of_the_campaign():
    tally = json.loads(support.python("-m", campaign.__name__, "--trials", "30", cwd=support.ROOT).stdout)
    assert tally["same"] + tally.get("said", 0) == 30
    assert all(tally[kind] for kind in ("kill", "raise", "heal", "ended while catching up"))


def test_a_kill_just_after_a_file_was_linked_does_not_make_it_someone_elses(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model").write_text("yesterday's")
    (tmp_path / "script.py").write_text(KILLED_AFTER_A_LINK)
    result = support.python("-m", "chainer_guard", "run", "script.py", cwd=tmp_path)
    assert "SIGKILL" in result.stderr
    assert (tmp_path / "out.bak/model").read_text() == "yesterday's"
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_with_a_real_trainer_and_supervisor(tmp_path, seed):
    dice = random.Random(seed)
    (tmp_path / "script.py").write_text(scripts.generate(dice))
    shutil.copy(Path(scripts.__file__).with_name("real.py"), tmp_path / "trainer.py")
    strikes = dice.sample(range(1, 30), 3)
    env = {"STRIKES": " ".join(map(str, strikes)), "MARKS": str(tmp_path / "marks")}
    for name in ("marks", "plain", "struck"):
        (tmp_path / name).mkdir()
    for name, command in (("plain", []), ("struck", ["-m", "chainer_guard", "run"])):
        scripts.fill_folder(tmp_path / name, seed)
        result = support.python(*command, "../script.py", cwd=tmp_path / name, env=env)
    assert len(list((tmp_path / "marks").iterdir())) >= 2 and "NOT exact" not in result.stderr
    assert campaign.contents(tmp_path / "struck") == campaign.contents(tmp_path / "plain")
