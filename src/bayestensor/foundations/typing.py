"""Type names shared by every layer."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Report: TypeAlias = Callable[[str], None]
"""Receives one line on how far a long computation has come."""
