"""The posterior of a train with independent Gaussian slices, and its error bars in closed form."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayestensor.completion.inference import paired
from bayestensor.completion.inference.entries import GridEntries, GridFit, mean_cores
from bayestensor.completion.inference.factor import has_cells
from bayestensor.completion.inference.solves import in_batches
from bayestensor.completion.kriging import kriged
from bayestensor.completion.new_slices import orthonormal_changes
from bayestensor.completion.predictive.error_bars import slice_errors, unturned_shares
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.dense.results import block_of
from bayestensor.dense.train.posterior import Posterior
from bayestensor.foundations import packed
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.train import Train, selected_array
from bayestensor.foundations.typing import Array

# A chosen cell costs about as much as this many cells of the whole array, which share their products.
_DEARER_CELL = 32


class SlicePosterior(Posterior):
    """Each slice of each core has its own covariance, so the error bars know where data was missing.

    The variances of the cells form a train themselves. Its bonds carry two packed matrices: the outer product
    of the mean of the chain so far, and its covariance. Nothing is subtracted, so that no digits cancel.

    Parameters
    ----------
    mean : Train
    noise_std : float
    roots : list of arrays
        For each mode in chain order, `(n, R(R+1)/2)` upper triangles U, row by row. U Uᵀ is the covariance of
        the slice's R = r_left · r_right numbers.
    unit : float
        The last mode's roots are in multiples of this.
    hidden_std : float
        Of components too faint to be found, or found in error, taken as independent from cell to cell.
    unshrunk : Train
        The mean with what the priors took from it put back. The difference is one more direction of error.
    hidden_levels : dict, optional
        The state of a `NoiseModel`. It scales `hidden_std` in cells, since more can hide in more noise.
    """

    def __init__(
        self,
        mean: Train,
        noise_std: float,
        roots: list[Array],
        unit: float,
        hidden_std: float,
        unshrunk: Train,
        hidden_levels: dict[str, Any] | None = None,
    ) -> None:
        shapes = [(core.shape[1], packed.packed_size(core[:, 0].size)) for core in mean.cores]
        if [root.shape for root in roots] != shapes or (unshrunk.shape, unshrunk.ranks) != (
            mean.shape,
            mean.ranks,
        ):
            raise ValueError("The covariances do not have the shape of their mean.")
        self.mean, self.noise_std, self.roots, self.unit = mean, float(noise_std), roots, float(unit)
        self.hidden_std, self.unshrunk = float(hidden_std), unshrunk
        self.hidden_levels = NoiseModel.restored(hidden_levels, mean.shape) if hidden_levels else None

    @classmethod
    def of(
        cls,
        fit: GridFit,
        order: Sequence[int],
        unit: float,
        *,
        sandwich: GridEntries | None = None,
        noise_std: float | None = None,
    ) -> Self:
        """A fit in the data's units."""
        errors = list(slice_errors(fit, sandwich))
        regrown = [factor.shifted(each.losses) for factor, each in zip(fit.factors, errors, strict=True)]
        means, unshrunk = map(mean_cores, (fit, replace(fit, factors=regrown)))
        roots = [each.roots for each in errors]
        roots[-1] = roots[-1] * fit.core.mean[0]
        for mode, factor in enumerate(fit.factors):
            if not (seen := has_cells(factor.sites)).all() and seen.any():
                slices, upper = _empty_slices(means, mode, seen, _unpacked(roots[mode][seen]))
                roots[mode][~seen] = packed.pack(upper)
                means[mode], unshrunk[mode] = np.array(means[mode]), np.array(unshrunk[mode])
                means[mode][:, ~seen] = unshrunk[mode][:, ~seen] = slices
        mean, regrown_mean = (Train([*cores, last * unit], order) for *cores, last in (means, unshrunk))
        # The roots are most of a model's size, and seven digits of them do.
        stored = [root.astype(np.float32) for root in roots]
        return cls(mean, noise_std or unit * fit.noise.precision**-0.5, stored, unit, 0.0, regrown_mean)

    def with_hidden(self, variance: float, levels: NoiseModel | None = None) -> Self:
        """With an error of so many noise variances in each cell, times any `levels`."""
        changes = {
            "hidden_std": self.noise_std * variance**0.5,
            "hidden_levels": levels.state() if levels and variance else None,
        }
        return type(self)(**self.state() | changes)

    def widened(self, factor: float) -> Self:
        """With the signal's variance times `factor`."""
        scale = math.sqrt(factor)
        changes: dict[str, Any] = {
            "roots": [root * scale for root in self.roots],
            "hidden_std": self.hidden_std * scale,
        }
        return type(self)(**self.state() | changes)

    def state(self) -> dict[str, Any]:
        names = ("mean", "noise_std", "roots", "unit", "hidden_std", "unshrunk")
        levels = self.hidden_levels and self.hidden_levels.state()
        return {name: getattr(self, name) for name in names} | {"hidden_levels": levels}

    def cell_std(self, indices: Array) -> Array:
        if len(indices) * _DEARER_CELL > self.mean.size:
            return self.std({})[tuple(indices.T)]
        cells = indices[:, list(self.mean.order)]
        shrinkage = algebra.values_at(self.unshrunk.cores, cells) - algebra.values_at(self.mean.cores, cells)
        gains = (
            1.0
            if self.hidden_levels is None
            else self.hidden_levels.cell_std(self.cell_mean(indices), indices) ** 2
        )
        return self._std(algebra.values_at(self._variance_cores, cells), gains, shrinkage)

    def std(self, selection: Mapping[int, slice | Array]) -> Array:
        parts = [selection.get(axis, slice(None)) for axis in self.mean.order]
        cores = [
            self._variance_cores[mode][:, part]
            if isinstance(part, slice)
            else self._variance_core(mode, part)
            for mode, part in enumerate(parts)
        ]
        gains = [np.ones(1) if isinstance(part, slice) else np.square(part).sum(axis=1) for part in parts]
        average, squares = self.average(selection), functools.reduce(np.multiply.outer, gains)
        if self.hidden_levels is not None and (where := block_of(selection, average.ndim)):
            squares = np.broadcast_to(
                self.hidden_levels.block_std(average, where) ** 2, average.shape
            ).transpose(self.mean.order)
        shrinkage = selected_array(self.unshrunk, selection) - average
        std = self._std(
            algebra.full(cores),
            squares,
            shrinkage.transpose(self.mean.order),
        )
        return std.transpose(np.argsort(self.mean.order))

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        drawn, times = [], rng.standard_normal((count, 1, 1, 1))
        for mode, (core, regrown) in enumerate(zip(self.mean.cores, self.unshrunk.cores, strict=True)):
            left, size, right = core.shape
            noise = _unpacked(self.roots[mode]) @ rng.standard_normal((size, left * right, count))
            noise *= self.unit if mode == self.mean.ndim - 1 else 1.0
            drawn.append(
                core
                + times * (regrown - core)
                + noise.reshape(size, left, right, count).transpose(3, 1, 0, 2)
            )
        trains = [Train(cores, self.mean.order) for cores in zip(*drawn, strict=True)]
        return [train + self._hidden_draw(rng) for train in trains] if self.hidden_std else trains

    def _hidden_draw(self, rng: np.random.Generator) -> Train:
        """Random signs of rank 1, whose cells are uncorrelated."""
        signs = [rng.choice([-1.0, 1.0], (1, core.shape[1], 1)) for core in self.mean.cores]
        return Train(signs, self.mean.order) * self.hidden_std

    def _std(self, variances: Array, squared_weights: Array | float, shrinkage: Array) -> Array:
        variances += (shrinkage / self.unit) ** 2
        variances += (self.hidden_std / self.unit) ** 2 * squared_weights
        np.sqrt(np.maximum(variances, 0.0, out=variances), out=variances)
        variances *= self.unit
        return variances

    @functools.cached_property
    def _variance_cores(self) -> list[Array]:
        return [self._variance_core(mode, None) for mode in range(self.mean.ndim)]

    def _variance_core(self, mode: int, weights: Array | None) -> Array:
        """For the mode's slices, or for weighted sums `(k, n)` of them."""
        core, is_last = self.mean.cores[mode], mode == self.mean.ndim - 1
        bonds = (core.shape[0], core.shape[2])
        mean = core.transpose(1, 0, 2).reshape(core.shape[1], -1) / (self.unit if is_last else 1.0)

        def covariances(at: slice) -> Array:
            root = _unpacked(self.roots[mode][at])
            return paired.of_matrices(root @ root.mT, bonds)

        covariance = np.concatenate(in_batches(covariances, *mean.shape))
        if weights is not None:
            mean, covariance = weights @ mean, np.square(weights) @ covariance
        return _variance_core(mean, covariance, bonds, is_first=mode == 0, is_last=is_last)


def factorised_variances(fit: GridFit) -> Array:
    """Of each cell, in chain order, from each slice's own covariance: what a cell's leverage needs.

    Crowding is left out, since it adds error in the gaps and no freedom to follow the observed cells.
    """
    cores = [
        _variance_core(
            factor.mean,
            factor.covariance * share[:, None],
            factor.bonds,
            is_first=mode == 0,
            is_last=mode == len(fit.factors) - 1,
        )
        for mode, (factor, share) in enumerate(zip(fit.factors, unturned_shares(fit), strict=True))
    ]
    return algebra.full([cores[0] * fit.core.mean[0] ** 2, *cores[1:]]).clip(0)


def _variance_core(
    mean: Array, covariance: Array, bonds: paired.Bonds, *, is_first: bool, is_last: bool
) -> Array:
    """From flattened slices and their paired covariances."""
    square, spread = (paired.as_core(part, bonds) for part in (paired.outer(mean, bonds), covariance))
    left, size, right = square.shape
    both = np.zeros(((1 if is_first else 2) * left, size, 2 * right))
    both[:left, :, :right], both[:left, :, right:] = square, spread
    if not is_first:
        np.add(square, spread, out=both[left:, :, right:])
    return both[:, :, 1 if is_last else 0 :]


def _unpacked(roots: Array) -> Array:
    return np.triu(packed.unpack(roots)).astype(np.float64)


def _empty_slices(cores: list[Array], mode: int, seen: Array, roots: Array) -> tuple[Array, Array]:
    """The kriged slices of a core, and upper triangular roots of their covariances, from the `seen` ones'."""
    left, right = orthonormal_changes(cores, mode)
    slices = cores[mode].transpose(1, 0, 2)
    means, stds, errors = kriged(
        slices.reshape(len(seen), -1), seen, (left @ slices @ right.T).reshape(len(seen), -1)
    )
    own = _triangle(np.vstack(tuple(roots.mT))) / math.sqrt(len(roots))  # The neighbours' errors carry over.
    halves = stds[:, None, None] * _triangle(errors), np.broadcast_to(own, (len(stds), *own.shape))
    upper = _triangle(np.concatenate(halves, axis=1)[..., ::-1]).mT[:, ::-1, ::-1]
    return means.reshape(-1, *slices.shape[1:]).transpose(1, 0, 2), upper


def _triangle(matrices: Array) -> Array:
    """Upper triangular, with the same Gram matrices."""
    return np.asarray(np.linalg.qr(matrices, mode="r"))
