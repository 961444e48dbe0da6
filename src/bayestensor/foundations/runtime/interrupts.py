"""Ctrl-C and requests to terminate, for code that must not be left at just any point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    """A signal has asked the program to end."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def signals_as_exceptions() -> Iterator[None]:
    """A request to terminate raises `Stopped`, so that scratch files are removed as after Ctrl-C."""

    def stop(number: int, _frame: Any) -> None:
        raise Stopped(number)

    with _handled_by(stop):
        yield


@contextmanager
def signals_deferred() -> Iterator[Callable[..., None]]:
    """Yield a function that raises `Stopped` if a signal has come. The end of the block calls it too.

    An exception in the midst of a writer leaves NetCDF's lock held and Zarr's threads running, and HDF5's
    finalisers swallow it.
    """
    received: list[int] = []

    def stop_if_asked(*_: Any) -> None:
        if received:
            raise Stopped(received[0])

    with _handled_by(lambda number, _frame: received.append(number)):
        yield stop_if_asked
    stop_if_asked()


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    # Only the main thread gets signals, and one that is ignored, as under nohup, stays so.
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {
        n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
