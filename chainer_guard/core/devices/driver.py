"""Lists the GPUs as CUDA sees them, where NVML can't. A child process asks, so that this one never starts CUDA."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess

from ..system.cuda import load_driver
from ..system.helper_processes import SpawnedHelper

_PATIENCE_SECONDS = 60
_NO_DEVICE = 100


def visible_bus_ids() -> tuple[str, ...] | None:
    """Return the PCI address of each visible GPU in CUDA's order, or None if the driver doesn't answer."""
    return _ask(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER"))


@functools.lru_cache(maxsize=None)
def _ask(*cache_key: str | None) -> tuple[str, ...] | None:
    try:
        child = SpawnedHelper(__name__, flags=["-I", "-S"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    try:
        output, _ = child.communicate(timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    finally:
        child.end()
    if child.returncode:
        return None
    return tuple(output.decode().split())


def main() -> bool:
    """Print the addresses. The result is the exit status, so it is true if the driver fails."""
    cuda = load_driver()
    count = ctypes.c_int()
    device = ctypes.c_int()
    text = ctypes.create_string_buffer(32)
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    for number in range(count.value):
        status = status or cuda.cuDeviceGet(ctypes.byref(device), number)
        cuda.cuDeviceGetPCIBusId(text, len(text), device)
        print(text.value.decode() or "unknown")
    return status not in (0, _NO_DEVICE)
