"""Type names shared by every layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Seed = int | np.random.Generator | np.random.RandomState | None
type Report = Callable[[str], None]
"""Receives one line on how far a long computation has come."""
