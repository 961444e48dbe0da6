"""The mean and standard deviation of a posterior over the whole array, or over weighted sums of it."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestensor.dense.data.blocks import Where
from bayestensor.dense.train.posterior import Posterior
from bayestensor.foundations.memory import require_memory
from bayestensor.foundations.typing import Array

_LARGEST_LAZY_ARRAY = 2**44
_ALTERNATIVE = "Use predict for chosen cells, contract for sums, or train_ for slices and algebra"


def whole_array(posterior: Posterior, *, with_std: bool, noise_std: float, lazy: bool) -> list[Any]:
    """The mean and, if wanted, the standard deviation with `noise_std` added; as Dask arrays if `lazy`."""
    shape, size = posterior.mean.shape, posterior.mean.size
    makers = [functools.partial(_mean_block, posterior), functools.partial(_std_block, posterior, noise_std)]
    makers = makers[: 1 + with_std]
    can_be_lazy = size <= _LARGEST_LAZY_ARRAY
    if lazy and can_be_lazy:
        from bayestensor.dense.data.dask_source import lazy_array

        return [lazy_array(make, shape) for make in makers]
    advice = (
        f"{_ALTERNATIVE}; reconstruct(lazy=True) gives a Dask array." if can_be_lazy else f"{_ALTERNATIVE}."
    )
    require_memory(8 * size * len(makers), f"The reconstruction of this {len(shape)}-mode train", advice)
    return [make((slice(None),) * len(shape)) for make in makers]


def weighted_sums(posterior: Posterior, weights: Mapping[int, Array], *, with_std: bool) -> list[Array]:
    """The mean and, if wanted, the standard deviation of a contraction. A vector removes its axis."""
    sizes = [
        weights[axis].shape[:-1] if axis in weights else (n,) for axis, n in enumerate(posterior.mean.shape)
    ]
    shape = sum(sizes, ())
    require_memory(
        8 * math.prod(shape) * (1 + with_std),
        "The result of this contraction",
        "Give weights for more axes, or use train_.contract, which returns a Train.",
    )
    results = [posterior.average(weights)]
    if with_std:
        # Weights of any size are safe once their squares are.
        peaks = {axis: np.abs(values).max() or 1.0 for axis, values in weights.items()}
        std = posterior.std({axis: np.atleast_2d(values) / peaks[axis] for axis, values in weights.items()})
        results.append(std.reshape(shape) * math.prod(peaks.values()))
    return [result[()] for result in results]


def _mean_block(posterior: Posterior, where: Where) -> Array:
    return posterior.average(dict(enumerate(where)))


def _std_block(posterior: Posterior, noise_std: float, where: Where) -> Array:
    std = posterior.std(dict(enumerate(where)))
    return np.hypot(std, noise_std, out=std) if noise_std else std
