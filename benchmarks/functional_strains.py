"""The functional models on tables that break their assumptions."""

import warnings

import numpy as np
import pandas as pd

import bayestensor as bt
from benchmarks.functional_accuracy import checked
from benchmarks.harness import table
from benchmarks.readings import BoostedTrees, rms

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


def _clustered(rng, function, n_clusters, size, n_shared, spread, shared_error):
    """Readings whose first `n_shared` coordinates, and a part of whose error, are those of their cluster."""
    x = rng.random((n_clusters, size, 3))
    x[..., :n_shared] = rng.normal(x[:, :1, :n_shared], spread, (n_clusters, size, n_shared))
    x, errors = x.reshape(-1, 3), rng.normal(0, shared_error, n_clusters).repeat(size)
    return x, rng.normal(function(x) + errors, NOISE / 2)


# How many clusters, their size, the columns that they share, their spread along those, and their error.
_CLUSTERS = {
    "60 settings, 20 replicates, no shared error": (60, 20, 3, 0, 0),
    "200 settings, 20 replicates": (200, 20, 3, 0, 0.2),
    "200 bursts of 5, spread 0.001": (200, 5, 3, 0.001, 0.2),
    "200 bursts of 5, spread 0.01": (200, 5, 3, 0.01, 0.2),
    "200 bursts of 5, spread 0.03": (200, 5, 3, 0.03, 0.2),
    "60 stations, 50 readings, no shared error": (60, 50, 2, 0, 0),
    "60 stations, 50 readings": (60, 50, 2, 0, 0.2),
    "200 stations, 30 readings, spread 0.001": (200, 30, 2, 0.001, 0.2),
}


@table
def functional_clusters():
    """Bursts and stations.

    Ten such functions on the unit cube, with noise 0.05, and an error of 0.2 that a cluster shares. A burst
    lies at one point, and a station at one point of two columns. The test rows are a tenth of the readings,
    and readings of new clusters. Coverage is that of the 90% interval.
    """
    for name, (n_clusters, size, *kind) in _CLUSTERS.items():
        runs = []
        for seed in range(100, 110):
            rng = np.random.default_rng(seed)
            function = _smooth_function(rng)
            x, y = _clustered(rng, function, n_clusters, size, *kind)
            seen = rng.random(len(y)) < 0.9
            model, peer = (each.fit(x[seen], y[seen]) for each in (bt.FunctionalTucker(), BoostedTrees()))
            runs.append([])
            for new, measured in (_clustered(rng, function, 1000, 1, *kind), (x[~seen], y[~seen])):
                errors = [rms(each.predict(new) - measured) for each in (model, peer)]
                runs[-1] += [100 * checked(model, new, measured).held.mean(), *errors]
        names = [f"{at}: {what}" for at in ("new", "known") for what in ("coverage, %", "RMSE", "LightGBM")]
        yield {"readings": name, **pd.DataFrame(runs, columns=names).mean().round(3)}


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
