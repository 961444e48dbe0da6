"""What one pass over the residuals of a train says of the noise, without an array of their size."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestensor.dense.data import blocks
from bayestensor.dense.data.blocks import Where
from bayestensor.dense.data.products import Tile, residual_tiles
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise.learning import SAMPLE_CELLS, learned
from bayestensor.dense.noise.levels import differ_notably, group_levels, spread_out
from bayestensor.dense.noise.model import NoiseModel, slice_sums
from bayestensor.dense.noise.tails import dispersion_of, outlier_limit
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

_MOST_LISTED = 2**20
_MOST_STEPS = 16
_ROUNDING = 1e-12
# An outlier counts in its slices as a residual of three standard deviations, so that a few leave a slice's
# level as it is, and many raise it until they are none.
_WINSORISED = 9.0


class Cells(NamedTuple):
    indices: Array
    """`(n, M)`"""
    residuals: Array

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Tally(NamedTuple):
    """Residuals are the data less the train, in standard deviations of the noise that the fit assumed."""

    sums: list[Array]
    """For each axis, each slice's sum of squares, without the `large` cells."""
    large: Cells
    """Those beyond the reach of normal noise."""
    sample: Cells

    def has_even_slices(self, counts: Sequence[Array]) -> bool:
        """And no large cell. `counts` are the slices' degrees of freedom."""
        has_blank = any(sums.min() <= _ROUNDING * sums.mean() for sums in self.sums)
        return not (
            has_blank or len(self.large.indices) or any(map(differ_notably, self.sums, counts, strict=True))
        )

    def explained(
        self,
        counts: Sequence[Array],
        assumed: Mapping[int, Array],
        signals: tuple[Array, Array],
        leverages: Array,
    ) -> Explanation:
        """Levels for the slices, from those `assumed` by the fit; then the rest, from the sample.

        `signals` are at the large cells and at the sample. Where the levels are a product over the axes, each
        axis's sums show its own whatever the others are, so that only the outliers need iteration.
        """
        large, squares, size = self.large.indices, np.square(self.large.residuals), counts[0].sum()
        variances = np.full(len(large), self.sums[0].sum() / size)
        outliers = np.ones(len(large), dtype=bool)
        dispersion = 1.0
        for _ in range(_MOST_STEPS):
            shares, before = np.where(outliers, _WINSORISED * variances, squares), variances
            levels, changes, divergence = {}, {}, 0.0
            for axis, sums in enumerate(self.sums):
                old = assumed.get(axis, np.ones(len(sums)))
                totals = (sums + np.bincount(large[:, axis], shares, len(sums))) * old
                found = group_levels(totals / dispersion, counts[axis] / dispersion)
                if found is not None:
                    levels[axis] = found.variances / np.exp(np.log(found.variances).mean())
                    divergence += found.divergence
                changes[axis] = levels.get(axis, 1.0) / old
            change = NoiseModel(1.0).times(changes, len(self.sums))
            scores = self.sample.residuals / change.cell_std(signals[1], self.sample.indices)
            rest = learned(
                scores, np.ones(len(scores), dtype=bool), signals[1], leverages, by_place=False
            ).noise
            variances = rest.times(changes, len(self.sums)).cell_std(signals[0], large) ** 2
            outliers = squares > outlier_limit(rest.degrees, size) ** 2 * variances
            # Under heavy tails a sum of squares says less of its level (quasi-likelihood).
            dispersion, earlier = dispersion_of(rest.degrees), dispersion
            if dispersion == earlier and np.all(variances <= 1.1 * before):
                break
        return Explanation(levels, divergence, rest, squares / variances, outliers)


class Explanation(NamedTuple):
    levels: dict[int, Array]
    """For the axes whose slices differ, with a geometric mean of one."""
    divergence: float
    rest: NoiseModel
    """What is left once they are divided out: levels by signal, and tails."""
    squared_scores: Array
    """Of the large cells."""
    outliers: Array
    """Which of those lie beyond the tails."""


def tallied(source: Source, train: Train, noise_std: float, sample_size: int = SAMPLE_CELLS) -> Tally:
    limit = outlier_limit(math.inf, source.size)
    parts = source.gather(functools.partial(_of_block, train, noise_std, limit, sample_size / source.size))
    sums = [np.zeros(size) for size in source.shape]
    for where, part in parts:
        for total, at, share in zip(sums, where, part.sums, strict=True):
            total[at] += share
    _, large, sample = zip(*(part for _, part in parts), strict=True)
    return Tally(sums, Cells.joined(large), Cells.joined(sample))


def _of_block(
    train: Train, noise_std: float, limit: float, sampled: float, block: Any, where: Where
) -> tuple[Where, Tally]:
    xp, sums = blocks.namespace(block), [np.zeros(size) for size in block.shape]
    large, sample = [Cells(np.zeros((0, block.ndim), np.intp), np.zeros(0))], []
    # Scaling the residuals takes as long as a third of the rest, and is needed only if squares may overflow.
    unit = 1.0 if 1e-10 < noise_std < 1e10 else noise_std
    std, buffer = noise_std / unit, np.empty(blocks.tile_cells(block) if xp is np else 0)
    for tile in residual_tiles(block, where, train.cores, train.order):
        residuals = tile.residuals if unit == 1 else tile.residuals / unit
        size = math.prod(residuals.shape)
        chosen = np.arange(size) if sampled >= 1 else spread_out(math.ceil(sampled * size), size)
        picked = xp.take(xp.reshape(residuals, (-1,)), xp.asarray(chosen, device=residuals.device))
        sample.append(Cells(_indices(tile, chosen, where), blocks.to_host(picked) / -std))
        squares = (
            np.square(residuals, out=buffer[:size].reshape(residuals.shape)) if xp is np else residuals**2
        )
        if float(xp.max(squares)) > (limit * std) ** 2:
            squares = blocks.to_host(squares)
            chosen = np.flatnonzero(squares > (limit * std) ** 2)
            # A list that would outgrow its share of memory keeps the largest. The others stay in the sums.
            chosen = chosen[np.argsort(squares.flat[chosen])[-max(_MOST_LISTED * size // train.size, 64) :]]
            large.append(Cells(_indices(tile, chosen, where), blocks.to_host(residuals).flat[chosen] / -std))
            squares.flat[chosen] = 0.0
        for parts, matrix in ((tile.rows, squares), (tile.columns, squares.T)):
            totals = blocks.to_host(matrix @ blocks.beside(np.ones(matrix.shape[1]), matrix)) / std**2
            shares = slice_sums(totals.reshape([at.stop - at.start for at in parts.values()]))
            for (axis, at), share in zip(parts.items(), shares, strict=True):
                sums[axis][at] += share
    return where, Tally(sums, Cells.joined(large), Cells.joined(sample))


def _indices(tile: Tile, flat: Array, where: Where) -> Array:
    parts = tile.rows | tile.columns
    places = dict(
        zip(parts, np.unravel_index(flat, [at.stop - at.start for at in parts.values()]), strict=True)
    )
    return np.stack([places[axis] + (parts[axis].start + at.start) for axis, at in enumerate(where)], axis=1)
