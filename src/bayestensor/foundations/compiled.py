"""The compile policy. Loops are serial and free of the interpreter lock, so that threads can share them.

Numba's cache misses edits to callees in other files, so a compiled loop calls only loops of its own file.
"""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, which lets them use vector units. NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)  # type: ignore[call-overload]
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(**_OPTIONS)(function)  # type: ignore[call-overload]
