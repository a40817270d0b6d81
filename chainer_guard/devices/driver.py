"""CUDA's own list of GPUs, for when NVML can't tell. A child process asks, so that this one never starts CUDA."""

from __future__ import annotations

import functools
import os
import subprocess
import sys

_PATIENCE = 60
_LIST_BUS_IDS = """
import ctypes, os
cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
count, device, text = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(32)
status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
for number in range(count.value):
    status = status or cuda.cuDeviceGet(ctypes.byref(device), number)
    cuda.cuDeviceGetPCIBusId(text, len(text), device)
    print(text.value.decode() or "unknown")
raise SystemExit(status not in (0, 100))  # 100: there is no device
"""


def visible_bus_ids() -> tuple[str, ...] | None:
    """The PCI address of each visible GPU, in CUDA's order. None if the driver doesn't answer."""
    return _ask(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER"))


@functools.lru_cache(maxsize=None)
def _ask(*cache_key: str | None) -> tuple[str, ...] | None:
    command = [sys.executable, "-I", "-S", "-c", _LIST_BUS_IDS]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PATIENCE)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else tuple(done.stdout.split())
