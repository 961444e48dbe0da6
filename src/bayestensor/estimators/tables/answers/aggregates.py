"""Means of new measurements over groups of rows, from joint draws."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayestensor.entry.likelihoods import Likelihood
from bayestensor.estimators.tables.answers.predictor import Predictor
from bayestensor.estimators.tables.data import frames
from bayestensor.estimators.tables.modes.naming import position_of
from bayestensor.foundations.typing import Array

STATISTICS = ("mean", "std", "lower", "upper")

# As many draws as take about the same time, but enough to know a standard deviation to 3%.
_NUMBERS_DRAWN, _DRAWS = 2**22, (512, 4096)
_ROWS_AT_ONCE, _NUMBERS_AT_ONCE = 2**14, 2**24


def aggregated(
    predictor: Predictor,
    frame: pd.DataFrame,
    coordinates: pd.DataFrame,
    by: Any,
    weights: Any,
    level: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """`frame` is the user's table, and `coordinates` the model's columns of it."""
    group, index = _groups(frame, by)
    if isinstance(weights, str):
        weights = frame.iloc[:, position_of(weights, list(frame.columns), "weights")]
    weight = frames.checked_weights(frames.in_pandas(weights), len(frame), "weights")
    if not (totals := np.bincount(group, weight)).all():
        raise ValueError(f"The weights of the group {index[totals.argmin()]!r} are all zero.")
    shares = sparse.csr_array((weight / totals[group], (group, np.arange(len(frame)))))
    shares.eliminate_zeros()

    targets, n_latents = predictor.chosen_targets, len(predictor.posterior.calibrations)
    n_draws = int(np.clip(_NUMBERS_DRAWN // len(frame), *_DRAWS))
    results = np.empty((len(index), len(targets), len(STATISTICS)))
    batches = shares.indptr[:-1] // _ROWS_AT_ONCE
    for groups in np.split(np.arange(len(index)), np.flatnonzero(np.diff(batches)) + 1):
        rows = np.sort(shares[groups].indices)
        own, part = shares[groups][:, rows], coordinates.iloc[rows]
        at_once, draws = max(_NUMBERS_AT_ONCE // (len(rows) * n_latents), 1), []
        for start in range(0, n_draws, at_once):
            values = predictor.sample(part, min(at_once, n_draws - start), rng, include_noise=True)
            draws.append([own @ _summable(t.likelihood, v.T) for t, v in zip(targets, values, strict=True)])
        means = predictor.answers(part, lambda new: [new.mean], mean_only=True)
        for k, target in enumerate(targets):
            drawn = np.hstack([each[k] for each in draws])
            results[groups, k] = _statistics(target.likelihood, own @ means[k], drawn, level)

    columns = pd.MultiIndex.from_product([[target.name for target in targets], STATISTICS])
    return pd.DataFrame(
        results.reshape(len(index), -1), index, columns if results.shape[1] > 1 else STATISTICS
    )


def _groups(frame: pd.DataFrame, by: Any) -> tuple[Array, pd.Index]:
    """Each row's group, and the labels of those that have rows."""
    if by is None:
        return np.zeros(len(frame), int), pd.Index(["all"])
    by = frames.in_pandas(by)
    if (
        isinstance(by, pd.Series)
        and len(by) == len(frame)
        and not by.index.sort_values().equals(frame.index.sort_values())
    ):
        by = by.set_axis(frame.index)
    try:
        # Some groupers reorder the rows, so their positions travel with them.
        grouped = frame.assign(**{"(row)": np.arange(len(frame))}).groupby(by, observed=True, dropna=False)[
            "(row)"
        ]
    except KeyError as error:
        raise ValueError(
            f"by must name columns of X, which has {list(frame.columns)}, or give a label for each of its "
            f"{len(frame):,} rows."
        ) from error
    sizes, group = grouped.size(), np.empty(len(frame), int)
    sizes = sizes[sizes > 0]
    group[np.concatenate([rows.to_numpy() for _, rows in grouped])] = np.arange(len(sizes)).repeat(sizes)
    return group, sizes.index


def _summable(likelihood: Likelihood, values: Array) -> Array:
    return np.exp(1j * np.radians(values)) if likelihood.name == "angle" else values


def _statistics(likelihood: Likelihood, mean: Array, draws: Array, level: float) -> Array:
    """(groups, 4) from their exact mean, and draws (groups, n). Angles come as sums of unit vectors."""
    tails = [(1 - level) / 2, (1 + level) / 2]
    if likelihood.name != "angle":
        size = np.ptp(draws, axis=1) + np.finfo(float).tiny
        std = size * ((draws - mean[:, None]) / size[:, None]).std(axis=1)
        return np.column_stack([mean, std, *np.quantile(draws, tails, axis=1)])
    centre = draws.mean(axis=1)
    turns = np.angle(draws * centre.conj()[:, None], deg=True)
    mean, lower, upper = likelihood.value(
        np.angle(centre, deg=True) + np.vstack([0 * mean, *np.quantile(turns, tails, axis=1)])
    )
    return np.column_stack([mean, turns.std(axis=1), lower, upper])
