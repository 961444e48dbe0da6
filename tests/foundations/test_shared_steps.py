"""What all engines share: mixtures, momentum, the held-out comparison and the noise update."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from bayestensor.foundations.momentum import accelerated
from bayestensor.foundations.probability.comparison import Gain, paired_sums
from bayestensor.foundations.probability.distributions import Gamma, noise_update
from bayestensor.foundations.probability.mixtures import Mixture


@given(st.integers(0, 999), st.sampled_from([1e-9, 0.05, 0.5, 0.9]), st.sampled_from([1e-150, 1, 1e150]))
def test_a_mixtures_quantile_has_its_probability(seed, probability, unit):
    rng = np.random.default_rng(seed)
    means, stds = unit * rng.normal(0, 10, (4, 6)), unit * rng.lognormal(0, 2, (4, 6))
    weights = rng.dirichlet(np.ones(4))
    point = Mixture(means, stds, weights).quantile(probability)
    assert weights @ stats.norm.cdf(point, means, stds) == pytest.approx(probability, rel=1e-4)
    density = np.exp(Mixture(means, stds, weights).log_density(point))
    assert density * unit == pytest.approx(weights @ stats.norm.pdf(point, means, stds) * unit)


def test_momentum_never_lowers_the_bound_and_outruns_plain_sweeps():
    def swept(point, steps):
        _, y = point if steps is None else point + steps[0]
        return np.array([0.99 * y, 0.99**2 * y])

    def bound(point):
        return 1.98 * point[0] * point[1] - point @ point

    points = list(islice(accelerated(np.ones(2), swept, lambda point: [point], bound), 60))
    assert np.all(np.diff(list(map(bound, points))) >= 0)
    assert abs(points[-1][1]) < 0.1 * 0.99**120


def test_the_gain_is_a_paired_t_test_whose_sums_add_up():
    ours, theirs = np.random.default_rng(0).exponential(size=(2, 4000))
    gain = Gain.of(paired_sums(ours[:9], theirs[:9]) + paired_sums(ours[9:], theirs[9:]))
    assert gain.value == pytest.approx(1 - theirs.mean() / ours.mean())
    assert gain.value / gain.standard_error == pytest.approx(stats.ttest_rel(ours, theirs)[0], rel=1e-3)


def test_the_noise_bound_is_the_evidence():
    def joint(precision):
        return stats.gamma.pdf(precision, 2, scale=1 / 3) * stats.norm.pdf([1, 2], 0, precision**-0.5).prod()

    assert noise_update(2, 5, Gamma(2, 3))[1] == pytest.approx(np.log(integrate.quad(joint, 0, np.inf)[0]))
