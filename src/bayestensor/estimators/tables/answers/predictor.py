"""A fitted model at a user's rows: for each target, and averaged over the coordinates that rows lack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayestensor.entry.data.donors import Donors
from bayestensor.entry.likelihoods import Gaussian, angle
from bayestensor.entry.predictive.posterior import Posterior, Query
from bayestensor.estimators.tables.answers.distribution import Distribution
from bayestensor.estimators.tables.data.training import donors_of
from bayestensor.estimators.tables.modes.layout import Layout
from bayestensor.estimators.tables.targets import Target
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.typing import Array

Question = Callable[[Distribution], list[Array]]

_DONORS = 32
_INCOMPLETE_AT_ONCE = 2**13
_ONE = np.ones(1)


@dataclass(frozen=True, eq=False)
class Predictor:
    layout: Layout
    targets: list[Target]
    donor_sites: Array
    posterior: Posterior
    chosen: list[int]
    """The targets that it answers for."""

    @property
    def chosen_targets(self) -> list[Target]:
        return [self.targets[number] for number in self.chosen]

    def answers(self, frame: pd.DataFrame, question: Question, mean_only: bool = False) -> list[Array]:
        """The question's arrays for the first target, then for the next."""
        answers: dict[tuple[int, int], Array] = {}
        for rows, count, filled in self._completed(frame):
            queries = self.layout.queries(filled)
            for place, number in enumerate(self.chosen):
                target, parts = self.targets[number], self._mixtures(number, queries, mean_only)
                latent, signal, noise = (_pooled(part, count) for part in parts)
                new = Distribution(target.likelihood, latent, signal, noise, rows, place)
                for k, answer in enumerate(question(new)):
                    answers.setdefault((place, k), np.empty(len(frame)))[rows] = answer
        return [answers[key] for key in sorted(answers)]

    def sample(
        self, frame: pd.DataFrame, n: int, rng: np.random.Generator, include_noise: bool
    ) -> list[Array]:
        """(n, rows) for each target. In each draw, a row with gaps takes one of its donors."""
        parts, first, counts = (
            list(self._completed(frame)),
            np.empty(len(frame), int),
            np.empty(len(frame), int),
        )
        strides, start = np.empty(len(frame), int), 0
        for rows, count, filled in parts:
            size = len(filled) // count
            first[rows], counts[rows], strides[rows] = start + np.arange(size), count, size
            start += len(filled)
        queries = self._joint_queries([filled for _, _, filled in parts])
        n_latents, form = len(self.posterior.calibrations), self.posterior.form
        numbers = n_latents * start + sum(len(q.coordinates) * form.width(k) for k, q in enumerate(queries))
        require_memory(32 * n * numbers, f"A sample of {n} draws", "Ask for fewer draws or rows at a time.")
        latents = np.split(
            self.posterior.sample(self._at(queries, *range(n_latents)), n, rng), n_latents, axis=1
        )

        draws = []
        for number in self.chosen:
            target, own = self.targets[number], latents[self._firsts[number] :]
            if isinstance(target.likelihood, Gaussian) and target.turn_start is None and not include_noise:
                draws.append(target.likelihood.value(own[0]))
                continue
            latent, signal, noise = self._mixtures(number, queries)
            new, values = Distribution(target.likelihood, latent, signal, noise, slice(None), number), own[0]
            if target.turn_start is not None:
                values = angle.direction(
                    [each.value(z) for each, z in zip(target.latents, own, strict=False)], 0.0
                )[0]
            if include_noise:
                tail = rng.choice(len(noise.weights), values.shape, p=noise.weights)
                stds = np.take_along_axis(noise.stds, tail, axis=0)
                draws.append(target.likelihood.value(values + stds * rng.standard_normal(values.shape)))
            else:
                draws.append(np.array(list(map(new.expected, values))))
        if start == len(frame):
            return draws
        taken = first + strides * rng.integers(counts, size=(n, len(frame)))
        return [np.take_along_axis(values, taken, axis=1) for values in draws]

    @cached_property
    def _firsts(self) -> list[int]:
        """Each target's first latent."""
        return np.cumsum([0] + [len(target.latents) for target in self.targets]).tolist()

    @cached_property
    def _donors(self) -> Donors:
        return donors_of(self.layout.own_columns, self.donor_sites)

    def _completed(self, frame: pd.DataFrame) -> Iterator[tuple[Array | slice, int, pd.DataFrame]]:
        """Some rows, their number of completions, and those: first one of each row, then another."""
        known, columns = frame.notna().to_numpy(), self.layout.own_columns
        is_complete = np.delete(known, self.layout.idle, axis=1).all(axis=1)
        complete, incomplete = np.flatnonzero(is_complete), np.flatnonzero(~is_complete)
        if len(complete):
            yield (complete, 1, frame.iloc[complete]) if len(incomplete) else (slice(None), 1, frame)
        for start in range(0, len(incomplete), _INCOMPLETE_AT_ONCE):
            rows = incomplete[start : start + _INCOMPLETE_AT_ONCE]
            part, positions = frame.iloc[rows], np.full((len(rows), len(columns)), np.nan)
            for k, column in enumerate(columns):
                if known[rows, k].any():
                    positions[known[rows, k], k] = column.position_of(part[column.name].dropna())
            sites = self.donor_sites[self._donors.nearest(positions, _DONORS)]
            filled = {
                each.name: each.filled(part[each.name], sites[..., k]) for k, each in enumerate(columns)
            }
            yield rows, _DONORS, pd.DataFrame(filled)

    def _joint_queries(self, frames: list[pd.DataFrame]) -> list[Query]:
        if len(frames) == 1:
            return self.layout.queries(frames[0])
        # Filling no gaps brings the values of complete rows to the same types.
        joined = {
            column.name: pd.concat(
                [column.filled(f[column.name], np.zeros((len(f), 1), int)) for f in frames]
            )
            for column in self.layout.own_columns
        }
        return self.layout.queries(
            pd.DataFrame({name: part.reset_index(drop=True) for name, part in joined.items()})
        )

    def _at(self, queries: list[Query], *latents: int) -> list[Query]:
        """All rows for the first of these latents, then for the next."""
        if not self.layout.is_stacked:
            return queries
        which = Query(np.array(latents, float), np.arange(len(latents)).repeat(len(queries[0].at)))
        return [*(Query(query.coordinates, np.tile(query.at, len(latents))) for query in queries), which]

    def _mixtures(self, number: int, queries: list[Query], mean_only: bool = False) -> tuple[Mixture, ...]:
        """Of a target's latent, its signal and its noise."""
        target, first = self.targets[number], self._firsts[number]
        if mean_only and type(target.likelihood) is Gaussian:
            mean = self.posterior.mean(self._at(queries, first))
            return (Mixture(mean, np.ones((1, len(mean))), _ONE),) * 3
        predictions = [
            self.posterior.predict(self._at(queries, first + k)) for k in range(len(target.latents))
        ]
        if target.turn_start is None:
            (own,), calibration = predictions, self.posterior.calibrations[first]
            noise = calibration.mixture(
                own._replace(mean=0 * own.mean, signal=0 * own.mean, unchecked=0 * own.mean)
            )
            return calibration.mixture(own), Mixture(own.mean, np.sqrt(own.signal)[None], _ONE), noise

        pairs = list(zip(target.latents, predictions, strict=True))
        vector = [each.value(own.mean) for each, own in pairs]
        signal, noise = np.sum(
            [each.scale**2 * np.array([own.signal, own.noise]) for each, own in pairs], axis=0
        )
        # Readings lie on the circle, so all their noise is along it, but only half the signal's error.
        (centre, total), (_, std) = (
            angle.direction(vector, signal / 2 + noise),
            angle.direction(vector, signal / 2),
        )
        parts = (centre, total), (centre, std), (0 * centre, np.sqrt(np.maximum(total**2 - std**2, 0)))
        return tuple(Mixture(mean, spread[None], _ONE) for mean, spread in parts)


def _pooled(mixture: Mixture, count: int) -> Mixture:
    """The rows' `count` completions as components of equal weight."""
    if count == 1:
        return mixture
    means, stds = (part.reshape(-1, part.shape[1] // count) for part in np.broadcast_arrays(*mixture[:2]))
    return Mixture(means, stds, mixture.weights.repeat(count) / count)
