"""What `BayesianCP` is given, checked and turned into what its engine takes."""

import contextlib
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestensor.dense.cp.fit import MOST_CELLS_SEARCHED, MOST_CELLS_WEIGHED, weighted
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.data.blocks import slabs
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import MissingCells, Source, open_source
from bayestensor.dense.noise.cells import CellRecord
from bayestensor.dense.noise.dependence import zero_masks
from bayestensor.estimators.arrays import checks
from bayestensor.estimators.arrays.cp.left_out import LeftOut
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.trains.train import Train

MOST_COMPONENTS = 30
"""Of a search without `max_rank`."""
_LARGEST_RANK = 64


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) < 3:
        raise ValueError(
            f"Components are unique only with three or more modes, and this array has shape {tuple(shape)}. "
            "Stack several matrices, or use BayesianTensorTrain."
        )
    return tuple(map(int, shape))


def checked_rank(ranks: Any, max_rank: int | None, shape: Sequence[int]) -> tuple[int | None, int]:
    """The rank, or None for a search; and where that ends. Both are clipped to what any such array needs."""
    most = math.prod(shape) // max(shape)
    if isinstance(ranks, str) and ranks == "auto":
        return None, min(max_rank or MOST_COMPONENTS, most, _LARGEST_RANK)
    rank = ranks[0] if isinstance(ranks, list | tuple) and len(ranks) == 1 else ranks
    if not (isinstance(rank, int | np.integer) and not isinstance(rank, bool) and rank >= 1):
        raise ValueError(
            f"ranks must be 'auto' or the number of components, a positive integer, not {ranks!r}."
        )
    if min(int(rank), most) > _LARGEST_RANK:
        raise ValueError(
            f"BayesianCP fits at most {_LARGEST_RANK} components, not {rank}. To compress an array, use "
            "BayesianTensorTrain."
        )
    return min(int(rank), most), most


def checked_nonnegative(
    nonnegative: Any, dims: tuple[Hashable, ...], n_modes: int
) -> tuple[bool, ...] | None:
    """For each axis; None leaves it to the data."""
    if isinstance(nonnegative, str) and nonnegative == "auto":
        return None
    if isinstance(nonnegative, bool | np.bool_):
        return (bool(nonnegative),) * n_modes
    listed = nonnegative if np.iterable(nonnegative) and not isinstance(nonnegative, str) else [nonnegative]
    axes = {checks.axis_number(axis, dims, n_modes, "An entry of nonnegative") for axis in listed}
    return tuple(axis in axes for axis in range(n_modes))


class Opened(NamedTuple):
    data: WeightedArray
    left_out: LeftOut
    record: CellRecord
    """Without the outliers."""
    n_observed: int
    is_lazy: bool


def opened(array: Any, learns_noise: bool) -> Opened:
    """A fit takes hundreds of passes, so that all but a large complete array is read into memory."""
    if isinstance(array, Train):
        require_memory(8 * array.size, "This Train as an array", "Components are fitted to the cells.")
        array = array.to_array()
    given = source = open_source(array)
    resolution, is_loaded = Observations(given).resolution, given.size <= MOST_CELLS_WEIGHED
    if is_loaded:
        array = checks.loaded(array)
        # A small array is copied into the layout that the sweeps are quickest on.
        is_small = given.size <= MOST_CELLS_SEARCHED
        source = Source(np.ascontiguousarray(array, dtype=np.float64) if is_small else np.asarray(array))
    may_be_masked = is_loaded and learns_noise and not source.array.all()
    if not (np.ma.is_masked(array) or may_be_masked):
        with contextlib.suppress(MissingCells):
            data, record = (
                weighted(source, None, resolution),
                CellRecord(is_nonnegative=_has_no_negative(source)),
            )
            return Opened(data, LeftOut({}, {}), record, given.size, given.lazy)

    values, observed = checks.observed_cells(checks.in_memory(array))
    source = Source(np.ascontiguousarray(np.where(observed, values, 0.0), dtype=np.float64))
    left_out = LeftOut.of(source.array != 0 if learns_noise else observed, observed)
    values, seen = left_out.taken_from(source.array), left_out.taken_from(observed)
    if learns_noise and (masks := zero_masks(values, seen)):
        for mask in masks:
            seen = seen & ~mask
        observed[
            np.ix_(*(left_out.kept.get(axis, np.ones(n, bool)) for axis, n in enumerate(given.shape)))
        ] = seen
    data = weighted(Source(values), None if seen.all() else seen, resolution)
    record = CellRecord(is_nonnegative=_has_no_negative(source)).with_gaps(observed)
    return Opened(data, left_out, record, int(observed.sum()), given.lazy)


def _has_no_negative(source: Source) -> bool:
    """Of an array that is read in passes, it is not known."""
    return type(source) is Source and all(
        source.array[part].min() >= 0 for part in slabs(source.shape, 2**18)
    )
