"""An array with gaps as each engine sees it: as entries, or as a complete stand-in."""

import copy
import functools
import itertools
import math
from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayestensor.completion.inference.entries import GridEntries, GridNoise
from bayestensor.completion.patches import in_patches, patch_sides
from bayestensor.dense.data.blocks import slabs
from bayestensor.dense.data.chains import ArrayChain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise.model import along
from bayestensor.dense.selection.copies import laid_out
from bayestensor.dense.train.shapes import middle_cut
from bayestensor.dense.train.views import mapped
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

# Normal equations lose more digits than the dense engine's projections.
_RESOLUTION = 1e-12
_CACHED_CELLS = 2**15
_HELD_OUT_SHARE = 0.125
_MOST_HELD_OUT = 50_000
# A group of cells that is cut off from the rest matters from this share on, which needs this many missing.
_LARGE_GROUP, _LEAST_MISSING = 0.1, 0.375
_SAMPLED_CELLS = 2**13


class Disconnected(ValueError):
    """The observed cells do not tie the array together."""


class GappyObservations(Observations):
    """The `count` observed cells of an array whose other cells are zero."""

    def __init__(
        self, data: Source, count: int, noise_std: float | None = None, noise_ratio: float | None = None
    ) -> None:
        super().__init__(data, noise_std, noise_ratio)
        self.count, self.resolution = count, max(self.resolution, _RESOLUTION)

    @property
    def cell_unit(self) -> float:
        return self.unit


class _Unscaled(Observations):
    @property
    def unit(self) -> float:
        return 1.0


class GappyArray:
    """A private copy of the data, in the engine's units and zero where it is missing or held out."""

    def __init__(
        self, array: Array, observed: Array, noise_std: float | None, noise_ratio: float | None
    ) -> None:
        self.shape, self.observed = array.shape, np.array(observed, order="C")
        self.count = int(np.count_nonzero(observed))
        source = Source(np.where(observed, array, array.dtype.type(0)))
        self.observations = GappyObservations(source, self.count, noise_std, noise_ratio)
        self.values = np.ascontiguousarray(source.array, dtype=np.float64)
        self.values /= self.observations.unit
        _require_connected(self.observed, self.count)
        self._rows, self._columns = _observed_shares(self.observed)
        self.least_variance = self.observations.resolution**2
        self._held_out, self._held_out_values = np.zeros(0, np.intp), np.zeros(0)
        self.held_out_patches = np.zeros(0, np.intp)
        """The number of each held-out cell's patch."""
        self._weights: Array | None = None
        self._scales: dict[int, Array] = {}
        self.may_centre = False
        """Whether the slices of a core may have a common mean."""
        self._entries: dict[Order, GridEntries] = {}

    @property
    def share(self) -> float:
        """Of the cells that a fit now sees."""
        return self.count / self.values.size

    @property
    def noise(self) -> GridNoise:
        known = self.observations.known_variance
        return GridNoise(
            self.count,
            1 / (known or 1),
            least_variance=self.least_variance,
            is_known=known is not None,
            log_weights=0.0 if self._weights is None else float(np.log(self.weights[self.observed]).sum()),
        )

    @property
    def weights(self) -> Array:
        """Each cell's precision over the mean of the observed cells', and zero in the gaps."""
        if self._weights is None:
            return self.observed
        return self._weights * self.observed / self._weights[self.observed].mean()

    def weighted(self, precisions: Array, slice_levels: Mapping[int, Array]) -> GappyArray:
        """The same cells with these relative precisions, of which `slice_levels` are the separable part.

        Weights leave the noisiest slices to their prior, which may therefore have a mean.
        """
        other = copy.copy(self)
        other._weights, other._entries, other.may_centre = np.broadcast_to(precisions, self.shape), {}, True
        other._scales = {axis: np.sqrt(levels / levels.mean()) for axis, levels in slice_levels.items()}
        return other

    @property
    def mean(self) -> float:
        return float(self.values.sum()) / self.count

    @property
    def variance(self) -> float:
        return float(np.vdot(self.values, self.values)) / self.count - self.mean**2

    def sizes(self, order: Order) -> list[int]:
        return [self.shape[axis] for axis in order]

    def entries(self, order: Order) -> GridEntries:
        if order not in self._entries:
            self._entries = {order: self.with_weights(self.weights, order)}
        return self._entries[order]

    def with_weights(self, weights: Array, order: Order) -> GridEntries:
        weighted = self.values if weights.dtype == bool else self.values * weights
        sources = [laid_out(Source(array), order) for array in (weighted, weights)]
        values = sources[0].array if weighted is self.values else self.values
        chains = (ArrayChain(_Unscaled(source), order, source) for source in sources)
        arrays = (array.transpose(order) for array in (values, sources[1].array))
        return GridEntries(next(arrays), next(arrays), *(chain.contractions for chain in chains))

    def stand_in(self, model: Train) -> Observations:
        """The model, plus each residual over the share of cells observed around it.

        On average that is the complete array, with the noise variance divided by the share observed. Its
        slices are scaled to one noise level, which `unscaled` undoes, and its noisier cells are damped.
        """
        filled, counted = np.ascontiguousarray(model.to_array()), self.observed
        scales = math.prod(along(vector, axis, filled.ndim) for axis, vector in self._scales.items())
        if self._weights is not None:
            counted = self.weights * np.square(scales)
            counted = np.minimum(counted / np.median(counted[self.observed]), 1.0)
        matrices = [array.reshape(len(self._rows), -1) for array in (filled, self.values, counted)]
        for rows, columns in slabs(matrices[0].shape, _CACHED_CELLS):
            block, values, observed = (matrix[rows, columns] for matrix in matrices)
            # A floor on the local share keeps a lone cell in an empty region from becoming a spike.
            shares = np.outer(self._rows[rows] * self.share, self._columns[columns]).clip(self.share, 1)
            block += (values - block) * observed / shares
        known = self.observations.known_variance
        return Observations(
            Source(filled / scales if self._scales else filled), known and math.sqrt(known / self.share)
        )

    def unscaled(self, train: Train) -> Train:
        return mapped(train, self._scales) if self._scales else train

    @functools.cached_property
    def patch_sides(self) -> list[int]:
        return patch_sides(self.observed)

    @property
    def held_out_cells(self) -> tuple[Array, ...]:
        return np.unravel_index(self._held_out, self.shape)

    def hold_out(self, fewest: int) -> bool:
        """Hide some observed cells from the fits, in patches like the gaps, unless they would be too few."""
        if (n_held := min(int(_HELD_OUT_SHARE * self.count), _MOST_HELD_OUT)) >= fewest:
            self._held_out, self.held_out_patches = in_patches(
                np.flatnonzero(self.observed), self.shape, self.patch_sides, n_held
            )
            self._held_out_values = self.values.take(self._held_out)
            self._set_held_out(np.zeros(n_held), is_observed=False)
        return n_held >= fewest

    def put_back(self) -> bool:
        """Show the held-out cells again. Returns whether there were any."""
        if not len(self._held_out):
            return False
        self._set_held_out(self._held_out_values, is_observed=True)
        self._held_out = self.held_out_patches = np.zeros(0, np.intp)
        self._held_out_values = np.zeros(0)
        return True

    def held_out_errors(self, model: Train) -> Array:
        """The weighted squared error at each held-out cell."""
        return np.square(model[self.held_out_cells] - self._held_out_values) * self.held_out_weights

    @property
    def held_out_weights(self) -> Array | float:
        if self._weights is None:
            return 1.0
        return self._weights[self.held_out_cells] / self._weights[self.observed].mean()

    def _set_held_out(self, values: Array, *, is_observed: bool) -> None:
        self.values.put(self._held_out, values)
        self.observed.put(self._held_out, is_observed)
        self.count, self._entries = int(np.count_nonzero(self.observed)), {}


def _require_connected(observed: Array, count: int) -> None:
    """Refuse large groups of cells that share no position on two axes.

    One group could be scaled up along one axis and down along the other, so nothing fixes the cells between
    the groups, and a factorised posterior would not show it. A sample of the cells mostly settles the matter.
    """
    if count > (1 - _LEAST_MISSING) * observed.size:
        return
    cells = np.flatnonzero(observed)
    sample = np.unravel_index(np.random.default_rng(0).choice(cells, _SAMPLED_CELLS), observed.shape)
    for first, second in itertools.combinations(range(observed.ndim), 2):
        if _are_split(sample[first], sample[second]):
            every = np.unravel_index(cells, observed.shape)
            if _are_split(every[first], every[second]):
                raise Disconnected(
                    f"The observed cells fall into groups that share no position on axis {first} and none on "
                    f"axis {second}, so nothing determines the cells between them. Fit each group by itself."
                )


def _are_split(rows: Array, columns: Array) -> bool:
    """Whether these cells of a matrix form two or more large groups that share no row and no column."""
    n_rows = rows.max() + 1
    side = n_rows + columns.max() + 1
    links = sparse.coo_array((np.ones(len(rows)), (rows, n_rows + columns)), shape=(side, side))
    sizes = np.bincount(connected_components(links, directed=False)[1][rows])
    return int(np.count_nonzero(sizes >= max(_LARGE_GROUP * len(rows), 2))) > 1


def _observed_shares(observed: Array) -> tuple[Array, Array]:
    """The share observed around each cell over the whole array's, as the two factors of an unfolding.

    It is the product, over the axes, of that ratio for the cell's slice.
    """
    cut, axes = middle_cut(observed.shape), range(observed.ndim)
    matrix = observed.reshape(math.prod(observed.shape[:cut]), -1)
    factors = []
    for summed, shape in ((1, observed.shape[:cut]), (0, observed.shape[cut:])):
        counts = np.count_nonzero(matrix, axis=summed).reshape(shape)
        others = [
            tuple(other for other in axes[: len(shape)] if other != axis) for axis in axes[: len(shape)]
        ]
        factors.append(
            np.ravel(math.prod(counts.mean(rest, keepdims=True) / counts.mean() for rest in others))
        )
    return factors[0], factors[1]
