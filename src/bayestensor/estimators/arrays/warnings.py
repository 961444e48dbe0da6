"""What a user should be told about a fitted tensor train."""

import math
import warnings

import numpy as np

from bayestensor.dense.data.observations import Observations
from bayestensor.dense.train.shapes import count_parameters
from bayestensor.dense.train.sweeps import Fit
from bayestensor.estimators.limits import RankWarning
from bayestensor.foundations.trains.train import Train

# Below this many cells any model is about as large as its data.
_LEAST_CELLS_TO_COMPRESS = 10**4


def warn_of_ranks(fit: Fit, observations: Observations, max_rank: int | None) -> None:
    """Warn if automatic ranks met their limit, or found no compact model."""
    sizes = [core.shape[1] for core in fit.cores]
    noisy = observations.known_variance is None and fit.noise_variance > (4 * observations.resolution) ** 2
    if fit.capped and max_rank is not None:
        message = f"max_rank={max_rank} binds: the data supports higher ranks than {fit.ranks}. Raise it."
    elif fit.capped:
        message = (
            f"The array is not low-rank: the ranks reached {fit.ranks}, the limit that keeps a fit of this "
            "shape quick, and the rest counts as noise. Set max_rank to allow more, or noise_ratio for less."
        )
    elif noisy and _is_level(fit, sizes):
        message = (
            "The array is not low-rank: no structure stands above the noise, so that the model is a constant "
            "and all variation counts as noise."
        )
    elif noisy and _compresses_little(fit, sizes):
        message = f"The array is not low-rank: at ranks {fit.ranks} the model has over half as many numbers."
    else:
        return
    warnings.warn(message, RankWarning, stacklevel=3)


def _compresses_little(fit: Fit, sizes: list[int]) -> bool:
    cells = math.prod(sizes)
    # No train shortens a mode, so many small slices compress little even at ranks well below the highest.
    share = 1 / 2 if (cells // max(sizes)) ** 2 >= _LEAST_CELLS_TO_COMPRESS else 3 / 4
    return cells >= _LEAST_CELLS_TO_COMPRESS and count_parameters(sizes, fit.ranks) > share * cells


def _is_level(fit: Fit, sizes: list[int]) -> bool:
    """Whether the model varies no more than one fitted to a constant plus noise would."""
    if max(fit.ranks) > 1:
        return False
    model = Train(fit.cores)
    level = model.contract({axis: np.full(size, 1 / size) for axis, size in enumerate(sizes)})
    return (model - level).norm() ** 2 < 3 * fit.least_error
