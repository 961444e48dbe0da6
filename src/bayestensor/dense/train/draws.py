"""A posterior held as Gibbs draws. Whatever it reports is an average over trains, never over cores."""

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestensor.dense.data.blocks import grid
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.results import Selection
from bayestensor.dense.train.posterior import Posterior, VariationalPosterior
from bayestensor.dense.train.shapes import middle_cut, reduced_sizes
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    from bayestensor.dense.train.gibbs import Run

_CACHED_NUMBERS = 2**17
_BLOCK_CELLS = 2**15
_LARGEST_MERGED = 2**25
_ROUNDING_SWEEPS = 3


class SampledPosterior(Posterior):
    """Draws of the train, in the data's units.

    Parameters
    ----------
    mean : Train
        The average of the draws, rounded to the model's ranks.
    cores : list of arrays
        `(draws, r_left, n, r_right)` for each mode in chain order, one chain after another.
    traces : dict of arrays
        Quantities that are free of the gauge, each `(chains, draws, ...)`.
    unit : float
        The size of a cell. Values are divided by it before they are squared.
    """

    def __init__(self, mean: Train, cores: list[Array], traces: dict[str, Array], unit: float) -> None:
        noise_stds = traces["noise_std"]
        counts = {len(core) for core in cores}
        if counts != {noise_stds.size} or Train([core[0] for core in cores], mean.order).shape != mean.shape:
            raise ValueError("The draws do not have the shape of their mean.")
        self.mean, self.cores, self.traces, self.unit = mean, cores, traces, unit
        self.noise_std = float(noise_stds.mean())

    @classmethod
    def of(cls, observations: Observations, order: tuple[int, ...], run: Run, ranks: tuple[int, ...]) -> Self:
        """A run in the data's units, with its mean rounded to `ranks`."""
        cores, unit = [core.reshape(-1, *core.shape[2:]) for core in run.cores], observations.unit
        noise_std = float(run.noise_std.mean())
        centre = VariationalPosterior(Train(_rounded_average(cores, ranks)), noise_std, noise_std)
        cores = centre.with_shrinkage(cores)
        *frames, last = _rounded_average(cores, ranks)
        traces = {
            "noise_std": run.noise_std * observations.cell_unit,
            "singular_values": run.singular_values * unit,
            "cells": run.cells * unit,
        }
        mean = Train([*frames, last * unit], order)
        return cls(mean, [*cores[:-1], cores[-1] * unit], traces, observations.cell_unit)

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean, "cores": self.cores, "traces": self.traces, "unit": self.unit}

    def cell_draws(self, indices: Array) -> Iterator[Array]:
        """The values `(draws, cells)` at consecutive blocks of the cells `(n, M)`."""
        cores, columns = list(self.cores), list(indices.T[list(self.mean.order)])
        # Many cells share their first and their last positions, so those cores are multiplied out once.
        for at in (0, -2):
            while len(cores) > 2 and _is_worth_merging(cores[at], cores[at + 1], len(indices)):
                pair = slice(at, at + 2 or None)
                columns[pair] = [columns[at] * cores[at + 1].shape[2] + columns[at + 1]]
                cores[pair] = [_merged(*cores[pair])]
        # With the draws innermost, each product below runs over long contiguous rows.
        slices = [np.ascontiguousarray(core.transpose(2, 1, 3, 0)) for core in cores]
        step = max(1, _CACHED_NUMBERS // max(core[0].size for core in slices))
        for start in range(0, max(len(indices), 1), step):
            first, *others = (
                core[column[start : start + step]] for core, column in zip(slices, columns, strict=True)
            )
            rows = first[:, 0]
            for matrices in others:
                rows = np.einsum("nad,nabd->nbd", rows, matrices)
            yield rows[:, 0].T

    def cell_mean(self, indices: Array) -> Array:
        return np.concatenate([draws.mean(axis=0) for draws in self.cell_draws(indices)])

    def cell_std(self, indices: Array) -> Array:
        return self.unit * np.concatenate(
            [(draws / self.unit).std(axis=0) for draws in self.cell_draws(indices)]
        )

    def average(self, selection: Selection) -> Array:
        cores = self._selected(selection)
        shape = [core.shape[2] for core in cores]
        cut = middle_cut(shape)
        total = np.zeros((math.prod(shape[:cut]), math.prod(shape[cut:])))
        batch = max(1, 32 * _CACHED_NUMBERS // (max(total.shape) * cores[cut].shape[1]))
        for left, right in _halves(cores, cut, batch):
            total += np.tensordot(left, right, ((0, 2), (0, 1)))
        total *= self.unit / len(cores[0])
        removed = tuple(axis for axis, part in selection.items() if getattr(part, "ndim", 0) == 1)
        return total.reshape(shape).transpose(np.argsort(self.mean.order)).squeeze(removed)

    def std(self, selection: Selection) -> Array:
        cores = self._selected(selection)
        result = np.empty([core.shape[2] for core in cores])
        for where in grid(result.shape, reduced_sizes(result.shape, _BLOCK_CELLS)):
            result[where] = _block_std([core[:, :, at] for core, at in zip(cores, where, strict=True)])
        result *= self.unit
        return result.transpose(np.argsort(self.mean.order))

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        """Kept draws in random order. None is repeated until all have been given."""
        chosen = np.resize(rng.permutation(len(self.cores[0])), count)
        return [Train([core[draw] for core in self.cores], self.mean.order) for draw in chosen]

    def _selected(self, selection: Selection) -> list[Array]:
        """The draws' cores on a selection, in multiples of `unit`."""
        parts = (selection.get(axis, slice(None)) for axis in self.mean.order)
        pairs = zip(self.cores, parts, strict=True)
        *cores, last = (
            core[:, :, part] if isinstance(part, slice) else np.atleast_2d(part) @ core
            for core, part in pairs
        )
        return [*cores, last / self.unit]


def _is_worth_merging(first: Array, second: Array, n_cells: int) -> bool:
    size = first.shape[2] * second.shape[2]
    return 2 * size < n_cells and size * first[:, :, 0, 0].size * second.shape[3] <= _LARGEST_MERGED


def _merged(first: Array, second: Array) -> Array:
    """Two neighbouring cores of every draw as one."""
    count, left, _, rank = first.shape
    product = first.reshape(count, -1, rank) @ second.reshape(count, rank, -1)
    return product.reshape(count, left, -1, second.shape[3])


def _halves(cores: Cores, cut: int, batch: int) -> Iterator[tuple[Array, Array]]:
    """Batches of draws multiplied out on each side of the cut: `(batch, rows, r)`, `(batch, r, columns)`."""
    for start in range(0, len(cores[0]), batch):
        chosen = [core[start : start + batch] for core in cores]
        left = functools.reduce(_merged, chosen[:cut])
        right = functools.reduce(lambda after, core: _merged(core, after), reversed(chosen[cut:]))
        yield left[:, 0], right[..., 0]


def _block_std(cores: Cores) -> Array:
    """The standard deviation over draws. Measured from the first draw, so that no digits cancel."""
    shape = [core.shape[2] for core in cores]
    size, cut = math.prod(shape), middle_cut(shape)
    step = max(1, _CACHED_NUMBERS // size)
    origin = algebra.full([core[0] for core in cores]).ravel()
    sums, squares = np.zeros(size), np.zeros(size)
    for left, right in _halves(cores, cut, 16 * step):
        for start in range(0, len(left), step):
            deviations = (left[start : start + step] @ right[start : start + step]).reshape(-1, size)
            deviations -= origin
            sums += deviations.sum(axis=0)
            squares += np.einsum("dn,dn->n", deviations, deviations)
    n_draws = len(cores[0])
    return np.sqrt(np.maximum(squares / n_draws - (sums / n_draws) ** 2, 0.0)).reshape(shape)


def _rounded_average(draws: Cores, ranks: tuple[int, ...]) -> list[Array]:
    """The train of these ranks that is nearest to the average of the draws, by alternating least squares.

    Each pass runs from left to right against orthonormal cores on the right, and then the chain is mirrored.
    """
    first = algebra.truncate([core[0] for core in draws], 0.0, ranks)
    draws, (cores, _) = _mirrored(draws), algebra.left_orthogonalize(algebra.mirror(first))
    n_draws = len(draws[0])
    for _ in range(_ROUNDING_SWEEPS):
        draws, cores = _mirrored(draws), algebra.mirror(cores)
        ends, overlap = [], np.ones((n_draws, 1, 1))
        for held, core in zip(draws[::-1], cores[::-1], strict=True):
            ends.append((held.reshape(n_draws, -1, held.shape[3]) @ overlap).reshape(*held.shape[:2], -1))
            overlap = ends[-1] @ core.reshape(len(core), -1).T
        overlap = np.ones((n_draws, 1, 1))
        for mode, held in enumerate(draws):
            best = (overlap @ ends.pop()).mean(axis=0).reshape(-1, cores[mode].shape[2])
            frame = np.linalg.qr(best)[0] if ends else best
            cores[mode] = frame.reshape(cores[mode].shape)
            begun = overlap @ held.reshape(*held.shape[:2], -1)
            overlap = frame.T @ begun.reshape(n_draws, len(frame), -1)
    return cores


def _mirrored(draws: Cores) -> list[Array]:
    return [np.ascontiguousarray(core.transpose(0, 3, 2, 1)) for core in reversed(draws)]
