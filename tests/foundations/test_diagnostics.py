import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from bayestensor.foundations.probability.diagnostics import effective_sample_size, split_r_hat


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_diagnostics_agree_with_arviz(correlation):
    import arviz

    draws = np.exp(lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(4, 601, 3)), axis=1))
    draws[0, :, 1] *= 1.5
    quantities = np.moveaxis(draws, 2, 0)
    assert_allclose(split_r_hat(draws), [arviz.rhat(values) for values in quantities], rtol=1e-4)
    assert_allclose(effective_sample_size(draws), [arviz.ess(values) for values in quantities], rtol=0.05)


def test_chains_that_disagree_are_caught_and_a_constant_is_not():
    draws = np.random.default_rng(0).normal(size=(4, 300, 3))
    draws[0, :, 0] += 1
    draws[0, :, 1] *= 4
    draws[:, :, 2] = 7
    assert (split_r_hat(draws) > 1.05).tolist() == [True, True, False]
    assert effective_sample_size(draws)[0] < 100 < effective_sample_size(draws)[2]
