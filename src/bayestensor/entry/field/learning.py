"""The field's hyperparameters, by Fisher scoring on a sample of Vecchia's conditionals (Guinness, 2021)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayestensor.entry.field import loops
from bayestensor.entry.field.covariance import KERNELS, Covariance
from bayestensor.entry.field.neighbours import FOR_FITTING, Neighbourhood
from bayestensor.entry.field.space import Space
from bayestensor.foundations.threads import in_threads
from bayestensor.foundations.typing import Array

CONDITIONALS = 2048
# Beyond this many continuous dimensions, ranges lie along the axes: a rotation has too many angles.
_MOST_ROTATED = 4
# Standard deviations of the prior: a log variance; the logit of a smoothness; a log range, as all of a
# kernel's share it, as those of one mode share it, and on its own; and a shear.
_VARIANCE_STD, _SMOOTHNESS_STD, _RANGE_STDS, _SHEAR_STD = 4.0, 2.0, (2.0, 1.5, 0.5), 0.5
_MOST_STEPS, _STEPS_PER_SEARCH, _HALVINGS = 24, 3, 4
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


class _Score(NamedTuple):
    log_likelihood: float
    value: float
    """With the prior."""
    gradient: Array
    information: Array


def learned(family: Family, parameters: Array, residuals: Residuals, n_conditionals: int) -> Array:
    """The parameters of highest posterior density."""
    n_cells = len(residuals.mean)
    # Early cells lie far apart and speak of the long ranges, so half the sample is those.
    early = min(n_cells, n_conditionals // 2)
    rows = np.union1d(np.arange(early), np.linspace(early - 1, n_cells - 1, early + 1).astype(int))
    floor = np.log(_LEAST_NUGGET * family.typical_weight)
    for _ in range(_MOST_STEPS // _STEPS_PER_SEARCH):
        around = Neighbourhood(family.covariance(parameters), residuals.points)
        neighbours = around.nearest(around.scaled[:, rows].copy(), FOR_FITTING, rows)
        # Only these cells are read, which keeps the steps' cost from growing with the table.
        used, renumbered = np.unique(np.column_stack([neighbours, rows]), return_inverse=True)
        sample = Residuals._make([*(part[used] for part in residuals[:5]), *residuals[5:]])
        local = np.where(neighbours < 0, -1, renumbered[:, :-1]).astype(np.int32)
        arguments = (family, sample, renumbered[:, -1].copy(), local, len(rows) / n_cells)
        first = current = _scored(parameters, *arguments)
        for _ in range(_STEPS_PER_SEARCH):
            step = _trusted_step(current)
            if step @ current.gradient < _TOLERANCE * len(rows):
                break
            for _ in range(_HALVINGS):
                trial = parameters + step
                trial[-1] = max(trial[-1], floor)
                if (rival := _scored(trial, *arguments)).value > current.value:
                    parameters, current = trial, rival
                    break
                step /= 2
        if current.value - first.value < 2 * _STEPS_PER_SEARCH * _TOLERANCE * len(rows):
            break
    # A kernel too short to join any two cells is noise by another name, so the data must show more.
    for kernel in (2, 1):
        trial = family.as_noise(parameters, kernel)
        if (rival := _scored(trial, *arguments)).log_likelihood > current.log_likelihood - _KERNEL_EVIDENCE:
            parameters, current = trial, rival
    return parameters


def _trusted_step(score: _Score) -> Array:
    """Levenberg's: the scoring step, with as much of a ridge as keeps it within the trusted length."""
    values, vectors = np.linalg.eigh(score.information)
    ridges = np.append(0, np.geomspace(1e-2, 1e8, 41))
    steps = (score.gradient @ vectors / (values + ridges[:, None])) @ vectors.T
    return steps[np.argmax(np.abs(steps).max(axis=1) <= _TRUST)]


def _scored(
    parameters: Array, family: Family, sample: Residuals, rows: Array, neighbours: Array, share: float
) -> _Score:
    covariance = family.covariance(parameters)
    scaled, noise = covariance.scaled(sample.points), covariance.nugget / sample.weight + sample.excess

    def half(part: slice) -> tuple[Array, Array, Array]:
        data = (*covariance.kernels, family.products, sample.mean, sample.variance, sample.excess)
        densities, gradients, information = loops.score(scaled, noise, rows[part], neighbours[part], *data)
        return densities.sum(), gradients.sum(axis=0), information

    middle = -(-len(rows) // 2)
    value, gradient, information = map(np.add, *in_threads(half, [slice(middle), slice(middle, None)]))
    scatter, freedom = share * sample.scatter / covariance.nugget, share * sample.freedom
    value -= 0.5 * (scatter + freedom * parameters[-1])
    gradient[-1] += 0.5 * (scatter - freedom)
    information[-1, -1] += 0.5 * freedom
    jacobian, pull = family.jacobian(parameters), family.prior_precision @ (parameters - family.start)
    return _Score(
        float(value),
        float(value - 0.5 * pull @ (parameters - family.start)),
        gradient @ jacobian - pull,
        jacobian.T @ information @ jacobian + family.prior_precision,
    )
