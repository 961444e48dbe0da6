"""A copy of the data that is small enough to search on, and favours no chain order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.products import Compression, Sample
from bayestensor.dense.data.sources import Source, in_memory
from bayestensor.dense.linalg import dithered, leading_rows
from bayestensor.dense.selection.ranks import SMALL_CELLS
from bayestensor.dense.train.shapes import reduced_sizes
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

_LARGEST_COPY = 2**27
_LARGEST_BASIS = 128
_SAMPLE_CELLS = 2**18
# With fewer fibres than this, their sample is too small for the largest basis.
_FEW_FIBRES = 64 * _LARGEST_BASIS
# Below this fraction of the sum of squares, what the copy leaves out cannot be had by subtraction.
_LEAST_LOSS = 1e-13


class SearchCopy(NamedTuple):
    observations: Observations
    """What a fit to the copy describes: the data, or the slices of it that were kept."""
    source: Source
    bases: dict[int, Array]
    """Orthonormal rows for each axis that was reduced."""
    lost: float

    def lifted(self, cores: Cores, order: tuple[int, ...]) -> list[Array]:
        """A train on the copy as a train on the data."""
        pairs = zip(order, cores, strict=True)
        return [self.bases[axis].T @ core if axis in self.bases else core for axis, core in pairs]


def laid_out(source: Source, order: Sequence[int]) -> Source:
    """A small array copied so that `order` is its order in memory, which spares every pass that copy."""
    if source.size > SMALL_CELLS or list(order) == sorted(order):
        return source
    return Source(np.ascontiguousarray(source.array.transpose(order)).transpose(np.argsort(order)))


def search_copy(observations: Observations, source: Source) -> SearchCopy | None:
    """Each long axis projected on its leading directions, in two passes. None if no copy is small enough.

    An axis that has too few fibres to show those directions is thinned instead.
    """
    shape = source.shape
    sizes = reduced_sizes(shape, SMALL_CELLS, least=2)
    if math.prod(sizes) > _LARGEST_COPY:
        return None
    if tuple(sizes) == shape:
        return SearchCopy(observations, source if type(source) is Source else in_memory(source), {}, 0.0)
    if source.size // max(shape) <= min(_FEW_FIBRES, 2 * max(shape)):
        return _thinned(observations, source)
    sizes = reduced_sizes([min(size, _LARGEST_BASIS) for size in shape], SMALL_CELLS, least=2)
    axes = [axis for axis, size in enumerate(shape) if sizes[axis] < size]
    samples = source.compute(*(_fibres(shape, axis, sizes[axis]) for axis in axes))
    bases = {}
    for axis, sample in zip(axes, samples, strict=True):
        fibres = np.moveaxis(sample, axis, -1).reshape(-1, shape[axis]) / observations.unit
        bases[axis] = leading_rows(dithered(fibres, sizes[axis]), min(sizes[axis], len(fibres)))
    copy = Source(source.compute(Compression(bases))[0])
    lost = observations.energy - (copy.norm / observations.unit) ** 2
    return SearchCopy(observations, copy, bases, lost if lost > _LEAST_LOSS * observations.energy else 0.0)


def _thinned(observations: Observations, source: Source) -> SearchCopy:
    """Evenly spaced slices along the longest axis. Unlike a basis from few fibres, they favour no cell."""
    longest = int(np.argmax(source.shape))
    slice_cells = source.size // source.shape[longest]
    count = min(max(4 * slice_cells, _SAMPLE_CELLS // slice_cells), SMALL_CELLS // slice_cells)
    step = math.ceil(source.shape[longest] / count)
    (slices,) = source.compute(Sample([step if axis == longest else 1 for axis in range(len(source.shape))]))
    part = Source(np.ascontiguousarray(slices))
    return SearchCopy(observations.of_part(part), part, {}, 0.0)


def _fibres(shape: tuple[int, ...], axis: int, n_directions: int) -> Sample:
    """Whole fibres along `axis`: enough to show that many directions, yet a small part of the array."""
    in_all = math.prod(shape) // shape[axis]
    count = max(_SAMPLE_CELLS // shape[axis], min(4 * n_directions, in_all // 16), 8)
    return Sample.of_fibres(shape, [other for other in range(len(shape)) if other != axis], count)
