"""A look at the residuals that takes no pass over the data, since a fit at given ranks takes only a few."""

import math

import numpy as np

from bayestensor.dense.noise.learning import looks_normal
from bayestensor.dense.noise.levels import differ_notably, spread_out
from bayestensor.dense.noise.model import slice_sums
from bayestensor.dense.noise.tails import outlier_limit
from bayestensor.dense.train.leverage import CROWDED, longest_rows
from bayestensor.dense.train.sweeps import Fit
from bayestensor.foundations import cores as algebra
from bayestensor.foundations.cores import Cores
from bayestensor.foundations.orders import Order
from bayestensor.foundations.typing import Array

_MOST_CELLS_IN_FULL = 2**17
# A sampled cell costs about as much as a pass over this many.
_THINNING = 512
_FEWEST, _MOST = 2**11, 2**16


def seems_white(array: Array, order: Order, fit: Fit, unit: float) -> bool:
    """On all cells of a small array, and on a sample of a large one. False only asks for a closer look."""
    array = array.transpose(order)
    leverages, std = _main_leverages(fit.cores, array.size), math.sqrt(fit.noise_variance)
    if array.size <= _MOST_CELLS_IN_FULL:
        signal = algebra.full(fit.cores)
        scores = _standardised((array / unit - signal) / std, leverages)
        sums, counts = (
            slice_sums(np.square(scores)),
            [np.full(size, array.size / size) for size in array.shape],
        )
        has_blank = any(each.min() < 1e-9 * each.max() for each in sums)
    else:
        count = min(max(array.size // _THINNING, _FEWEST), _MOST)
        cells = np.unravel_index(spread_out(count, array.size), array.shape)
        values, signal = array[cells], algebra.values_at(fit.cores, np.transpose(cells))
        scores = _standardised((values / unit - signal) / std, np.broadcast_to(leverages, array.shape)[cells])
        sums, counts = ([np.bincount(at, each) for at in cells] for each in (np.square(scores), None))
        # Outliers that the sample missed still count in the fit's noise level.
        if np.mean(np.square(scores)) < 1 - CROWDED - 3 * math.sqrt(2 / count):
            return False
        has_blank = not values.all()
    has_outlier = np.abs(scores).max() > outlier_limit(math.inf, scores.size)
    if has_blank or has_outlier or any(map(differ_notably, sums, counts)):
        return False
    # A component that lies in a single cell has a long row at each end of the last bond.
    last = np.linalg.qr(fit.cores[-1][:, :, 0].T)[0]
    if longest_rows(fit.cores[:-1])[-1] * np.square(last).sum(axis=1).max() > 1 / 8:
        return False
    some = slice(None) if scores.size <= _FEWEST else spread_out(_FEWEST, scores.size)
    return looks_normal(scores.ravel()[some], signal.ravel()[some])


def _standardised(residuals: Array, leverages: Array) -> Array:
    """The priors shrink a large core, which then takes up less of the noise than least squares would."""
    share = (1 - np.mean(np.square(residuals))) / np.mean(leverages) if leverages.any() else 0.0
    return residuals / np.sqrt(1 - np.clip(share, 0, 1) * leverages)


def _main_leverages(cores: Cores, n_cells: int) -> Array:
    """Those due to the largest core, if it is large enough to matter. They broadcast to the array."""
    mode = int(np.argmax([core.size for core in cores]))
    if cores[mode].size < CROWDED * n_cells:
        return np.zeros(())
    left = algebra.merge(cores[:mode])[0] if mode else np.ones((1, 1))
    right = algebra.merge(cores[mode + 1 :])[:, :, 0].T if mode + 1 < len(cores) else np.ones((1, 1))
    leverages = np.outer(*(np.square(np.linalg.qr(side)[0]).sum(axis=1) for side in (left, right)))
    return leverages.clip(max=0.99).reshape(
        [1 if at == mode else core.shape[1] for at, core in enumerate(cores)]
    )
