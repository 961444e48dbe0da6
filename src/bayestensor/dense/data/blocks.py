"""Cutting an array into blocks, and seeing a block as matrices, in NumPy or any array API library."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayestensor.foundations.typing import Array

type Where = tuple[slice, ...]
"""A block's place in the array: one slice an axis, each with its start and stop."""

BLOCK_CELLS = 2**24
"""What is read from a file, or handed to a worker, at a time."""
_CACHED_CELLS = 2**18


def slabs(shape: Sequence[int], max_cells: int, grain: Sequence[int] | None = None) -> Iterator[Where]:
    """Blocks of at most `max_cells`, as contiguous in C order as can be, and made of whole `grain`s."""
    steps = [min(unit, size) for unit, size in zip(grain or [1] * len(shape), shape, strict=True)]
    for axis in reversed(range(len(shape))):
        steps[axis] = min(shape[axis], steps[axis] * max(1, max_cells // math.prod(steps)))
    return grid(shape, steps)


def memory_order(block: Any) -> list[int]:
    """The axes from the slowest in memory to the fastest."""
    if isinstance(block, np.ndarray) and not block.flags.c_contiguous:
        return sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]))
    return list(range(block.ndim))


def unfoldings(
    block: Any, rows: list[int], columns: list[int], *, small: bool = False
) -> Iterator[tuple[Where, Where, Any]]:
    """Tiles of a block as floating-point matrices, each after its place along the `rows` and `columns` axes.

    Both lists are in memory order. A block that is such a matrix already comes whole, or as `small` views.
    Any other is copied a tile at a time, so that the copy stays in the cache. It lasts until the next.
    """
    xp = namespace(block)
    flipped = bool(rows) and memory_order(block)[-1] == rows[-1]
    outer, inner = (columns, rows) if flipped else (rows, columns)
    block = xp.permute_dims(block, (*outer, *inner))
    cut = len(outer)
    ready = xp is np and block.dtype == np.float64 and block.flags.c_contiguous
    whole = [(slice(None),) * block.ndim]
    tiles = whole if ready and not small else _square_tiles(block.shape, cut, tile_cells(block))
    # One buffer serves all tiles, since a Dask worker's allocator would return each to the system.
    buffer = np.empty(min(block.size, _CACHED_CELLS)) if xp is np and not ready else None
    for tile in tiles:
        part = block[tile]
        if buffer is None:
            part = part if ready else floating(part)
        else:
            part = buffer[: part.size].reshape(part.shape)
            part[...] = block[tile]
        matrix = xp.reshape(part, (math.prod(part.shape[:cut]), -1))
        yield (tile[cut:], tile[:cut], matrix.T) if flipped else (tile[:cut], tile[cut:], matrix)


def core_parts(core: Array) -> Iterator[tuple[slice, Array]]:
    """A core in runs of slices, so that work on a long one stays in the cache."""
    step = max(1, _CACHED_CELLS // 4 // core[:, 0].size)
    return ((slice(at, at + step), core[:, at : at + step]) for at in range(0, core.shape[1], step))


def is_dask(array: Any) -> bool:
    """Every xarray has the method, and answers None unless Dask holds its cells."""
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def loaded(block: Any) -> Array:
    """A block that was read, as a plain array with NaN in any masked cell."""
    return np.ma.filled(block.astype(np.float64), np.nan) if np.ma.is_masked(block) else np.asarray(block)


def tile_cells(block: Any) -> int:
    """How much to work on at a time: what stays in a processor's cache, or what keeps a device busy."""
    return _CACHED_CELLS if isinstance(block, np.ndarray) else BLOCK_CELLS


def namespace(block: Any) -> Any:
    if isinstance(block, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(block)


def floating(block: Any) -> Any:
    """In main memory, contiguous float64. A device keeps float32, for which it is built."""
    if isinstance(block, np.ndarray):
        return np.ascontiguousarray(block, dtype=np.float64)
    xp = namespace(block)
    return xp.astype(block, device_dtype(block), copy=False)


def device_dtype(block: Any) -> Any:
    xp = namespace(block)
    available = xp.__array_namespace_info__().dtypes(device=block.device, kind="real floating")
    narrow = xp.isdtype(block.dtype, "real floating") and xp.finfo(block.dtype).bits <= 32
    return xp.float32 if narrow or "float64" not in available else xp.float64


def beside(values: Array, block: Any) -> Any:
    """`values` on the block's device, in its type."""
    if isinstance(block, np.ndarray):
        return values
    return namespace(block).asarray(np.ascontiguousarray(values), dtype=block.dtype, device=block.device)


def to_host(values: Any) -> Array:
    if isinstance(values, np.ndarray):
        return values
    import array_api_compat as compat

    # Only recent versions of these two copy to the host through DLPack.
    if compat.is_torch_array(values) or compat.is_cupy_array(values):
        values = compat.to_device(values, "cpu")
    return np.from_dlpack(values, device="cpu").astype(np.float64)


def _square_tiles(shape: Sequence[int], cut: int, max_cells: int) -> Iterator[Where]:
    """Tiles that are near square as matrices split at `cut`, since thin ones waste the products."""
    n_columns = max(math.isqrt(max_cells), max_cells // math.prod(shape[:cut]))
    column_tiles = list(slabs(shape[cut:], n_columns))
    width = math.prod(part.stop for part in column_tiles[0])
    return (rows + columns for rows in slabs(shape[:cut], max_cells // width) for columns in column_tiles)


def grid(shape: Sequence[int], steps: Sequence[int]) -> Iterator[Where]:
    """Blocks of the size `steps`, smaller at the far edges."""
    starts = itertools.product(*(range(0, size, step) for size, step in zip(shape, steps, strict=True)))
    return (
        tuple(slice(at, min(at + step, size)) for at, step, size in zip(corner, steps, shape, strict=True))
        for corner in starts
    )
