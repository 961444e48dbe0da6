"""Checks of what `BayesianTensorTrain` is given. Each refusal names its cause and the remedy."""

import math
from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayestensor.dense.data.blocks import is_dask, namespace, to_host
from bayestensor.dense.data.sources import DeviceSource, open_source
from bayestensor.dense.selection.search import Ranks
from bayestensor.dense.train.shapes import require_room
from bayestensor.estimators.limits import check_count, is_integer
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

MOST_CELLS_LOADED = 2**27
"""Up to this size, an array outside main memory may be read into it unasked."""


def checked_array(X: Any) -> Any:
    """A `Train`, or an array of real numbers with two or more modes. Large data is not read or copied."""
    X = checked_values(X)
    if len(X.shape) < 2:
        raise ValueError(
            f"A decomposition needs two or more modes, and this array has shape {tuple(X.shape)}."
        )
    return X


def checked_values(X: Any) -> Any:
    """A `Train`, or an array of real numbers with at least one cell."""
    if hasattr(X, "toarray") or hasattr(X, "todense"):
        raise TypeError("Sparse arrays are not supported. Pass a dense array, with NaN in any missing cell.")
    if not isinstance(X, Train):
        if not (hasattr(X, "shape") and hasattr(X, "dtype")):
            X = np.asarray(X)
        if not all(isinstance(size, Integral) for size in X.shape):
            raise ValueError("The array's shape is not known. For a Dask array, call compute_chunk_sizes().")
        _require_real(X)
    if 0 in X.shape:
        raise ValueError(f"The array has no cells: its shape is {tuple(X.shape)}.")
    return X


def loaded(array: Any) -> Array:
    """Any kind of array as NumPy's. A mask survives, which `np.asarray` on Dask or NetCDF data would drop."""
    if isinstance(array, np.ndarray | Train):
        return np.asanyarray(array)
    if is_dask(array):
        return np.asanyarray(array.compute())
    return to_host(array) if hasattr(array, "__dlpack__") else np.asanyarray(array[...])


def observed_cells(array: Array, may_be_empty: bool = False) -> tuple[Array, Array]:
    """The plain values, and which of them are neither NaN nor masked."""
    values = np.ma.getdata(array, subok=False)
    observed, infinite = np.isfinite(values), np.isinf(values)
    if np.ma.is_masked(array):
        observed &= ~np.ma.getmaskarray(array)
        infinite &= ~np.ma.getmaskarray(array)
    if infinite.any():
        raise ValueError(
            "The array holds infinite values. Replace them with NaN to have them treated as missing."
        )
    if not (may_be_empty or observed.any()):
        raise ValueError("All cells of the array are missing (NaN or masked), so there is nothing to fit.")
    return values, observed


def checked_order(order: Any, ranks: Any, n_modes: int, dims: tuple[Any, ...]) -> Order | None:
    """Axis numbers in chain order, or None for a search."""
    if order is None:
        order = "auto" if isinstance(ranks, str) else "given"
    if isinstance(order, str) and order in ("auto", "given"):
        return None if order == "auto" else tuple(range(n_modes))
    if np.iterable(order) and not isinstance(order, str):
        axes = tuple(axis_number(axis, dims, n_modes, "An entry of order") for axis in order)
        if sorted(axes) == list(range(n_modes)):
            return axes
    raise ValueError(f"order must be 'auto', 'given', or each of the {n_modes} axes once, not {order!r}.")


def axis_number(axis: Any, dims: tuple[Any, ...], n_modes: int, argument: str) -> int:
    """The axis that a number, or one of the dimension names `dims`, stands for."""
    if is_integer(axis):
        if -n_modes <= axis < n_modes:
            return int(axis) % n_modes
    elif isinstance(axis, Hashable) and axis in dims:
        return dims.index(axis)
    names = f", or one of {dims}" if dims else "; names work once a DataArray is fitted"
    raise ValueError(
        f"{argument} is {axis!r}, which is not an axis. Give a number from 0 to {n_modes - 1}{names}."
    )


def checked_ranks(ranks: Any, shape: Sequence[int], order: Order | None) -> Ranks:
    """None for automatic, one integer, or one for each bond. If `order` is known, it must hold them."""
    if isinstance(ranks, str) and ranks == "auto":
        return None
    if is_integer(ranks) and ranks >= 1:
        return int(ranks)
    if not np.iterable(ranks) or not all(is_integer(rank) and rank >= 1 for rank in ranks):
        raise ValueError(f"ranks must be 'auto', a positive integer, or a list of them, not {ranks!r}.")
    inner = tuple(map(int, ranks))
    if len(inner) == len(shape) + 1 and inner[0] == inner[-1] == 1:
        inner = inner[1:-1]
    if len(inner) != len(shape) - 1:
        raise ValueError(
            f"A train of {len(shape)} modes has {len(shape) - 1} ranks, or {len(shape) + 1} with a 1 at each "
            f"end, but ranks is {ranks!r}."
        )
    if order is not None:
        require_room(inner, [shape[axis] for axis in order])
    return inner


def checked_init(init: Any, shape: Sequence[int]) -> Train | None:
    if isinstance(init, Train):
        if init.shape != tuple(shape):
            raise ValueError(f"init has shape {init.shape}, but the data has shape {tuple(shape)}.")
        return init
    if not (isinstance(init, str) and init in ("spectral", "random")):
        raise ValueError(f"init must be 'spectral', 'random' or a Train, not {init!r}.")
    return None


def check_noise(noise_std: Any, noise_ratio: Any) -> None:
    if noise_std is not None and noise_ratio is not None:
        raise ValueError("Give noise_std or noise_ratio, not both: they state the same level in two ways.")
    if noise_std is not None and not (isinstance(noise_std, Real) and 0 < float(noise_std) < math.inf):
        raise ValueError(f"noise_std must be a positive number, or None to learn it, not {noise_std!r}.")
    if noise_ratio is not None and not (isinstance(noise_ratio, Real) and 0 < float(noise_ratio) <= 1):
        raise ValueError(
            f"noise_ratio must be a fraction of the data's norm, in (0, 1], not {noise_ratio!r}."
        )


def check_noise_model(noise: Any) -> None:
    if not (isinstance(noise, str) and noise in ("auto", "uniform")):
        raise ValueError(f"noise must be 'auto' or 'uniform', not {noise!r}. A known level is noise_std.")


def check_inference(inference: Any, n_chains: Any, n_draws: Any) -> None:
    if not (isinstance(inference, str) and inference in ("variational", "gibbs")):
        raise ValueError(f"inference must be 'variational' or 'gibbs', not {inference!r}.")
    check_count("n_chains", n_chains)
    if n_draws is not None and not (is_integer(n_draws) and n_draws >= 4):
        raise ValueError(
            f"n_draws must be an integer of 4 or more, or None for as many as needed, not {n_draws!r}."
        )


def checked_cells(indices: Any, shape: Sequence[int], dims: tuple[Any, ...]) -> Array:
    """`(n, M)` positions. Negative ones count from the end, and a table's columns may name the dimensions."""
    if dims and not isinstance(indices, np.ndarray):
        import narwhals.stable.v2 as nw

        table = nw.from_native(indices, pass_through=True, eager_only=True)
        if isinstance(table, nw.DataFrame) and set(dims) <= set(table.columns):
            indices = np.column_stack([table.get_column(dim).to_numpy() for dim in dims])
    cells = np.asarray(indices)
    if cells.ndim != 2 or cells.shape[1] != len(shape):
        raise ValueError(
            f"Give one row of {len(shape)} integers for each cell, not an array of shape {cells.shape}."
        )
    if cells.dtype.kind not in "iu" and cells.size:
        raise TypeError(f"Cells are given by integer positions, not {cells.dtype}.")
    sizes = np.array(shape)
    if (outside := (cells >= sizes) | (cells < -sizes)).any():
        row, axis = np.argwhere(outside)[0]
        raise ValueError(
            f"Row {row} has position {cells[row, axis]} on axis {axis}, whose size is {shape[axis]}."
        )
    cells = cells.astype(np.intp, copy=False)
    return cells % sizes if cells.min(initial=0) < 0 else cells


def _require_real(array: Any) -> None:
    if isinstance(array.dtype, np.dtype):
        real, is_complex = array.dtype.kind in "biuf", array.dtype.kind == "c"
    else:
        is_complex = namespace(array).isdtype(array.dtype, "complex floating")
        real = not is_complex
    if is_complex:
        raise TypeError("The array holds complex numbers. Stack its real and imaginary parts on a new axis.")
    if not real:
        raise TypeError(
            f"The array must hold real numbers, not {array.dtype}. Convert it with astype(float)."
        )


def in_memory(array: Any) -> Any:
    """An array with missing cells, as NumPy's."""
    source = open_source(array)
    if (source.lazy or isinstance(source, DeviceSource)) and source.size > MOST_CELLS_LOADED:
        raise ValueError(
            f"The array has missing cells, and such an array is fitted in main memory, but this one's "
            f"{source.size:,} cells are on disk, in Dask or on a device. Load it as a NumPy array if about "
            f"{32 * source.size / 1e9:.0f} GB are free, or fit a part of it."
        )
    return loaded(array)
