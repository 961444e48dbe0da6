"""One line on standard error that says how far long work has come."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bayestensor.foundations.typing import Report

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
# There is one line. Of several fits in threads, the first to need it keeps it until it ends.
_THE_LINE = threading.Lock()


@contextmanager
def progress_line(progress: bool | str, label: str) -> Iterator[Report]:
    """Yield a cheap function that shows its text after `label`; the line is wiped when the block ends.

    `progress` is True, False, or "auto": only in a terminal or notebook, once work has taken a second.
    """
    if progress not in (True, False, "auto"):
        raise ValueError(f"progress must be True, False or 'auto', not {progress!r}")
    line = _Line(label, progress)
    try:
        yield line.show
    finally:
        line.wipe()


class _Line:
    def __init__(self, label: str, progress: bool | str) -> None:
        self._label = label
        self._forced = progress != "auto"
        self._start = time.monotonic()
        self._due = self._start + {"auto": _PATIENCE_SECONDS, True: 0.0, False: float("inf")}[progress]
        self._width = 0

    def show(self, text: str) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + _REDRAW_SECONDS
        if self._width or ((self._forced or _is_watched()) and _THE_LINE.acquire(blocking=False)):
            columns = max(shutil.get_terminal_size().columns - 1, 1)
            line = f"{self._label}: {text} ({now - self._start:.0f} s)"[:columns].ljust(self._width)
            self._width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def wipe(self) -> None:
        if self._width:
            _THE_LINE.release()
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__)
