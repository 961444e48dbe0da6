"""One pool of threads for the compiled loops, with BLAS held to one thread while they run."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import scipy.linalg  # noqa: F401  # Loads the BLAS that compiled loops call, so that it is limited too.
from threadpoolctl import ThreadpoolController

# In seconds. Waking the pool can cost a millisecond in a virtual machine, so less work stays with the caller.
_WORTH_A_THREAD = 3e-3
_MEMORY = 0.98


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(process: int, n_threads: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="bayestensor")


class _Loan:
    """BLAS's limit is one setting for the process: the first caller takes it and the last restores it."""

    lock = threading.Lock()
    holders = 0
    n_threads = 1
    limit: Any = None
    item_seconds = 0.0
    """A running mean. It decides only where items run, so races on it are harmless."""


@contextmanager
def borrowed_threads() -> Iterator[None]:
    """Give `in_threads` as many threads as BLAS may use, so that users limit both in the usual ways."""
    with _Loan.lock:
        if _Loan.holders == 0:
            allowed = [library["num_threads"] for library in _blas().info()]
            _Loan.n_threads = min(allowed, default=os.process_cpu_count() or 1)
            _Loan.item_seconds = _WORTH_A_THREAD / 2
            _Loan.limit = _blas().limit(limits=1)
        _Loan.holders += 1
    try:
        yield
    finally:
        with _Loan.lock:
            _Loan.holders -= 1
            if _Loan.holders == 0:
                _Loan.limit.restore_original_limits()
                _Loan.n_threads = 1


def in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, in order, so that sums do not depend on the number of threads. Must not be nested."""
    n_threads = _Loan.n_threads
    if n_threads == 1 or len(items) == 1:
        yield from map(function, items)
        return
    function = partial(_timed, function)
    if len(items) * _Loan.item_seconds < _WORTH_A_THREAD:
        yield from map(function, items)
        return
    pool = _pool(os.getpid(), n_threads)
    if len(items) <= n_threads:
        # The caller takes one item itself, which saves waking a thread and being woken by it.
        others = [pool.submit(function, item) for item in items[1:]]
        yield function(items[0])
        yield from (other.result() for other in others)
        return
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > 4 * n_threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _timed[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    start = time.perf_counter()
    result = function(item)
    _Loan.item_seconds += (1 - _MEMORY) * (time.perf_counter() - start - _Loan.item_seconds)
    return result
