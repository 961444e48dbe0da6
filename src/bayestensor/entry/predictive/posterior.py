"""A fitted functional model: the least that gives its posterior at any coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.blocks import Block, query_blocks
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.space import Space
from bayestensor.entry.forms import Form, lifted_core
from bayestensor.entry.forms.rows import Rows
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.predictive.discrepancy import Discrepancy
from bayestensor.entry.predictive.distribution import Calibration, Prediction, widened
from bayestensor.entry.predictive.walks import Walk
from bayestensor.entry.priors import ChainPrior, PlacePrior, Prior
from bayestensor.entry.priors.structural import StructuralPrior
from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import BOOKMARK_SITES, Bookmarks, Sites
from bayestensor.foundations.runtime.threads import in_threads
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class Latent:
    """The posterior of one mode's functions: their prior times Gaussian sites."""

    prior: Prior
    sites: Sites

    def moments_at(self, coordinates: Array) -> tuple[Array, Array]:
        are_few = 2 * BOOKMARK_SITES * len(coordinates) < len(self.sites.shift)
        if are_few and isinstance(self.prior, ChainPrior) and not isinstance(self.prior, StructuralPrior):
            return self.prior.bookmarked_moments_at(self.sites, self._bookmarks, coordinates)
        return self.prior.moments_at(self.sites, coordinates)

    @cached_property
    def _bookmarks(self) -> Bookmarks:
        assert isinstance(self.prior, ChainPrior)
        return Bookmarks(self.prior.system, self.prior.gaps(self.prior.coordinates), self.sites)


class Query(NamedTuple):
    """Where n rows lie along one mode."""

    coordinates: Array
    """Distinct; and ascending, unless they are the points of a place."""
    at: Array
    """(n,) into them."""


@dataclass(frozen=True)
class Posterior:
    form: Form
    latents: list[Latent]
    core_mean: Array
    core_covariance: Array
    intercept: float
    intercept_variance: float
    noise_mode: int | None
    log_precision: Latent | None
    """How the noise varies along `noise_mode`."""
    mean_relative_noise: float
    """The mean of `relative_noise` over the readings, or 1."""
    calibrations: list[Calibration]
    """For each target. Several are the sites of the last mode."""
    space: Space
    field: Kriging | None
    discrepancy: Discrepancy | None
    walks: Sequence[Walk] = ()
    extra_variance: Callable[[list[Query]], Array | float] | None = None
    """What a model from an older file adds to the signal's variance."""

    @cached_property
    def _core_second(self) -> Array:
        return lifted_core(
            self.core_mean.shape, self.core_covariance + np.outer(self.core_mean, self.core_mean)
        )

    def mean(self, queries: list[Query]) -> Array:
        moments, blocks = self._prepared(queries)
        mean = _in_row_order(blocks, list(in_threads(moments.mean, [block for _, block in blocks])))
        return mean if self.field is None else mean + self.field.moments(self._points(queries))[0]

    def predict(self, queries: list[Query]) -> Prediction:
        return self._calibrated(queries, *self._with_field(queries, _signal(*self._prepared(queries))))

    def functions(self, mode: int, coordinates: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of each latent function, (len(coordinates), R)."""
        mean, second = self.latents[mode].moments_at(coordinates)
        variance = np.maximum(packed.diagonal(second) - mean**2, 0)
        widening = max(calibration.widening for calibration in self.calibrations)
        return mean, np.sqrt(widened(variance, widening, self.latents[mode].prior.variance / widening))

    def sample(self, queries: list[Query], n_draws: int, rng: np.random.Generator) -> Array:
        """Joint draws of the noise-free values, (n_draws, n), with the calibrated spread."""
        tables = [
            latent.prior.sample_at(latent.sites, query.coordinates, n_draws, rng)
            for latent, query in zip(self.latents, queries, strict=True)
        ]
        cores = rng.multivariate_normal(
            self.core_mean.ravel(), self.core_covariance, n_draws, method="eigh", check_valid="ignore"
        )
        intercepts = rng.normal(self.intercept, np.sqrt(self.intercept_variance), (n_draws, 1))
        moments, blocks = self._prepared(queries)
        draws = np.empty((n_draws, len(queries[0].at)))
        for rows, block in blocks:
            for draw, core in enumerate(cores):
                factors = [
                    Rows(table[draw].take(sites, axis=0), at)
                    for table, sites, at in zip(tables, block.sites, block.index, strict=True)
                ]
                draws[draw, rows] = self.form.values(factors, core.reshape(self.core_mean.shape))
        tensor = _signal(moments, blocks)
        draws += intercepts - tensor[0]
        mean, variance = tensor
        if self.field is not None:
            own = self.field.moments(points := self._points(queries))
            mean, variance = self.field.added_to(tensor, own)
            draws *= np.sqrt((variance - own[1]).clip(0) / tensor[1])
            draws += self.field.deviations(points, n_draws, rng)
        stretch = np.sqrt(self._calibrated(queries, mean, variance).signal / variance)
        draws *= stretch
        return np.add(draws, mean, out=draws)

    def _calibrated(self, queries: list[Query], mean: Array, variance: Array) -> Prediction:
        noise: Array | float = 1.0
        if self.noise_mode is not None and self.log_precision is not None:
            coordinates, index = queries[self.noise_mode]
            noise = (relative_noise(*self.log_precision.moments_at(coordinates)) / self.mean_relative_noise)[
                index
            ]
        newness: Array | float = 0.0
        for latent, (points, at) in zip(self.latents, queries, strict=True):
            if isinstance(latent.prior, PlacePrior):
                newness = 1 - latent.prior.places.attachment(points)[1][at] ** 2
        several, parts = len(self.calibrations) > 1, np.empty((len(Prediction._fields), len(mean)))
        for k, target in enumerate(queries[-1].coordinates if several else [0]):
            rows = queries[-1].at == k if several else slice(None)
            own = (np.broadcast_to(part, len(mean))[rows] for part in (mean, variance, noise, newness))
            parts[:, rows] = self.calibrations[int(target)].prediction(*own)
        prediction = Prediction(*parts)
        if self.discrepancy is not None:
            # The larger of the two, but smoothly.
            least = self.discrepancy.variance(self._points(queries), mean)
            prediction = prediction.plus(np.hypot(prediction.signal, least) - prediction.signal)
        for walk in self.walks:
            coordinates, at = queries[walk.mode]
            prediction = prediction.plus(np.maximum(walk.variance(coordinates)[at] - prediction.signal, 0))
        return prediction if self.extra_variance is None else prediction.plus(self.extra_variance(queries))

    def _with_field(self, queries: list[Query], tensor: tuple[Array, Array]) -> tuple[Array, Array]:
        return (
            tensor
            if self.field is None
            else self.field.added_to(tensor, self.field.moments(self._points(queries)))
        )

    def _points(self, queries: list[Query]) -> Array:
        return self.space.points([query.coordinates[query.at] for query in queries])

    def _prepared(self, queries: list[Query]) -> tuple[Moments, list[tuple[Array, Block]]]:
        pairs = [
            latent.moments_at(query.coordinates) for latent, query in zip(self.latents, queries, strict=True)
        ]
        moments = Moments(
            self.form,
            [mean for mean, _ in pairs],
            [second for _, second in pairs],
            self.core_mean,
            self._core_second,
            self.intercept,
            self.intercept_variance,
            1 / self.calibrations[0].noise_variance,
        )
        sizes = [len(query.coordinates) for query in queries]
        return moments, query_blocks([query.at for query in queries], sizes)


def relative_noise(mean: Array, second: Array) -> Array:
    """E[exp(−g)], from the moments of the log precision g."""
    return np.exp(0.5 * (second - mean**2) - mean)[:, 0]


def _signal(moments: Moments, blocks: list[tuple[Array, Block]]) -> tuple[Array, Array]:
    means, variances = zip(*in_threads(moments.signal, [block for _, block in blocks]), strict=True)
    return _in_row_order(blocks, means), _in_row_order(blocks, variances)


def _in_row_order(blocks: list[tuple[Array, Block]], parts: Sequence[Array]) -> Array:
    values = np.empty(sum(map(len, parts)))
    for (rows, _), part in zip(blocks, parts, strict=True):
        values[rows] = part
    return values
