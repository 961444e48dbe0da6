import numpy as np
import pytest
from readings import coverage

import bayestensor as bt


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


def test_a_short_way_beyond_a_tight_cluster_is_not_remote():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([20, 40, 60], (400, 1)), 0.04)
    model = bt.FunctionalTucker().fit(x, rng.normal(x[:, 0] / 20, 0.05))
    assert model.predict([[60.3]], return_std=True)[1] < 0.07
