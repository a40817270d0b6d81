"""Memory at the moment of a fault, in words."""

from __future__ import annotations

import gc
from typing import Any, Mapping

from ...devices import nvml
from ..catalogue import diagnose_exception
from ..catalogue.exceptions import chain
from ..harmless import harmless
from . import allocations, gpu, holders, host
from .objects import instances, loaded
from .sizes import size

_ATTRIBUTE = "_chainer_guard_memory"
_ROWS = 10
_GPU_KINDS = ("out-of-memory", "library-init", "dead-context", "kernel-compile", "cuda-setup", "bad-device", "nccl")


def explain_out_of_memory(error: BaseException) -> str:
    """What was needed, and who holds the memory. Call it while the traceback still has its frames."""
    with harmless("describe memory"):
        return describe_crash(error)[0]
    return ""


def describe_crash(error: BaseException | None) -> tuple[str, list[str]]:
    """The whole account, and those of its sentences that may name the cause."""
    if error is None:
        return _describe(None)
    if _ATTRIBUTE not in vars(error):
        vars(error)[_ATTRIBUTE] = _describe(error)
    return vars(error)[_ATTRIBUTE]


def describe_last_reading(values: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The same for a process that is gone, from its last `memory` event."""
    lines = [f"  {key:<24}{size(value):>12}" for key, value in values.items()]
    findings = []
    if "memory/host/limit" in values:
        memory = host.HostMemory(values["memory/host/limit"], values["memory/host/free"], "")
        if memory.is_nearly_full:
            findings.append(f"Host memory was nearly full: {size(memory.free)} of {size(memory.limit)} was left.")
    text = ["The last reading before the crash:", *lines] if lines else ["There is no reading from before the crash."]
    if nvml.all_gpus():
        text += ["", "The GPUs afterwards:", nvml.table()]
    return "\n".join(text), findings


def describe_host(memory: host.HostMemory, workers: Mapping[int, int]) -> str:
    limit = "this job's cgroup limit of" if memory.source == "cgroup" else "the machine's"
    in_workers = f", and its {len(workers)} child processes {size(sum(workers.values()))}" if workers else ""
    return (
        f"{size(memory.free)} of {limit} {size(memory.limit)} is left. "
        f"This process holds {size(host.own_memory()[0])}{in_workers}."
    )


def _describe(error: BaseException | None) -> tuple[str, list[str]]:
    kind = diagnose_exception(error).kind if error else None
    error = next((link for link in chain(error) if isinstance(link, MemoryError)), error) if error else None
    objects = gc.get_objects()
    workers, memory = host.workers_memory(), host.host_memory()
    numbers = {array.data.device_id for array in instances(objects, loaded("cupy", "ndarray")) if array.data.ptr}
    readings = gpu.read_gpus(numbers, workers) if numbers else []
    findings = _needed(error) if kind in ("out-of-memory", "host-memory") else []
    lines = [*findings]
    if not readings and kind in _GPU_KINDS:  # There wasn't room even for a first array, or for the context.
        readings = gpu.read_from_outside(workers)
    for reading in readings:
        tables, held = _contents(objects, reading.number, error) if reading.used else ([], [])
        lines += [reading.describe(), *filter(None, [reading.blame()]), *tables, *held]
        if kind in _GPU_KINDS:
            findings += _gpu_findings(reading, kind) + (held if kind == "out-of-memory" else [])
    lines.append(f"Host memory: {describe_host(memory, workers)}")
    if kind == "host-memory":
        tables, held = _contents(objects, None, error)
        findings += [lines[-1], *held]
        lines += [*tables, *held]
    if kind in _GPU_KINDS and nvml.all_gpus():
        lines += ["All GPUs:", nvml.table()]
    return "\n".join(lines), findings


def _gpu_findings(reading: gpu.GpuMemory, kind: str | None) -> list[str]:
    if reading.free < reading.total / 20 and kind != "out-of-memory":
        first = [f"GPU {reading.number} is full, which CUDA's libraries report as other errors. {reading.describe()}"]
    else:
        first = [reading.describe()] if kind == "out-of-memory" else []
    return [*first, *filter(None, [reading.blame()])] if first else []


def _needed(error: BaseException | None) -> list[str]:
    function = allocations.failing_function(error)
    requested = getattr(error, "_size", None) or getattr(error, "_total_size", None)  # CuPy's, then NumPy's.
    if isinstance(requested, int):
        return [f"{function or 'The failing call'} needed {size(requested)} more."]
    return [f"{function} ran out of memory."] if function else []


def _contents(objects: list[Any], number: int | None, error: BaseException | None) -> tuple[list[str], list[str]]:
    """The table of allocations on a GPU or the host, and sentences on their holders."""
    rows = allocations.by_function(objects, number, error)
    table = [
        f"  {size(row.bytes):>10}  {row.owner} ({row.arrays:,}, the largest of shape {row.largest_shape})"
        for row in rows[:_ROWS]
    ]
    total = host.own_memory()[1] if number is None else sum(row.bytes for row in rows)
    held = [holder.text for holder in holders.largest_holders(objects, number, at_least=total / 10)]
    title = f"The largest allocations on {'the host' if number is None else f'GPU {number}'}, by function:"
    return [title, *table] if table else [], held
