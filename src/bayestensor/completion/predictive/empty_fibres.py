"""Whole fibres or slabs without an observed cell, where the train is only an approximation.

Scattered held-out cells say nothing of them: a train can match every slab that it has seen, and miss the
next. So some whole ones are held out. They choose between the train and kriging, and show the error.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayestensor.completion.kriging import kriged
from bayestensor.dense.results import Selection
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.views import selected
from bayestensor.foundations.probability.comparison import Gain, paired_sums
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.train import Train, selected_array
from bayestensor.foundations.typing import Array

_HELD_OUT_SHARE, _FEWEST_HELD_OUT = 1 / 6, 3
# Of the kriged values' own error, which rounding them to a train may add.
_ROUNDING = 0.05


class KrigedPosterior(Posterior):
    """A posterior with another `mean` and a further `error` at some positions on the `axes`.

    That error is a standard normal for each position, times the train `error`.
    """

    def __init__(self, inner: Posterior, mean: Train, error: Train, axes: tuple[int, ...]) -> None:
        if not inner.shape == mean.shape == error.shape:
            raise ValueError("The kriged values do not have the shape of the array.")
        self.inner, self.mean, self.error, self.axes, self.noise_std = (
            inner,
            mean,
            error,
            axes,
            inner.noise_std,
        )

    @property
    def fitted(self) -> Posterior:
        return self.inner

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("inner", "mean", "error", "axes")}

    def cell_std(self, indices: Array) -> Array:
        return np.hypot(self.inner.cell_std(indices), self.error[tuple(indices.T)])

    def std(self, selection: Selection) -> Array:
        apart = {
            axis: part
            for axis, part in selection.items()
            if axis in self.axes and not isinstance(part, slice)
        }
        errors = selected_array(
            self.error, {axis: part for axis, part in selection.items() if axis not in apart}
        )
        unit = np.abs(errors).max() or 1.0
        variances = selected(
            np.square(errors / unit), {axis: np.square(part) for axis, part in apart.items()}
        )
        return np.hypot(self.inner.std(selection), unit * np.sqrt(variances))

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        def signs() -> Train:
            """Of rank 1, and uncorrelated from position to position."""
            choices = [[-1.0, 1.0] if axis in self.axes else [1.0] for axis in self.error.order]
            sizes = [core.shape[1] for core in self.error.cores]
            return Train(
                [rng.choice(each, (1, n, 1)) for each, n in zip(choices, sizes, strict=True)],
                self.error.order,
            )

        shift = (self.mean - self.inner.mean).round(1e-12)
        return [draw + shift + self.error * signs() for draw in self.inner.draws(count, rng)]


def with_empty_fibres(
    posterior: Posterior,
    values: Array,
    observed: Array,
    unobserved: Array,
    noise_stds: Array,
    fit_without: Callable[[Array], Posterior],
) -> Posterior:
    """`unobserved` marks the empty fibres along one axis. `fit_without` fits afresh without a mask."""
    empty = _widest_slabs(unobserved)
    axes = tuple(axis for axis, size in enumerate(empty.shape) if size > 1)
    others = tuple(axis for axis in range(empty.ndim) if axis not in axes)
    seen = np.asarray(observed.any(others))
    held = np.zeros(seen.size, dtype=bool)
    n_held = int(_HELD_OUT_SHARE * np.count_nonzero(seen))
    held[np.random.default_rng(0).choice(np.flatnonzero(seen), n_held, replace=False)] = True
    held = held.reshape(seen.shape) & ~in_empty_slices(seen & ~held.reshape(seen.shape))
    if len(axes) < 2 or np.count_nonzero(held) < _FEWEST_HELD_OUT:
        return posterior

    def by_position(array: Array) -> Array:
        return np.broadcast_to(array, values.shape).transpose(*axes, *others).reshape(*seen.shape, -1)

    def as_train(rows: Array, tolerance: float) -> Train:
        array = rows.reshape([values.shape[axis] for axis in (*axes, *others)]).transpose(
            np.argsort(axes + others)
        )
        order = posterior.mean.order
        return (
            Train(algebra.split(array.transpose(order), tolerance / (np.linalg.norm(rows) or 1.0)), order)
            * unit
        )

    unit, rival = posterior.noise_std, fit_without(held.reshape(empty.shape))
    fitted, noise, counted = (
        by_position(posterior.average({})) / unit,
        by_position(noise_stds) / unit,
        by_position(observed)[held],
    )
    truth = np.where(counted, by_position(values)[held], 0.0) / unit
    by_train = np.square(by_position(rival.average({}))[held] / unit - truth) * counted
    by_kriging = np.square(kriged(fitted, seen & ~held).means[held[~seen | held]] - truth) * counted
    gain = Gain.of(paired_sums(by_kriging.sum(axis=1), by_train.sum(axis=1)))
    wanted, errors, mean = ~seen & ~in_empty_slices(seen), np.zeros(fitted.shape), posterior.mean
    if gain.is_clear() and gain.value > 0:
        doubts = np.square(by_position(rival.std({}))[held] / unit)
        excess = np.sum(((by_train - doubts) / np.square(noise[held]) - 1) * counted) / counted.sum()
        if excess <= 0:
            return posterior
        errors[wanted] = math.sqrt(excess) * noise[wanted]
    else:
        means, stds, left_out = kriged(fitted, seen)
        errors[wanted] = np.outer(stds, np.linalg.norm(left_out, axis=0))[wanted[~seen]]
        fitted[wanted] = means[wanted[~seen]]
        # Elsewhere the train must stay what it was, to well within its error bars.
        mean = as_train(fitted, _ROUNDING * math.sqrt(posterior.mean.n_parameters) * np.median(noise))
    return KrigedPosterior(
        posterior,
        mean,
        as_train(errors, _ROUNDING * min(np.linalg.norm(errors), np.linalg.norm(noise))),
        axes,
    )


def _widest_slabs(empty: Array) -> Array:
    """The empty fibres as empty slabs of further axes, as long as those hold most of them."""
    while np.count_nonzero(np.array(empty.shape) > 1) > 2:
        wider = max(
            (empty.all(axis, keepdims=True) for axis, size in enumerate(empty.shape) if size > 1), key=np.mean
        )
        if wider.mean() < empty.mean() / 2:
            break
        empty = np.asarray(wider)
    return empty


def in_empty_slices(seen: Array) -> Array:
    axes = range(seen.ndim)
    slices = (~seen.any(tuple(other for other in axes if other != axis), keepdims=True) for axis in axes)
    return functools.reduce(np.logical_or, slices, np.zeros(seen.shape, dtype=bool))
