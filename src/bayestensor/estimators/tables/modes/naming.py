"""The columns that a user's options name."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayestensor.foundations.processes.kernels import Kernel


def position_of(column: Any, names: Sequence[Hashable], option: str) -> int:
    """Of a column given by name or by number."""
    if column in names:
        return list(names).index(column)
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"{option} names the column {column!r}, but X has the columns {list(names)}.")


def kernels_by_column(kernels: Any, names: Sequence[Hashable]) -> list[Kernel | None]:
    given = kernels if isinstance(kernels, Mapping) else dict.fromkeys(names, kernels)
    chosen: list[Kernel | None] = [None] * len(names)
    place = given_place(kernels, names) or object()
    for column, kernel in given.items():
        if isinstance(kernel, Kernel):
            for name in column if column == place else [column]:
                chosen[position_of(name, names, "kernels")] = kernel
        elif not (isinstance(kernel, str) and kernel == "auto"):
            raise TypeError(
                f"kernels must be 'auto', a kernel of bayestensor.kernels, or a dict of them, not {kernel!r}."
            )
    return chosen


def given_place(kernels: Any, names: Sequence[Hashable]) -> tuple[Hashable, ...] | None:
    """The key of `kernels` that joins columns."""
    keys = (
        [key for key in kernels if isinstance(key, tuple) and key not in names]
        if isinstance(kernels, Mapping)
        else []
    )
    if len(keys) > 1 or any(not 2 <= len(set(key)) == len(key) <= 3 for key in keys):
        raise ValueError(f"kernels may join one group of two or three columns into a place, not {keys}.")
    return keys[0] if keys else None
