"""The functional models on tables that break their assumptions."""

import warnings

import numpy as np
import pandas as pd

import bayestensor as bt
from benchmarks.functional_accuracy import checked
from benchmarks.harness import table
from benchmarks.readings import rms

NOISE = 0.1


def _smooth_function(rng):
    """Of three columns: a few bumps and ramps in random directions, with unit variance on the unit cube."""
    centres, slopes = rng.random((6, 3)), rng.normal(0, 2, (3, 4))
    heights, shifts = rng.normal(size=10), rng.normal(size=4)

    def raw(x):
        bumps = np.exp(-4 * np.square(x[:, None] - centres).sum(axis=2))
        return np.hstack([bumps, np.tanh((x - 0.5) @ slopes + shifts)]) @ heights

    scale = raw(rng.random((2000, 3))).std()
    return lambda x: raw(x) / scale


# Which points of the unit cube are readings, and which are queries.
_REGIONS = {
    "Up to a tenth beyond one column's range": (lambda x: x[0] < 0.8, lambda x: abs(x[0] - 0.84) < 0.04),
    "Up to half beyond it": (lambda x: x[0] < 2 / 3, lambda x: x[0] > 2 / 3),
    "In a gap of 40% of one column": (lambda x: abs(x[0] - 0.5) > 0.2, lambda x: abs(x[0] - 0.5) < 0.2),
    "In an empty quadrant of two columns": (lambda x: x[:2].min(0) < 0.5, lambda x: x[:2].min(0) > 0.5),
    "Off the diagonal of two collinear columns": (
        lambda x: abs(x[0] - x[1]) < 0.1,
        lambda x: abs(x[0] - x[1]) > 0.1,
    ),
}


@table
def functional_remote():
    """Error bars where no reading is near.

    `FunctionalTucker` with default settings on 20 random sums of bumps and ramps in three columns, each with
    1,000 rows and noise of a tenth of the signal. Coverage is that of the 90% interval.
    """
    for name, (is_reading, is_query) in _REGIONS.items():
        shares = []
        for seed in range(20):
            rng = np.random.default_rng(seed)
            function, x = _smooth_function(rng), rng.random((10_000, 3))
            y = rng.normal(function(x), NOISE)
            readings, queries = np.flatnonzero(is_reading(x.T))[:1000], is_query(x.T)
            model = bt.FunctionalTucker().fit(x[readings], y[readings])
            shares.append(100 * checked(model, x[queries], y[queries]).held.mean())
        yield {
            "queries": name,
            "coverage, %": round(np.mean(shares), 1),
            "worst function": round(min(shares)),
        }


@table
def functional_outliers():
    """Gross errors among the readings.

    Ten such functions. Errors have a random sign, and a size in standard deviations of the signal. The RMSE
    is to the signal, and coverage is of sound new readings.
    """
    for count, size in [(0, 0), (1, 3), (1, 10), (1, 10_000), (10, 3), (10, 10), (50, 10)]:
        runs = []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            function, (x, new) = _smooth_function(rng), rng.random((2, 1000, 3))
            y, measured = rng.normal(function(x), NOISE), rng.normal(function(new), NOISE)
            y[:count] += size * rng.choice([-1, 1], count)
            with warnings.catch_warnings(action="ignore"):
                model, keeping = (bt.FunctionalTucker(keep_outliers=keep).fit(x, y) for keep in (False, True))
            errors = [rms(each.predict(new) - function(new)) for each in (model, keeping)]
            runs.append([model.n_outliers_, *errors, 100 * checked(model, new, measured).held.mean()])
        names = ["left out", "RMSE", "with keep_outliers", "coverage, %"]
        yield {"errors": count, "size": size, **pd.DataFrame(runs, columns=names).mean().round(3)}
