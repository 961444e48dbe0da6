from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from readings import coverage

import bayestensor as bt


def doubt(model, X):
    """What remoteness adds to the variance, in variances of the target."""
    posterior, queries = model._fitted.posterior, model._queries(X)
    changeless = replace(posterior.remoteness, changes=0 * posterior.remoteness.changes)
    return (
        posterior.predict(queries).signal - replace(posterior, remoteness=changeless).predict(queries).signal
    )


@pytest.mark.parametrize(
    "is_reading", [lambda x: x[0] < 0.6, lambda x: abs(x[0] - x[1]) < 0.1], ids=["range", "collinear"]
)
def test_intervals_hold_where_no_reading_is_near(is_reading):
    shares = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, waves, phases = rng.random((2500, 2)), rng.normal(0, 2.5, (2, 30)), rng.uniform(0, 7, 30)
        y = rng.normal(np.cos(x @ waves + phases).sum(axis=1) / 4, 0.1)
        near = is_reading(x.T)
        shares.append(coverage(bt.FunctionalTucker().fit(x[near][:400], y[near][:400]), x[~near], y[~near]))
    assert 0.85 < np.mean(shares) < 0.98


def test_the_doubt_beyond_the_range_is_that_of_the_formula():
    x = np.linspace(0, 8, 401)[:, None]
    y = np.random.default_rng(0).normal(x[:, 0], 0.01)
    # A line changes by 2 over a quarter of its range.
    cubes = 2**2 / y.var() * np.array([1, 0, 0, 1 / 8, 8]) / 3
    added = doubt(bt.FunctionalCP(1).fit(x, y), [[-2], [0], [5.01], [9], [12]])
    assert_allclose(added, cubes / (1 + cubes / 4), rtol=0.02)


def test_a_full_design_leaves_no_doubt_between_its_levels():
    rng = np.random.default_rng(0)
    x = np.array(list(product([1, 10, 100, 1000], range(5), range(3))), float)
    model = bt.FunctionalTucker().fit(x, rng.normal(np.log(x[:, 0]) + x[:, 1] * x[:, 2], 0.1))
    assert not doubt(model, rng.uniform(x.min(axis=0), x.max(axis=0), (200, 3))).any()


def test_the_holes_that_random_readings_leave_are_not_remote():
    rng = np.random.default_rng(0)
    x = rng.random((200, 2))
    model = bt.FunctionalTucker().fit(x, rng.normal(np.sin(3 * x[:, 0]) * (1 + x[:, 1]), 0.002))
    assert not doubt(model, rng.uniform(x.min(axis=0), x.max(axis=0), (500, 2))).any()


def test_a_short_way_beyond_a_tight_cluster_is_not_remote():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([20, 40, 60], (400, 1)), 0.04)
    model = bt.FunctionalTucker().fit(x, rng.normal(x[:, 0] / 20, 0.05))
    assert model.predict([[60.3]], return_std=True)[1] < 0.07
