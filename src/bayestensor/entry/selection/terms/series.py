"""A mode's main effect as a series, and its regression with correlated errors."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.priors import MaternPrior, Prior
from bayestensor.foundations.typing import Array

COARSE = 32
"""A trend is judged on so many averages. On a finer scale any smooth curve would pass for one."""

_MOST_SITES = 2**14
# Of a length scale in spans: from here on the process is a random walk.
_LOG_LONGEST = 4.0


class Series(NamedTuple):
    times: Array
    values: Array
    weights: Array

    def coarse(self, count: int = COARSE) -> Series:
        groups = _groups(len(self.times), count)
        weights = np.bincount(groups, self.weights)
        times, values = (np.bincount(groups, self.weights * part) / weights for part in self[:2])
        return Series(times, values, weights)


def line_of(series: Series) -> tuple[Array, Array]:
    """A constant and a slope, and their prior variances."""
    centred = series.times - series.times.mean()
    return np.column_stack([np.ones_like(centred), centred / centred.std()]), series.values.var() * np.array(
        [1e4, 1]
    )


class Regression(NamedTuple):
    """Of a series on a design, with errors that are a Matérn-1/2 process plus noise, of unknown scale."""

    gram: Array
    """Of the design's columns and the values, over the errors' covariance."""
    log_determinant: float
    n_sites: int

    @classmethod
    def of(cls, series: Series, design: Array, errors: Array) -> Regression:
        """`errors` are the logs of the length scale, and of the noise over the process's mean step."""
        lengthscale, ratio = np.exp(errors) * np.ptp(series.times) ** np.array([1, 0])
        exponents = np.diff(series.times, prepend=-np.inf) / lengthscale
        kept, fresh = np.exp(-exponents[1:]), -np.expm1(-2 * exponents)
        noise = ratio * fresh[1:].mean() * series.weights.mean() / series.weights
        # Less its share of the one before, each error is correlated with its neighbours only.
        columns = np.column_stack([design, series.values - series.values.mean()])
        columns[1:] -= kept[:, None] * columns[:-1]
        diagonal, beside, _ = linalg.lapack.dpttrf(
            fresh + noise + np.append(0, kept**2 * noise[:-1]), -kept * noise[:-1]
        )
        gram = columns.T @ linalg.lapack.dpttrs(diagonal, beside, columns)[0]
        return cls(gram, np.log(diagonal).sum(), len(diagonal))

    def solved(self, chosen: Array, variances: Array) -> tuple[Array, float, float]:
        """The coefficients of the chosen columns, the log evidence at the best scale, and that scale."""
        gram, moments, squares = self.gram[np.ix_(chosen, chosen)], self.gram[chosen, -1], self.gram[-1, -1]
        scale = squares / self.n_sites
        for _ in range(2):
            precision = gram + np.diag(scale / variances[chosen])
            coefficients, prior_scale = np.linalg.solve(precision, moments), scale
            scale = max(squares - coefficients @ moments, 1e-10 * squares) / self.n_sites
        occam = np.linalg.slogdet(precision)[1] + np.log(variances[chosen] / prior_scale).sum()
        return coefficients, -0.5 * (self.log_determinant + self.n_sites * np.log(scale) + occam), scale


def best_errors(series: Series, design: Array, variances: Array) -> tuple[Array, float]:
    def cost(errors: Array) -> float:
        return -Regression.of(series, design, errors).solved(np.arange(len(variances)), variances)[1]

    shortest, noisiest = -np.log(len(series.times)), 2 * np.log(len(series.times))
    corners = [[0.6 * shortest, 0.0], [1.0, 0.0], [0.3 * shortest, 3.0]]
    options = {"initial_simplex": corners, "xatol": 1.0, "fatol": 0.2}
    best = optimize.minimize(
        cost,
        corners[0],
        method="Nelder-Mead",
        bounds=[(shortest, _LOG_LONGEST), (-8, noisiest)],
        options=options,
    )
    return best.x, -best.fun


def random_walk(series: Series, design: Array, variances: Array) -> tuple[float, float, Array]:
    """With a walk plus noise as errors: the walk's variance over the span, evidence and coefficients."""

    def solved(log_noise: float) -> tuple[Array, float, float]:
        regression = Regression.of(series, design, np.array([_LOG_LONGEST, log_noise]))
        return regression.solved(np.arange(len(variances)), variances)

    limits = (-8, 2 * np.log(len(series.times)))
    best = optimize.minimize_scalar(lambda x: -solved(x)[1], bounds=limits, options={"xatol": 0.2})
    coefficients, evidence, scale = solved(best.x)
    return 2 * scale / np.exp(_LOG_LONGEST), evidence, coefficients


def main_effects(table: Table, priors: list[Prior], modes: list[int]) -> list[Series]:
    """The mean target at each site of these modes, less the others' coarse effects, by backfitting."""
    effects = [np.zeros(size) for size in table.n_sites]
    for _ in range(2 * bool(modes) * (len(priors) > 1)):
        for mode, prior in enumerate(priors):
            weights, totals = table.total(partial(_residual_sums, effects, mode), mode)[0].T
            groups = _groups(len(weights)) if isinstance(prior, MaternPrior) else np.arange(len(weights))
            effects[mode] = (np.bincount(groups, totals) / (np.bincount(groups, weights) + 1))[groups]
    series = []
    for mode in modes:
        weights, totals = table.total(partial(_residual_sums, effects, mode), mode)[0].T
        sites = np.flatnonzero(weights > 0)
        # Sites drawn at random keep every frequency; a regular stride would alias some.
        sites = np.sort(np.random.default_rng(0).permutation(sites)[:_MOST_SITES])
        series.append(Series(priors[mode].coordinates[sites], totals[sites] / weights[sites], weights[sites]))
    return series


def _residual_sums(effects: list[Array], mode: int, block: Observed) -> Sums:
    others = sum(block.at_entries(effect, k) for k, effect in enumerate(effects) if k != mode)
    weight = block.copies * block.information
    terms = (weight, weight * (block.target - others))
    return (
        np.column_stack([np.bincount(block.index[mode], term, len(block.sites[mode])) for term in terms]),
    )


def _groups(n_sites: int, count: int = COARSE) -> Array:
    return np.arange(n_sites) * min(count, n_sites) // n_sites
