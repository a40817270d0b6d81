"""`chainer-guard doctor` names each cause that is produced for it."""

import ctypes.util
import hashlib
import json
import os

from chainer_guard import DeviceError
from chainer_guard.diagnostics.doctor import DeviceRequest, Status, cuda, gpus, host
from chainer_guard.diagnostics.doctor.checks import Prober
from chainer_guard.diagnostics.probes import ProbeResult, probe_gpu, run_probes
from tests.support import PATIENCE, python, start

import pytest

PROBER = Prober(PATIENCE)


def doctor(*arguments, **options):
    done = python("-m", "chainer_guard", "doctor", "--json", *arguments, check=False, **options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return {check["name"]: check for check in report["checks"]}


def failures(checks):
    return [name for name, check in checks.items() if check["status"] == "fail"]


def gpu_checks(*chosen):
    listed = PROBER.each(["nvml"])["nvml"].facts["visible"]
    return {check.name: check.as_dict() for check in gpus.GpuChecks(PROBER, chosen, listed).checks()}


@pytest.fixture
def inject(cudasim, tmp_path, monkeypatch):
    """Run some code at the start of every probe's process."""

    def write(code):
        opening = "import cudasim, cudasim_connect, os\ncudasim_connect.install()\n"
        (tmp_path / "sitecustomize.py").write_text(opening + code)
        monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}")

    return write


def test_no_gpu_is_a_plain_fact_and_the_report_holds_no_secret(tmp_path):
    environment = {"CUDA_VISIBLE_DEVICES": "", "API_TOKEN": "hunter2", "HOME": tmp_path}
    report = python("-m", "chainer_guard", "doctor", env=environment, cwd=tmp_path).stdout
    assert any(line.split()[:3] == ["note", "GPU", "none:"] for line in report.splitlines())
    assert "trains on the CPU" in report
    assert "hunter2" not in report and str(tmp_path) not in report and "\x1b" not in report


def test_crashing_chainer_duplicate_cupy_and_a_gpu_that_was_asked_for(tmp_path):
    (tmp_path / "chainer.py").write_text(
        "import ctypes, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nctypes.string_at(0)"
    )
    for name in ("cupy-cuda102", "cupy-cuda110"):
        folder = tmp_path / f"{name.replace('-', '_')}-9.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 9.0\n")
    checks = doctor("--device", "0", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert failures(checks)[:3] == ["Chainer", "GPU", "CuPy packages"]
    assert "SIGSEGV" in checks["Chainer"]["detail"]
    assert "cupy-cuda102 cupy-cuda110" in checks["CuPy packages"]["remedy"]
    assert "Host memory" in checks


def test_probe_that_hangs(tmp_path, monkeypatch):
    (tmp_path / "h5py.py").write_text("import threading\nthreading.Event().wait()")
    monkeypatch.syspath_prepend(tmp_path)
    assert run_probes(["h5py"], timeout=0.5)[0].fault.kind == "hang"


def test_disk_that_takes_no_more():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    report = "print(*(c.kind for c in host.resources(Prober(200), with_caches=False) if c.name == 'Disk, here'))"
    code = f"from chainer_guard.diagnostics.doctor import Prober, host; {limit}; {report}"
    assert python(code, env={"PYTHONDONTWRITEBYTECODE": 1}).stdout.strip() == "disk-full"


def test_dockers_shared_memory_gets_a_warning():
    facts = {"path": "/dev/shm", "free": 64 << 20, "total": 64 << 20, "refusal": None}
    check = host._directory(ProbeResult("shared-memory", facts))
    assert check.status is Status.WARN and "--shm-size" in check.remedy


def test_device_specs():
    specs = {"auto": (False, None), "all": (True, None), "-1": (False, ()), "cuda:1, 0": (True, (1, 0))}
    assert {spec: DeviceRequest.parse(spec) for spec in specs} == specs
    with pytest.raises(DeviceError, match="no device"):
        DeviceRequest.parse("0,cpu")


@pytest.mark.parametrize(
    ("name", "version", "driver", "status"),
    [
        ("CUDA runtime", 12000, 11080, Status.FAIL),
        ("CUDA runtime", 10020, 10010, Status.FAIL),
        ("CUDA runtime", 12090, 12020, Status.OK),
        ("NVRTC", 12090, 12020, Status.WARN),
    ],
)
def test_agreement_with_the_driver(name, version, driver, status):
    assert cuda.compare_with_driver(name, version, driver).status is status


@pytest.mark.parametrize(("loaded", "status"), [(8907, Status.OK), (8200, Status.FAIL), (90100, Status.FAIL)])
def test_cudnn_release(loaded, status):
    assert gpus.cudnn_check(ProbeResult("cudnn-library", {"version": loaded, "built_for": 8800})).status is status


@pytest.mark.gpu
@pytest.mark.slow
def test_healthy_gpus():
    checks = doctor("--device", "all")
    assert not failures(checks)
    assert {checks[name]["status"] for name in ("GPU 0 compiler", "GPU 0 cuBLAS", "Kernel caches")} == {"ok"}


@pytest.mark.slow
@pytest.mark.gpu
def test_another_process_on_gpu_0_a_broken_gpu_the_wrong_cudnn_and_a_missing_gpu(cudasim, tmp_path):
    (tmp_path / "libcudnn.so.9").touch()
    libraries = f"{os.environ['LD_LIBRARY_PATH']}:{tmp_path}"
    machine = {"CUDASIM_GPUS": "512:505,512,512!", "CUDASIM_CUDNN": 0, "LD_LIBRARY_PATH": libraries}
    checks = doctor("--device", "0,1,2,3", env=machine)
    assert failures(checks) == ["GPU 3", "GPU 0 allocation", "GPU 2 allocation"]
    assert "505.0 MiB held by pid" in checks["GPU 0 allocation"]["remedy"]
    assert "Use GPU 1" in checks["GPU 0 allocation"]["remedy"]
    assert "works on GPU 1" in checks["GPU 2 allocation"]["remedy"]
    if not ctypes.util.find_library("cudnn"):
        assert "wrong cuDNN" in checks["cuDNN"]["detail"] and "libcudnn.so.9" in checks["cuDNN"]["detail"]


@pytest.mark.gpu
@pytest.mark.slow
def test_nvrtc_builtins_are_a_library_path(inject):
    inject("cudasim.fail('nvrtc', 7, times=-1)")
    check = gpu_checks(0)["GPU 0 compiler"]
    assert check["kind"] == "kernel-compile" and "LD_LIBRARY_PATH" in check["remedy"]


@pytest.mark.slow
@pytest.mark.gpu(2)
def test_unknown_error_that_goes_away_on_another_gpu_and_nccl_failure(inject):
    inject("cudasim.fail('module', 999, times=-1, gpu=0); cudasim.fail('nccl', 2, gpu=1)")
    checks = gpu_checks(0, 1)
    assert failures(checks) == ["GPU 0 compiler", "NCCL"]
    assert "CUDA_ERROR_UNKNOWN" in checks["GPU 0 compiler"]["detail"]
    assert "works on GPU 1" in checks["GPU 0 compiler"]["remedy"]


@pytest.mark.gpu
@pytest.mark.slow
def test_stale_cupy_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    assert not run_probes(["arithmetic"], PATIENCE)[0].fault
    stale = bytes(4096)
    for kernel in tmp_path.glob("*.cubin"):
        kernel.write_bytes(hashlib.sha1(stale).hexdigest().encode() + stale)
    assert run_probes(["cached-kernels"], PATIENCE)[0].facts["refused"]
    checks = gpu_checks(0)
    assert failures(checks) == ["GPU 0 kernels", "Kernel caches"]
    assert f"Delete {tmp_path} " in checks["GPU 0 kernels"]["remedy"]


@pytest.mark.gpu(2)
def test_probe_gpu(inject):
    inject("cudasim.fail('launch', 719, gpu=0, times=-1)")
    assert probe_gpu("0", PATIENCE).kind == "dead-context"
    assert probe_gpu("1", PATIENCE) is None


@pytest.mark.gpu
@pytest.mark.slow
def test_a_hang_is_not_put_down_to_the_library_that_hung(inject):
    class Impatient(Prober):
        def until_failure(self, probes, *arguments, **options):
            if "cublas" not in probes:
                return super().until_failure(probes, *arguments, **options)
            return super().until_failure(probes[: probes.index("cublas")]) + run_probes(["cublas"], timeout=2)

    inject("cudasim.fail('cublas', cudasim.HANG)")
    (check,) = (each for each in gpus.GpuChecks(Impatient(PATIENCE), [0], []).checks() if each.status is Status.FAIL)
    assert (check.name, check.kind) == ("GPU 0 cuBLAS", "hang") and "later errors" in check.remedy


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("layout", "only", "name", "remedy"),
    [
        ("8192", "Forward3d algorithm=0", "cuDNN in 3D", "works with more workspace"),
        ("8192", "x=2x1x8x8x8", "cuDNN in 3D", "this cuDNN fails this shape"),
        ("8192", "stale", "cuDNN convolution", "cache cures it. Delete {} (it is rebuilt), or point CUDA_"),
        ("8192:7910", "", "cuDNN handle", "Other processes have filled GPU 0"),
        ("8192", "hoard", "cuDNN handle", "CuPy's pool keeps what it frees"),
    ],
)
def test_causes_of_cudnns_internal_error_are_told_apart(inject, monkeypatch, tmp_path, layout, only, name, remedy):
    monkeypatch.setenv("CUDASIM_GPUS", layout)
    monkeypatch.setenv("CUDA_CACHE_PATH", str(tmp_path))
    if only == "stale":
        (tmp_path / "cudasim-stale").touch()
    elif "=" in only:
        inject(f"cudasim.fail('cudnn', 4, times=-1, only={only!r})")
    hoarder = "import cupy, signal; cupy.empty(7650 << 20, 'B'); print(flush=True); signal.pause()"
    with start(hoarder if only == "hoard" else "print()") as process:
        process.stdout.readline()
        checks = gpu_checks(0)
    assert failures(checks)[0] == f"GPU 0 {name}"
    assert "CUDNN_STATUS_INTERNAL_ERROR" in checks[f"GPU 0 {name}"]["detail"]
    assert remedy.format(tmp_path) in checks[f"GPU 0 {name}"]["remedy"]


@pytest.mark.gpu
def test_a_compiler_that_does_not_know_the_gpu(cudasim, monkeypatch):
    monkeypatch.setenv("CUDASIM_GPUS", "512@120,512@70")
    monkeypatch.setenv("CUDASIM_NVRTC", "12040")
    (check,) = (each for each in cuda.CudaChecks(PROBER, DeviceRequest()).checks() if each.status is Status.FAIL)
    assert (check.name, check.detail) == (
        "GPU 0 architecture",
        "NVRTC 12.4 makes no kernels for compute capability 12.0",
    )
