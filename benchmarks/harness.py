"""What every benchmark shares: the registry of tables, the clock and the real data."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Rows = Iterable[dict[str, Any]]
TABLES: dict[str, Callable[[], Rows]] = {}


class MissingData(Exception):
    """A table needs real data that is not on this machine."""


def table(rows: Callable[[], Rows]) -> Callable[[], Rows]:
    """Register a function that yields one dict a row. Its docstring is the table's title and method."""
    TABLES[rows.__name__] = rows
    return rows


def data_path(name: str) -> Path:
    folder = Path(os.environ.get("BAYESTENSOR_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / name).exists():
        raise MissingData(f"{name} is not in the folder that BAYESTENSOR_DATA names")
    return folder / name


def timed(
    call: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The shortest time of `repeats` calls in seconds, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        start = clock()
        result = call()
        best = min(best, clock() - start)
    return best, result


def processor_time(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds of all threads together, and the result."""
    start, result = time.process_time(), call()
    return time.process_time() - start, result


def with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Run a module-level function in a new process; return its peak resident gigabytes and its result."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_and_weigh, function, arguments).result()


def _call_and_weigh(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[float, Any]:
    result = function(*arguments)
    # Unlike ru_maxrss, this figure starts afresh in a new process.
    kibibytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return int(kibibytes) * 1024 / 1e9, result
