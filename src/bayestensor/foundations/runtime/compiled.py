"""The compile policy. Loops are serial and free of the interpreter lock, so that threads can share them.

Numba's cache misses edits to callees in other files, so a compiled loop calls only loops of its own file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Sums may be reordered, which lets them use vector units. NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


class _OptionalCache(FunctionCache):
    """The cache only saves time, so a damaged file or a full disk is no reason to stop."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    loop = numba.njit(**_OPTIONS)(function)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # No cache folder is writable.
        loop._cache = _OptionalCache(function)
    return loop
