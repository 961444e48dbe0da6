"""A copy of the data that is small enough to search on, and favours no chain order."""

import math
from typing import NamedTuple

import numpy as np

from bayestensor.dense.linalg import fixed_generator, leading_rows
from bayestensor.dense.observations import Observations
from bayestensor.dense.products import Compression, Sample
from bayestensor.dense.ranks import SMALL_CELLS
from bayestensor.dense.shapes import reduced_sizes
from bayestensor.dense.sources import Source
from bayestensor.foundations.cores import Cores
from bayestensor.foundations.typing import Array

_LARGEST_COPY = 2**27
_LARGEST_BASIS = 128
_SAMPLE_CELLS = 2**18
# Below this fraction of the sum of squares, what the copy leaves out cannot be had by subtraction.
_LEAST_LOSS = 1e-13


class SearchCopy(NamedTuple):
    source: Source
    bases: dict[int, Array]
    """Orthonormal rows for each axis that was reduced."""
    lost: float

    def lifted(self, cores: Cores, order: tuple[int, ...]) -> list[Array]:
        """A train on the copy as a train on the data."""
        pairs = zip(order, cores, strict=True)
        return [self.bases[axis].T @ core if axis in self.bases else core for axis, core in pairs]


def in_memory(source: Source) -> Source:
    """The same data as C-ordered float64 in main memory, copied only if it is not that already."""
    array = source.array
    if type(source) is Source and array.dtype == np.float64 and array.flags.c_contiguous:
        return source
    return Source(source.compute(Compression({}))[0])


def search_copy(observations: Observations, source: Source) -> SearchCopy | None:
    """Each long axis projected on its leading directions, in two passes. None if no copy is small enough."""
    shape = source.shape
    sizes = reduced_sizes(shape, SMALL_CELLS, least=2)
    if math.prod(sizes) > _LARGEST_COPY:
        return None
    if tuple(sizes) == shape:
        return SearchCopy(in_memory(source), {}, 0.0)
    sizes = reduced_sizes([min(size, _LARGEST_BASIS) for size in shape], SMALL_CELLS, least=2)
    axes = [axis for axis, size in enumerate(shape) if sizes[axis] < size]
    rng = fixed_generator()
    samples = source.compute(*(_fibres(shape, axis, sizes[axis], rng) for axis in axes))
    bases = {}
    for axis, sample in zip(axes, samples, strict=True):
        fibres = np.moveaxis(sample, axis, -1).reshape(-1, shape[axis]) / observations.unit
        bases[axis] = leading_rows(fibres, min(sizes[axis], len(fibres)))
    copy = Source(source.compute(Compression(bases))[0])
    lost = observations.energy - (copy.norm / observations.unit) ** 2
    return SearchCopy(copy, bases, max(lost, _LEAST_LOSS * observations.energy))


def _fibres(shape: tuple[int, ...], axis: int, n_directions: int, rng: np.random.Generator) -> Sample:
    """Whole fibres along `axis` through a random lattice of the other axes, a small part of the array."""
    others = [*shape[:axis], *shape[axis + 1 :]]
    wanted = max(_SAMPLE_CELLS // shape[axis], min(4 * n_directions, math.prod(others) // 16), 8)
    counts = reduced_sizes(others, wanted)
    counts.insert(axis, shape[axis])
    return Sample(
        [np.sort(rng.choice(size, n, replace=False)) for size, n in zip(shape, counts, strict=True)]
    )
