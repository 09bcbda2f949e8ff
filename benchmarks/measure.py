"""Timing, and the row in which every benchmark reports a measurement."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    """One measurement, beside its baseline where it has one."""

    name: str
    value: float
    unit: str
    baseline: float | None = None
    baseline_name: str = ""


def run_timed[T](call: Callable[[], T]) -> tuple[float, T]:
    """The wall time of one call in seconds, and its result, which must not be asynchronous."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def time_call(call: Callable[[], object]) -> float:
    """The wall time of one call, in seconds."""
    return run_timed(call)[0]


def time_warm_call(call: Callable[[], object], repeats: int = 5) -> float:
    """Median wall time after one untimed call that compiles."""
    call()
    return statistics.median(time_call(call) for _ in range(repeats))


def run_in_subprocess(*arguments: str) -> str:
    """The output of `python`. A new process has no compiled programs and its own peak memory."""
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=Path(__file__).parents[1], text=True
    )


def get_peak_memory_gib() -> float:
    """This process's peak resident memory, on Linux. `getrusage` would count its parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
