"""xarray objects as tables: the cells of a grid are its rows."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.typing import Array

_BYTES_PER_CELL_AND_COLUMN = 40


def readings(array: xr.DataArray, *others: Any) -> tuple[Any, ...]:
    """The coordinates, value and `others` of each cell that has one. A bare dimension counts from 0."""
    values = array.to_numpy()
    cells = np.nonzero(~pd.isna(values))
    frame = pd.DataFrame(
        {dim: array.get_index(dim).take(at) for dim, at in zip(array.dims, cells, strict=True)}
    )

    def at_cells(other: Any) -> Any:
        if isinstance(other, xr.DataArray):
            other = xr.align(array, other, join="exact")[1].broadcast_like(array).transpose(*array.dims)
        return None if other is None else np.broadcast_to(other, values.shape)[cells]

    return frame, pd.Series(values[cells], name=array.name), *map(at_cells, others)


def answers(
    grid: Any,
    names: list[Hashable],
    idle: list[Hashable],
    function: Callable[[pd.DataFrame], list[Array]],
    labels: list[str],
) -> list[xr.DataArray]:
    if isinstance(grid, xr.Coordinates):
        grid = grid.to_dataset()
    given = [name for name in names if name in grid.coords or name in grid.dims]
    if missing := [name for name in names if name not in given and name not in idle]:
        raise ValueError(f"The grid lacks the coordinates {missing}. The model was fitted on {names}.")
    dims = [dim for dim in grid.dims if any(dim in grid[name].dims for name in given)]
    sizes = {dim: grid.sizes[dim] for dim in dims}
    n_cells = int(np.prod(list(sizes.values()), dtype=float))
    require_memory(
        n_cells * len(names) * _BYTES_PER_CELL_AND_COLUMN,
        f"A grid of {n_cells:,} cells",
        "Predict it in parts.",
    )
    frame = pd.DataFrame({name: _at_cells(grid[name].variable, sizes) for name in given}).reindex(
        columns=names
    )
    coords = {name: coord for name, coord in grid.coords.items() if set(coord.dims) <= set(dims)}
    return [
        xr.DataArray(values.reshape(list(sizes.values())), coords, dims, label)
        for values, label in zip(function(frame), labels, strict=True)
    ]


def _at_cells(coordinate: xr.Variable, sizes: dict[Hashable, int]) -> pd.Index:
    """By position, which keeps time zones and categories."""
    positions = xr.Variable(coordinate.dims, np.arange(coordinate.size).reshape(coordinate.shape))
    values = coordinate.to_index() if coordinate.ndim == 1 else pd.Index(coordinate.to_numpy().ravel())
    return values.take(positions.set_dims(sizes).to_numpy().ravel())
