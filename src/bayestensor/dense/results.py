"""The mean and standard deviation of a posterior over the whole array, or over weighted sums of it."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from bayestensor.dense.data.blocks import Where
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.typing import Array

type Selection = Mapping[int, slice | Array]
"""For some axes, a slice of it or a matrix `(k, n)` of weights over it. The other axes stay whole."""

_LARGEST_LAZY_ARRAY = 2**44
_ALTERNATIVE = "Use predict for chosen cells, or contract for sums"


class ArrayPosterior(Protocol):
    """A distribution over arrays, in the data's units and the caller's axes. Each std is of the signal."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def noise_std(self) -> float: ...

    def average(self, selection: Selection) -> Array:
        """The posterior mean of a block or of weighted sums. A vector of weights removes its axis."""

    def std(self, selection: Selection) -> Array:
        """An array with all M axes: the whole array, a block of it, or weighted sums."""

    def cell_mean(self, indices: Array) -> Array:
        """`(n,)` for the cells `(n, M)`."""

    def cell_std(self, indices: Array) -> Array: ...


def block_of(selection: Selection, n_modes: int) -> Where | None:
    """The block that a selection takes, unless it has weights."""
    parts = [selection.get(axis, slice(None)) for axis in range(n_modes)]
    where = tuple(part for part in parts if isinstance(part, slice))
    return where if len(where) == n_modes else None


def whole_array(
    posterior: ArrayPosterior, *, with_std: bool, noise: NoiseModel | None, empty: Array | None, lazy: bool
) -> list[Any]:
    """The mean and, if wanted, the standard deviation with any `noise` added; as Dask arrays if `lazy`.

    Both are NaN in the cells of the mask `empty`, which broadcasts to the array.
    """
    shape, size = posterior.shape, math.prod(posterior.shape)
    makers = [functools.partial(_block, posterior, noise, empty, is_std) for is_std in (False, True)]
    makers = makers[: 1 + with_std]
    can_be_lazy = size <= _LARGEST_LAZY_ARRAY
    if lazy and can_be_lazy:
        from bayestensor.dense.data.dask_source import lazy_array

        return [lazy_array(make, shape) for make in makers]
    advice = (
        f"{_ALTERNATIVE}; reconstruct(lazy=True) gives a Dask array." if can_be_lazy else f"{_ALTERNATIVE}."
    )
    require_memory(8 * size * len(makers), f"The reconstruction of this {len(shape)}-mode array", advice)
    return [make((slice(None),) * len(shape)) for make in makers]


def weighted_sums(posterior: ArrayPosterior, weights: Mapping[int, Array], *, with_std: bool) -> list[Array]:
    """The mean and, if wanted, the standard deviation of a contraction. A vector removes its axis."""
    sizes = [weights[axis].shape[:-1] if axis in weights else (n,) for axis, n in enumerate(posterior.shape)]
    shape = sum(sizes, ())
    require_memory(
        8 * math.prod(shape) * (1 + with_std),
        "The result of this contraction",
        "Give weights for more axes.",
    )
    results = [posterior.average(weights)]
    if with_std:
        # Weights of any size are safe once their squares are.
        peaks = {axis: np.abs(values).max() or 1.0 for axis, values in weights.items()}
        std = posterior.std({axis: np.atleast_2d(values) / peaks[axis] for axis, values in weights.items()})
        results.append(std.reshape(shape) * math.prod(peaks.values()))
    return [result[()] for result in results]


def _block(
    posterior: ArrayPosterior, noise: NoiseModel | None, empty: Array | None, is_std: bool, where: Where
) -> Array:
    selection = dict(enumerate(where))
    block = posterior.std(selection) if is_std else posterior.average(selection)
    if is_std and noise is not None:
        signal = block if noise.knots is None else posterior.average(selection)
        np.hypot(block, noise.block_std(signal, where), out=block)
    return block if empty is None else np.where(np.broadcast_to(empty, posterior.shape)[where], np.nan, block)
