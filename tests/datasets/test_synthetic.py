import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayestensor.datasets.synthetic import (
    paper_array,
    paper_surface,
    random_train,
    surface_first_factor,
    surface_second_factor,
)


def test_the_papers_array_has_its_ranks_spectrum_and_noise():
    noisy, clean, noise_std = paper_array(-10, random_state=0)
    unfoldings = [clean.reshape(np.prod(clean.shape[:cut]), -1) for cut in range(1, 5)]
    assert [np.linalg.matrix_rank(matrix) for matrix in unfoldings] == [6, 5, 4, 3]
    assert_allclose(np.linalg.svd(unfoldings[-1], compute_uv=False)[:3], 1.5, atol=1)
    assert (noisy - clean).std() == pytest.approx(noise_std, rel=0.01)
    assert clean.var() / noise_std**2 == pytest.approx(0.1)
    assert_array_equal(paper_array(20, random_state=0)[1], clean)


def test_one_rank_is_clipped_and_an_impossible_list_refused():
    assert random_train((2,) * 7, 6, 0).ranks == (2, 4, 6, 6, 4, 2)
    with pytest.raises(ValueError, match="Mode 0 of size 2"):
        random_train((2, 5, 5), (3, 3), 0)


def test_the_papers_surface_is_the_product_of_its_factors_at_their_known_values():
    X, y, clean = paper_surface(random_state=0)
    assert_allclose(clean, surface_first_factor(X[:, 0]) * surface_second_factor(X[:, 1]))
    assert_allclose(surface_first_factor(np.array([1 / 6, 1 / 4, 1 / 3])), [3 / 8, 0, -3 / 8], atol=1e-12)
    assert_allclose(surface_second_factor(np.array([1 / 3, 2 / 3, 1])), [0.51342, 0, -0.13534], atol=1e-5)
    assert (y - clean).std() == pytest.approx(0.02, rel=0.1)
