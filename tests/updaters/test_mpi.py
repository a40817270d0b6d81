"""ChainerMN on two local ranks of a real MPI."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from chainer_guard.core.rundir import journal, locks
from chainer_guard.core.rundir.paths import RunPaths
from tests import support

import pytest

HAS_MPI = shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")
pytestmark = [
    pytest.mark.mpi,
    pytest.mark.skipif(not HAS_MPI and not os.environ.get("CI"), reason="needs mpiexec and mpi4py: run .ci/mpi"),
]

SCRIPT = Path(__file__).with_name("mpi_training.py")
# Open MPI's settings for a container with few cores, and for ranks that talk only through this machine's memory.
LOCAL = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": 1,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}
EXEC = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"


def job(out, *arguments, ranks=2, check=True):
    command = ["mpiexec", "-n", ranks, sys.executable, SCRIPT, out, *arguments]
    result = support.python(EXEC, *command, env=LOCAL, check=check)
    for directory in filter(Path.exists, directories(out)):
        assert locks.wait_for_writer(directory, support.PATIENCE)
    return result


def directories(out):
    return [out / "guard", out / "guard" / "rank-1"]


def saved(directory):
    return [iteration for iteration, _ in RunPaths(directory).checkpoints()]


def resumes(directory):
    return [event["iteration"] for event in journal.read(directory) if event["event"] == "resume"]


def final(result):
    lines = sorted(line for line in result.stdout.splitlines() if line.startswith("rank "))
    assert len(lines) == 2, result.stderr
    return lines


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return final(job(tmp_path_factory.mktemp("stock") / "out"))


@pytest.mark.slow
def test_every_kind_of_failure_ends_the_job_and_changes_no_byte(tmp_path, stock):
    # The exception comes in the evaluation that follows step 6.
    out, faults = tmp_path / "out", ["kill:0:1", "snapshot:1:3", "raise:1:6", "preempt:1:8"]
    failures = [job(out, "--guard", "--faults", *faults, check=False) for _ in faults]
    assert all(failure.returncode for failure in failures)
    assert "one rank's trouble" in failures[2].stderr
    assert final(job(out, "--guard", "--faults", *faults)) == stock
    for directory in directories(out):
        assert resumes(directory) == [1, 2, 5, 9]
        assert saved(directory) == [9, 12]


@pytest.mark.slow
def test_ranks_agree_on_what_all_of_them_have(tmp_path, stock):
    out = tmp_path / "out"
    first, second = directories(out)
    caught = job(out, "--guard", "--faults", "raise:all:10", "--catch", "--leaving-seconds", 200)
    assert [line.split()[2] for line in final(caught)] == ["10", "10"]

    shutil.move(second, tmp_path / "elsewhere")
    refusal = job(out, "--guard", check=False)
    assert refusal.returncode and "rank 1 has none" in refusal.stderr
    shutil.rmtree(second)
    shutil.move(tmp_path / "elsewhere", second)

    os.truncate(second / "checkpoint-10.h5", 1000)
    assert final(job(out, "--guard")) == stock
    assert resumes(first) == resumes(second) == [9]

    assert final(job(tmp_path / "other", "--guard", "--resume", first / "checkpoint-9.h5")) == stock


def test_a_rank_that_swallows_its_exception_still_ends_the_job(tmp_path):
    result = job(tmp_path / "out", "--guard", "--faults", "raise:1:2", "--catch", "--leaving-seconds", 0.5, check=False)
    assert result.returncode and "rank 1 has failed" in result.stderr


def assert_run_resumes_exactly(tmp_path, option, fault, iteration):
    arguments = [SCRIPT, tmp_path / "out", option, "--faults", fault]
    run = ["-m", "chainer_guard", "run", "--dir", tmp_path / "run", "--launcher", "mpiexec -n 2"]
    expected = final(job(tmp_path / "stock", option))
    assert final(support.python(*run, *arguments, env=LOCAL, cwd=tmp_path)) == expected
    assert resumes(tmp_path / "run") == resumes(tmp_path / "run" / "rank-1") == [iteration]


@pytest.mark.slow
def test_one_command_restarts_an_unedited_job(tmp_path):
    assert_run_resumes_exactly(tmp_path, "--shared-batches", "kill:1:7", iteration=7)


@pytest.mark.slow
def test_nan_that_one_rank_gathers_stays_out_of_every_ranks_snapshots(tmp_path):
    assert_run_resumes_exactly(tmp_path, "--gather", "nan:1:7", iteration=7)
