"""The field's hyperparameters, by Fisher scoring on a sample of Vecchia's conditionals (Guinness, 2021)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

from bayestensor.entry.field import loops
from bayestensor.entry.field.covariance import KERNELS, Covariance
from bayestensor.entry.field.neighbours import FOR_FITTING, Neighbourhood
from bayestensor.entry.field.space import Space
from bayestensor.foundations.runtime.threads import in_threads
from bayestensor.foundations.typing import Array

# The fewest and the most. Between them, learning costs about as much as the sweeps do.
_CONDITIONALS, _CELLS_PER_CONDITIONAL = (2048, 8192), 16
# Beyond this many continuous dimensions, ranges lie along the axes: a rotation has too many angles.
_MOST_ROTATED = 4
# Standard deviations of the prior: a log variance; the logit of a smoothness; a log range, as all of a
# kernel's share it, as those of one mode share it, and on its own; and a shear.
_VARIANCE_STD, _SMOOTHNESS_STD, _RANGE_STDS, _SHEAR_STD = 4.0, 2.0, (2.0, 1.5, 0.5), 0.5
_MOST_STEPS, _STEPS_PER_SEARCH, _TRIALS = 24, 3, 4
_TRUST = 1.5
# In log density for each conditional.
_TOLERANCE = 1e-3
_LEAST_NUGGET = 1e-8
# Akaike's price of a variance and a range.
_KERNEL_EVIDENCE = 2.0


class Residuals(NamedTuple):
    """What the field is to explain, at n cells in random order."""

    points: Array
    weight: Array
    mean: Array
    """The weighted mean of a cell's residuals."""
    variance: Array
    """The tensor's posterior variance there."""
    excess: Array
    """The known variance of `mean`, beyond nugget / weight."""
    scatter: float
    """The weighted squares of the residuals around their cells' means."""
    freedom: float
    """The degrees of freedom of `scatter`."""


@dataclass(frozen=True, eq=False)
class Family:
    """Covariances as vectors: each kernel's log variance, logit smoothness, log inverse ranges and shears;
    then the log nugget.

    A metric is expm(shears) diag(inverse ranges). Along time, a shear is the drift of a pattern.
    """

    space: Space
    n_cells: int
    typical_weight: float

    def covariance(self, parameters: Array) -> Covariance:
        kernels = parameters[:-1].reshape(len(KERNELS), -1)
        nugget = float(np.exp(parameters[-1]))
        return Covariance(
            np.exp(kernels[:, 0]),
            special.expit(kernels[:, 1]),
            self._metrics(kernels[:, 2:]),
            nugget,
            self.space.is_category,
        )

    def as_noise(self, parameters: Array, kernel: int) -> Array:
        """With nearly all of one kernel's variance in the nugget. What stays lets it grow again."""
        moved, own = parameters.copy(), kernel * (2 + len(self.products))
        moved[-1] = np.logaddexp(moved[-1], moved[own] + np.log(self.typical_weight))
        moved[own] = min(moved[own], moved[-1] - np.log(1000 * self.typical_weight))
        return moved

    @cached_property
    def start(self) -> Array:
        """The prior mean, for a standardised target: ranges of the span, of the spacing, and far below it."""
        space = self.space
        spacing = np.full(len(space.modes), self.n_cells ** (-1 / len(space.modes)))
        # What a place keeps lasts through all the other modes.
        cluster = np.where(space.is_place, spacing / 4, 10.0) if space.is_place.any() else spacing / 16
        ranges = np.where(space.is_category, [[2.0], [1.0], [0.5]], [0 * spacing + 0.25, spacing, cluster])
        kernels = np.zeros((len(KERNELS), 2 + len(self.products)))
        kernels[:, 0], kernels[:, 2 : 2 + len(spacing)] = np.log([0.4, 0.4, 0.1]), -np.log(ranges)
        kernels[:, 1] = special.logit([0.75, 0.25, 0.75])
        return np.append(kernels, np.log(0.1 * self.typical_weight))

    @cached_property
    def prior_precision(self) -> Array:
        modes, (of_kernel, of_mode, own) = self.space.modes, np.square(_RANGE_STDS)
        ranges = of_kernel + of_mode * (modes[:, None] == modes) + own * np.eye(len(modes))
        shears = _SHEAR_STD**2 * np.eye(len(self.products) - len(modes))
        kernel = linalg.block_diag(_VARIANCE_STD**2, _SMOOTHNESS_STD**2, ranges, shears)
        return np.linalg.inv(linalg.block_diag(*[kernel] * len(KERNELS), _VARIANCE_STD**2))

    @cached_property
    def products(self) -> Array:
        """(·, 2) the pairs of dimensions whose products make up a squared distance; first the squares."""
        continuous = np.flatnonzero(~self.space.is_category)
        rotated = continuous if len(continuous) <= _MOST_ROTATED else continuous[:0]
        squares = np.arange(len(self.space.modes)).repeat(2).reshape(-1, 2)
        return np.vstack([squares, rotated[np.column_stack(np.triu_indices(len(rotated), 1))]])

    def jacobian(self, parameters: Array) -> Array:
        """Takes a change of the parameters to one of those of `loops.score`."""
        shapes, (first, second) = parameters[:-1].reshape(len(KERNELS), -1)[:, None, 2:], self.products.T
        nudges = 1e-4 * np.eye(shapes.shape[-1])
        change = (self._metrics(shapes + nudges) - self._metrics(shapes - nudges)) / 2e-4
        change = change @ np.linalg.inv(self._metrics(shapes))
        blocks = (change + change.mT)[..., first, second] * np.where(first == second, 1, 2)
        return linalg.block_diag(*(part for block in blocks for part in (1, 1, block.T)), 1)

    def _metrics(self, shapes: Array) -> Array:
        size = len(self.space.modes)
        if len(self.products) == size:
            return np.eye(size) * np.exp(shapes[..., None, :])
        shears = np.zeros((*shapes.shape[:-1], size, size))
        shears[..., *self.products[size:].T] = shapes[..., size:]
        values, vectors = np.linalg.eigh(shears + shears.mT)
        return (vectors * np.exp(values[..., None, :])) @ vectors.mT * np.exp(shapes[..., None, :size])


def learned(family: Family, parameters: Array, residuals: Residuals, is_final: bool = False) -> Array:
    """The parameters of highest posterior density. A final call only polishes them, on a larger sample."""
    size = int(np.clip(len(residuals.mean) / _CELLS_PER_CONDITIONAL, *_CONDITIONALS))
    if is_final:
        return _climbed(family, parameters, residuals, 2 * size, 2)[0]
    if parameters is family.start and len(residuals.mean) > size // 2:
        parameters = _climbed(family, parameters, residuals, size // 4, _MOST_STEPS)[0]
    parameters, sample = _climbed(family, parameters, residuals, size, _MOST_STEPS)
    # A kernel too short to join any two cells is noise by another name, so the data must show more.
    current = sample.log_likelihood(parameters)
    for kernel in (2, 1):
        trial = family.as_noise(parameters, kernel)
        if (rival := sample.log_likelihood(trial)) > current - _KERNEL_EVIDENCE:
            parameters, current = trial, rival
    return parameters


@dataclass(frozen=True)
class Sample:
    """Some of the conditionals, with their neighbours fixed."""

    family: Family
    cells: Residuals
    """Only those that they read, which keeps a step's cost from growing with the table."""
    rows: Array
    neighbours: Array
    share: float
    """Of all conditionals."""

    @classmethod
    def of(cls, family: Family, parameters: Array, residuals: Residuals, size: int) -> Self:
        n_cells = len(residuals.mean)
        rows = _across_scales(n_cells, size)
        around = Neighbourhood(family.covariance(parameters), residuals.points)
        neighbours = around.nearest(around.scaled[:, rows].copy(), FOR_FITTING, rows)
        read = np.column_stack([neighbours.clip(0), rows])
        is_read = np.bincount(read.ravel(), minlength=n_cells) > 0
        renumbered = (np.cumsum(is_read) - 1)[read]
        cells = Residuals._make([*(part[is_read] for part in residuals[:5]), *residuals[5:]])
        local = np.where(neighbours < 0, -1, renumbered[:, :-1]).astype(np.int32)
        return cls(family, cells, renumbered[:, -1].copy(), local, len(rows) / n_cells)

    def log_likelihood(self, parameters: Array) -> float:
        """Expected over the tensor's posterior, and up to a constant."""
        covariance, scaled, noise = self._arguments(parameters)
        mean, spread = self.cells.mean, self.cells.variance

        def of(part: slice) -> float:
            rows, near = self.rows[part], self.neighbours[part]
            weights, variance = loops.condition(
                scaled, noise, scaled.take(rows, axis=1), near, *covariance.kernels
            )
            squares = (
                (mean[rows] - np.vecdot(weights, mean[near])) ** 2
                + spread[rows]
                + np.vecdot(weights**2, spread[near])
            )
            variance += noise[rows]
            return float((squares / variance + np.log(variance)).sum())

        within = self.cells.scatter / covariance.nugget + self.cells.freedom * parameters[-1]
        return -0.5 * (sum(in_threads(of, self._halves)) + self.share * within)

    def log_posterior(self, parameters: Array) -> float:
        offset = parameters - self.family.start
        return self.log_likelihood(parameters) - 0.5 * float(offset @ self.family.prior_precision @ offset)

    def derivatives(self, parameters: Array) -> tuple[Array, Array]:
        """The gradient of the log posterior, and its expected curvature."""
        family, cells = self.family, self.cells
        covariance, scaled, noise = self._arguments(parameters)

        def of(part: slice) -> tuple[Array, Array]:
            data = (*covariance.kernels, family.products, cells.mean, cells.variance, cells.excess)
            _, gradients, information = loops.score(
                scaled, noise, self.rows[part], self.neighbours[part], *data
            )
            return gradients.sum(axis=0), information

        gradient, information = map(np.add, *in_threads(of, self._halves), strict=True)
        gradient[-1] += 0.5 * self.share * (cells.scatter / covariance.nugget - cells.freedom)
        information[-1, -1] += 0.5 * self.share * cells.freedom
        jacobian, precision = family.jacobian(parameters), family.prior_precision
        return (
            gradient @ jacobian - precision @ (parameters - family.start),
            jacobian.T @ information @ jacobian + precision,
        )

    @property
    def _halves(self) -> list[slice]:
        middle = -(-len(self.rows) // 2)
        return [slice(middle), slice(middle, None)]

    def _arguments(self, parameters: Array) -> tuple[Covariance, Array, Array]:
        covariance, cells = self.family.covariance(parameters), self.cells
        return covariance, covariance.scaled(cells.points), covariance.nugget / cells.weight + cells.excess


def _across_scales(n_cells: int, size: int) -> Array:
    """So many cells: half of them evenly spread, and half with a chance of min(1, k / i) for the i-th.

    The earlier a cell, the farther its neighbours. In the second half each doubling of that distance has the
    same say; the first looks like most queries.
    """
    if n_cells <= size:
        return np.arange(n_cells)
    half = size // 2
    k = int(np.ceil(-half / special.lambertw(-half / n_cells * np.exp(-1), -1).real))
    spread = np.append(np.geomspace(k, n_cells, half - k + 1), np.linspace(k, n_cells, half))
    return np.union1d(np.arange(k), spread.astype(int) - 1)


def _climbed(
    family: Family, parameters: Array, residuals: Residuals, size: int, most_steps: int
) -> tuple[Array, Sample]:
    floor, trust = np.log(_LEAST_NUGGET * family.typical_weight), _TRUST
    for done in range(most_steps):
        if done % _STEPS_PER_SEARCH == 0:
            sample = Sample.of(family, parameters, residuals, size)
            value = sample.log_posterior(parameters)
        derivatives, before = sample.derivatives(parameters), value
        for _ in range(_TRIALS):
            step, promised = _trusted_step(*derivatives, trust)
            trial = parameters + step
            trial[-1] = max(trial[-1], floor)
            rival = sample.log_posterior(trial)
            # The usual rule for a trust region: by how much of the promised gain came true.
            kept = (rival - value) / promised
            trust = (
                min(2 * trust, _TRUST) if kept > 0.75 else trust if kept > 0.25 else np.abs(step).max() / 3
            )
            if rival > value:
                parameters, value = trial, rival
                break
        if value == before or max(value - before, promised) < _TOLERANCE * len(sample.rows):
            break
    return parameters, sample


def _trusted_step(gradient: Array, information: Array, trust: float) -> tuple[Array, float]:
    """Levenberg's: the scoring step, with as much of a ridge as keeps it within `trust`; and its gain."""
    values, vectors = np.linalg.eigh(information)
    ridges = np.append(0, np.geomspace(1e-2, 1e8, 41))
    steps = (gradient @ vectors / (values + ridges[:, None])) @ vectors.T
    step = next(iter(steps[np.abs(steps).max(axis=1) <= trust]), steps[-1])
    return step, float(step @ (gradient - information @ step / 2)) + np.finfo(float).tiny
