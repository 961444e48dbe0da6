import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayestensor.datasets.synthetic import paper_array, paper_surface, random_train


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


def test_the_papers_surface_follows_its_formula():
    X, y, clean = paper_surface(random_state=0)
    s, t = X.T * np.pi
    assert_allclose(clean, np.sin(2 * s) ** 2 * np.cos(2 * s) * np.exp(-2 * X[:, 1]) * np.sin(1.5 * t))
    assert (y - clean).std() == pytest.approx(0.02, rel=0.1)
