"""A look at the residuals that takes no pass of its own, since a fit at given ranks takes only a few.

Each slice has numbers of its own in a train, so a least-squares fit is orthogonal to its residuals in every
slice. Their sum of squares there is the data's less the train's, and the data's come with its norm.
"""

import math
from typing import Any

import numpy as np
from scipy.special import chdtri

from bayestensor.dense.data import blocks
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise.learning import looks_normal
from bayestensor.dense.noise.levels import differ_notably, spread_out
from bayestensor.dense.noise.model import slice_sums
from bayestensor.dense.noise.tails import FALSE_ALARMS, outlier_limit
from bayestensor.dense.train.leverage import CROWDED, longest_rows
from bayestensor.dense.train.shapes import count_parameters, middle_cut
from bayestensor.dense.train.sweeps import Fit
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.typing import Array

MOST_CELLS_IN_FULL = 2**17
# A sampled cell costs about as much as a pass over a few hundred.
_THINNING = 2048
_FEWEST, _MOST = 2**11, 2**15
_LONE_LEVERAGE = 1 / 8
_SHORTEST_ROW = 64
_SAFE = 1e-200


@np.errstate(all="ignore")
def slice_squares(source: Source) -> list[Array] | None:
    """For each axis of an array in main memory, the sum of squares of each slice. None if unsafe.

    This pass stands in for the one that would find the norm.
    """
    array, axes = source.array, blocks.memory_order(source.array)
    array, buffer = array.transpose(axes), np.empty(min(array.size, blocks.tile_cells(array)))
    # Short rows, so that a tile holds many of them.
    cut = array.ndim - 1 if array.shape[-1] >= _SHORTEST_ROW else middle_cut(array.shape)
    rows, columns = np.zeros(array.shape[:cut]), np.zeros(array.shape[cut:])
    for where in blocks.slabs(array.shape, blocks.tile_cells(array)):
        part, by_row, by_column = array[where], rows[where[:cut]], columns[where[cut:]]
        squares = np.square(part, out=buffer[: part.size].reshape(part.shape), dtype=np.float64)
        squares = squares.reshape(by_row.size, -1)
        by_row += (squares @ np.ones(by_column.size)).reshape(by_row.shape)
        by_column += (np.ones(by_row.size) @ squares).reshape(by_column.shape)
    sums = slice_sums(rows) + slice_sums(columns)
    if not _SAFE < (total := float(rows.sum())) < 1 / _SAFE:
        return None
    source.norm = math.sqrt(total)
    return [sums[at] for at in np.argsort(axes)]


def seems_white(observations: Observations, order: Order, fit: Fit, squares: list[Array] | None) -> bool:
    """Given the `slice_squares` of a large array. False only asks for a closer look."""
    source, std = observations.data, math.sqrt(fit.noise_variance)
    assert isinstance(source, Source)
    array, leverages = source.array.transpose(order), _main_leverages(fit.cores, source.size)
    if source.size <= MOST_CELLS_IN_FULL:
        signal = algebra.full(fit.cores)
        scores = _standardised((array / observations.unit - signal) / std, leverages)
        sums = slice_sums(np.square(scores))
        if any(each.min() < 1e-9 * each.max() for each in sums):
            return False
        if any(differ_notably(each, np.full(len(each), source.size / len(each))) for each in sums):
            return False
    else:
        if squares is None or not _has_even_slices(
            [squares[axis] / observations.unit**2 for axis in order], fit
        ):
            return False
        count = min(max(source.size // _THINNING, _FEWEST), _MOST)
        cells = np.unravel_index(spread_out(count, source.size), array.shape)
        values, signal = array[cells], algebra.values_at(fit.cores, np.transpose(cells))
        leverages = np.broadcast_to(leverages, array.shape)[cells] if leverages.ndim else leverages
        scores = _standardised((values / observations.unit - signal) / std, leverages)
        # Outliers that the sample missed still count in the fit's noise level.
        if not values.all() or scores @ scores / count < 1 - CROWDED - 3 * math.sqrt(2 / count):
            return False
    if np.abs(scores).max() > outlier_limit(math.inf, scores.size) or _may_have_lone_cell(fit.cores):
        return False
    some = slice(None) if scores.size <= _FEWEST else spread_out(_FEWEST, scores.size)
    return looks_normal(scores.ravel()[some], signal.ravel()[some])


def _has_even_slices(squares: list[Array], fit: Fit) -> bool:
    """Given the sum of squares of each slice of the data, along the chain."""
    sizes = [len(each) for each in squares]
    n_cells, tail = math.prod(sizes), FALSE_ALARMS / (2 * sum(sizes))
    # The priors' pull, and the noise that other cores keep, change the sums by about a variance a parameter.
    n_parameters = count_parameters(sizes, fit.ranks)
    for data, fitted, core in zip(squares, _fitted_squares(fit.cores), fit.cores, strict=True):
        sums, spare = data - fitted, n_cells / len(data) - core[:, 0].size
        if spare < 1:
            continue
        mean, slack = sums.sum() / len(sums), 2 * n_parameters / len(sums) * fit.noise_variance
        low, high = mean / spare * chdtri(spare, (1 - tail, tail))
        if not max(low - slack, 0.0) < sums.min() <= sums.max() < high + slack:
            return False
        # The score test for overdispersion mostly spares the search for the levels' prior.
        excess = spare / 2 * (sums @ sums / len(sums) / mean**2 - 1) - 1
        is_spread = excess > 2 * math.sqrt((2 + 12 / spare) / len(sums))
        if is_spread and differ_notably(sums, np.full(len(sums), spare)):
            return False
    return True


def _fitted_squares(cores: Cores) -> list[Array]:
    """For each mode of a train, the sum of squares of each slice."""
    after: list[Any] = [np.ones((1, 1))]
    for core in cores[:0:-1]:
        parts = (np.ascontiguousarray(part) for _, part in blocks.core_parts(core))
        after.append(sum(_ended(part, after[-1]) @ part.reshape(len(part), -1).T for part in parts))
    squares, gram = [], np.ones((1, 1))
    for core, later in zip(cores, after[::-1], strict=True):
        before, gram, shares = gram, np.zeros(later.shape), []
        for _, part in blocks.core_parts(core):
            part = np.ascontiguousarray(part)
            begun = (before @ part.reshape(len(part), -1)).reshape(part.shape)
            shares.append(_slice_products(begun, _ended(part, later)))
            gram += begun.reshape(-1, len(gram)).T @ part.reshape(-1, len(gram))
        squares.append(np.concatenate(shares))
    return squares


def _ended(core: Array, gram: Array) -> Array:
    return (core.reshape(-1, len(gram)) @ gram).reshape(len(core), -1)


def _slice_products(core: Array, other: Array) -> Array:
    products = np.einsum("aj,aj->j", core.reshape(len(core), -1), other.reshape(len(core), -1))
    return products.reshape(core.shape[1:]) @ np.ones(core.shape[2])


def _may_have_lone_cell(cores: Cores) -> bool:
    """A component that lies in a single cell has a long row at each end of the last bond."""
    last = cores[-1][:, :, 0]
    # The last core's rows are orthogonal, and no row of the frames is longer than a slice on its way.
    right = (np.square(last) / np.maximum(np.vecdot(last, last), _SAFE)[:, None]).sum(axis=0).max()
    longest = max(cores[:-1], key=lambda core: core.shape[1])
    if right * _slice_products(longest, longest).max() <= _LONE_LEVERAGE:
        return False
    return bool(right * longest_rows(cores[:-1])[-1] > _LONE_LEVERAGE)


def _standardised(residuals: Array, leverages: Array) -> Array:
    """The priors shrink a large core, which then takes up less of the noise than least squares would."""
    if not leverages.any():
        return residuals
    share = (1 - np.mean(np.square(residuals))) / np.mean(leverages)
    return residuals / np.sqrt(1 - np.clip(share, 0, 1) * leverages)


def _main_leverages(cores: Cores, n_cells: int) -> Array:
    """Those due to the largest core, if it is large enough to matter. They broadcast to the array."""
    mode = max(range(len(cores)), key=lambda at: cores[at].size)
    if cores[mode].size < CROWDED * n_cells:
        return np.zeros(())
    left = algebra.merge(cores[:mode])[0] if mode else np.ones((1, 1))
    right = algebra.merge(cores[mode + 1 :])[:, :, 0].T if mode + 1 < len(cores) else np.ones((1, 1))
    leverages = np.outer(*(np.square(np.linalg.qr(side)[0]).sum(axis=1) for side in (left, right)))
    return leverages.clip(max=0.99).reshape(
        [1 if at == mode else core.shape[1] for at, core in enumerate(cores)]
    )
