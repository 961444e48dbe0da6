"""What a fitted tensor train answers, and the closed-form error bars of the variational fit."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from bayestensor.dense.data.blocks import Where, grid
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.linalg import graded_svd, qr
from bayestensor.dense.results import Selection
from bayestensor.dense.train.shapes import feasible_ranks, reduced_sizes
from bayestensor.dense.train.shrinkage import lost_shares, regrown, spread_along_loss
from bayestensor.dense.train.sweeps import Fit
from bayestensor.foundations.probability.vmf import frame_moments
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.trains.train import Train, selected_array
from bayestensor.foundations.typing import Array

_CACHED_NUMBERS = 2**18
# A shrinkage with a smaller norm, in units of the noise, takes under 2% from any interval's coverage.
_NOTABLE_SHRINKAGE = 0.3


class Posterior:
    """A distribution over trains. With the methods that its subclasses supply, it is an `ArrayPosterior`."""

    mean: Train
    noise_std: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def fitted(self) -> Posterior:
        """Without any mask or kriged values, which raise the ranks of its draws."""
        return self

    def average(self, selection: Selection) -> Array:
        return selected_array(self.mean, selection)

    def cell_mean(self, indices: Array) -> Array:
        return self.mean[tuple(indices.T)]

    def std(self, selection: Selection) -> Array:
        raise NotImplementedError

    def cell_std(self, indices: Array) -> Array:
        raise NotImplementedError

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        """The arguments that build this posterior again."""
        raise NotImplementedError


class _Frames(NamedTuple):
    """The part of the mean that stands above the noise, in units of the noise, in both orthogonal forms."""

    left: list[Array]
    """Frames with the bonds in their singular bases, and a last core that carries the norm."""
    values: list[Array]
    right: list[Array]
    """Cores with orthonormal rows, and a first core that carries the norm."""


class VariationalPosterior(Posterior):
    """The variational posterior with the gauge projected out.

    Its factors count a turn of a bond as uncertainty, though the next core undoes it. What remains is white
    noise in each direction in which the train can move. With Lₘ and Rₘ the orthonormal bases left and right
    of bond m, a cell's variance is `spread`² Σₘ (‖Lₘ₋₁‖² − ‖Lₘ‖²) ‖Rₘ‖², where the last term has no Lₘ.

    `spread` is the noise of one observation, widened to cover components too faint to be given a rank.
    Where the priors have shrunk the mean notably, the size of that change counts as one more direction.
    """

    def __init__(self, mean: Train, noise_std: float, spread: float) -> None:
        self.mean, self.noise_std, self.spread = mean, float(noise_std), float(spread)

    @classmethod
    def of(cls, observations: Observations, order: tuple[int, ...], fit: Fit) -> VariationalPosterior:
        """A fit in the data's units."""
        cores = [*fit.cores[:-1], fit.cores[-1] * observations.unit]
        noise = math.sqrt(fit.noise_variance)
        spread = noise * math.sqrt(1 + fit.omitted_share)
        return cls(Train(cores, order), noise * observations.cell_unit, spread * observations.unit)

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean, "noise_std": self.noise_std, "spread": self.spread}

    def cell_std(self, indices: Array) -> Array:
        left, _, right = self._frames
        forward, backward = (
            [np.ascontiguousarray(core.transpose(1, 0, 2)) for core in cores[:-1]]
            for cores in (left, algebra.mirror(right))
        )
        step = algebra.cells_at_a_time(forward + backward)
        variances = np.empty(len(indices))
        for start in range(0, len(indices), step):
            columns = indices[start : start + step].T[list(self.mean.order)]
            before, after = _cell_leverages(forward, columns), _cell_leverages(backward, columns[::-1])[::-1]
            before[:-1] -= before[1:]
            variances[start : start + step] = np.einsum("mn,mn->n", before, after)
        if shares := self._lost_shares:
            cells = indices[:, self.mean.order]
            variances += (
                algebra.values_at(regrown(left, shares), cells) - algebra.values_at(left, cells)
            ) ** 2
        return self.spread * np.sqrt(np.maximum(variances, 0.0))

    def std(self, selection: Selection) -> Array:
        left, _, right = self._frames
        chosen = [selection.get(axis, slice(None)) for axis in self.mean.order]
        left, right = (
            [_selected(*pair) for pair in zip(cores, chosen, strict=True)] for cores in (left, right)
        )
        squares = [
            np.ones(core.shape[1]) if isinstance(part, slice) else np.square(part).sum(axis=1)
            for core, part in zip(left, chosen, strict=True)
        ]
        shape = [len(values) for values in squares]
        result = np.empty([shape[mode] for mode in np.argsort(self.mean.order)])
        in_chain_order = result.transpose(self.mean.order)
        for where in grid(shape, reduced_sizes(shape, _CACHED_NUMBERS)):
            variances = _block_variances(left, right, squares, where)
            if shares := self._lost_shares:
                block = [core[:, at] for core, at in zip(left, where, strict=True)]
                variances += (algebra.full(regrown(block, shares)) - algebra.full(block)) ** 2
            np.multiply(np.sqrt(variances, out=variances), self.spread, out=in_chain_order[where])
        return result

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        """Each frame moves out of its span by its von Mises-Fisher variance f/z; the last core freely."""
        left, values, _ = self._frames
        drawn = []
        for core, singular in zip(left, values, strict=False):
            frame = core.reshape(-1, core.shape[2])
            strengths = np.maximum(singular**2, 1.0)
            noise = rng.standard_normal((count, *frame.shape))
            noise -= frame @ (frame.T @ noise)
            noise *= np.sqrt(frame_moments(len(frame), strengths).shrinkage / strengths)
            drawn.append((frame + noise).reshape(count, *core.shape))
        drawn.append(self.spread * (left[-1] + rng.standard_normal((count, *left[-1].shape))))
        if shares := self._lost_shares:
            drawn = regrown(drawn, shares, rng.standard_normal((count, 1, 1, 1)))
        return [Train(cores, self.mean.order) for cores in zip(*drawn, strict=True)]

    @property
    def orthogonal_forms(self) -> tuple[Cores, Cores]:
        """The part of the mean that stands above the noise, with frames from the left and from the right."""
        return self._frames.left, self._frames.right

    def without_shrinkage(self, frames: Cores | None = None) -> VariationalPosterior:
        """With the error that the noise leaves, and none for the pull of the priors.

        The train's `frames`, if all their columns stand above the noise, spare the search for those that do.
        """
        other = VariationalPosterior(self.mean, self.noise_std, self.spread)
        other._lost_shares = []
        if frames is None:
            other._frames = self._frames
        else:
            right = algebra.mirror(algebra.left_orthogonalize(algebra.mirror(frames), qr)[0])
            other._frames = _Frames(list(frames), [], right)
        return other

    def with_shrinkage(self, draws: list[Array]) -> list[Array]:
        """Orthonormal draws around this mean, spread along what the priors took from it."""
        return spread_along_loss(draws, self._frames.left, self._lost_shares) if self._lost_shares else draws

    @functools.cached_property
    def _lost_shares(self) -> list[Array]:
        """What the priors took from each bond's singular values. Empty where that is too little to matter."""
        left, values, _ = self._frames
        shares = lost_shares(left, [singular * (self.spread / self.noise_std) for singular in values])
        size = sum(np.linalg.norm(share * singular) for share, singular in zip(shares, values, strict=True))
        return shares if size > _NOTABLE_SHRINKAGE else []

    @functools.cached_property
    def _frames(self) -> _Frames:
        cores = self.mean.cores
        cores[-1] = cores[-1] / self.spread
        sizes = [core.shape[1] for core in cores]
        left, values = _singular_form(cores)
        counts = [int(np.count_nonzero(singular >= 1)) for singular in values]
        if min(counts) == 0:
            # Nothing stands above the noise, so that no cell is less certain than another.
            flat = [np.full((1, size, 1), 1 / math.sqrt(size)) for size in sizes]
            return _Frames([*flat[:-1], 0 * flat[-1]], [np.zeros(1)] * len(counts), flat)
        if tuple(counts) != self.mean.ranks:
            left, values = _singular_form(algebra.truncate(cores, 0.0, feasible_ranks(sizes, counts)))
        return _Frames(left, values, algebra.mirror(algebra.left_orthogonalize(algebra.mirror(left), qr)[0]))


def _singular_form(cores: Cores) -> tuple[list[Array], list[Array]]:
    """The train as frames that hold each bond's left singular vectors, and its singular values."""
    mirrored, exponent = algebra.left_orthogonalize(algebra.mirror(cores), qr)
    result, spectra, carried = [], [], np.ldexp(np.ones((1, 1)), exponent)
    *inner, last = algebra.mirror(mirrored)
    for core in inner:
        unfolded = np.tensordot(carried, core, 1).reshape(-1, core.shape[2])
        frame, values, turn = graded_svd(unfolded)
        result.append(frame.reshape(len(carried), core.shape[1], -1))
        spectra.append(values)
        carried = values[:, None] * turn
    return [*result, np.tensordot(carried, last, 1)], spectra


def _selected(core: Array, part: slice | Array) -> Array:
    return core[:, part] if isinstance(part, slice) else part @ core


def _cell_leverages(slices: list[Array], columns: Array) -> Array:
    """‖Lₘ‖² at each cell for m from 0 to M−1, from frames laid out `(n, r_left, r_right)`."""
    leverages = np.ones((len(columns), columns.shape[1]))
    rows = slices[0].take(columns[0], axis=0)
    for mode, core in enumerate(slices):
        rows = algebra.times_slices(rows, core, columns[mode]) if mode else rows
        leverages[mode + 1] = np.einsum("nij,nij->n", rows, rows)
    return leverages


def _block_variances(left: Cores, right: Cores, squares: list[Array], where: Where) -> Array:
    """The variances over a block, in chain order. `squares` holds the squared norm of each row of weights."""
    left, right = ([core[:, at] for core, at in zip(cores, where, strict=True)] for cores in (left, right))
    squares = [values[at] for values, at in zip(squares, where, strict=True)]
    after, columns = [np.ones(1)], np.ones((1, 1))
    for core in right[:0:-1]:
        columns = (core.reshape(-1, core.shape[2]) @ columns).reshape(len(core), -1)
        after.append(np.einsum("ij,ij->j", columns, columns))
    total = np.zeros([len(values) for values in squares])
    before, rows = np.ones(1), np.ones((1, 1))
    for mode, (core, values) in enumerate(zip(left, squares, strict=True)):
        free = np.outer(before, values).ravel()
        if mode < len(left) - 1:
            rows = (rows @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
            before = np.einsum("ij,ij->i", rows, rows)
            free = np.maximum(free - before, 0.0)
        total += np.einsum("i,j->ij", free, after.pop()).reshape(total.shape)
    return total
