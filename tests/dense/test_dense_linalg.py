"""The quick factorisations against LAPACK's, at every condition that sends them down another route."""

import numpy as np
import pytest

from bayestensor.dense.linalg import graded_svd, qr, triangle_of


@pytest.fixture(params=[0, 2, 3.5, 7, 14])
def matrix(request):
    """Its singular values span that many decades."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 12)))[0] for rows in (500, 12))
    return left * np.logspace(0, -request.param, 12) @ right


@pytest.mark.parametrize(("rough", "rounding"), [(False, 1e-13), (True, 1e-11)])
def test_the_svd_is_orthonormal_and_exact(matrix, rough, rounding):
    left, values, right = graded_svd(matrix, rough=rough)
    np.testing.assert_allclose(left.T @ left, np.eye(12), atol=rounding)
    np.testing.assert_allclose(left * values @ right, matrix, atol=1e-14)
    np.testing.assert_allclose(values, np.linalg.svd(matrix, compute_uv=False), atol=rounding)


def test_the_qr_is_orthonormal_and_exact(matrix):
    frame, triangle = qr(matrix)
    np.testing.assert_allclose(frame.T @ frame, np.eye(12), atol=1e-13)
    np.testing.assert_allclose(frame @ triangle, matrix, atol=1e-14)


def test_the_triangle_alone_keeps_each_singular_value(matrix):
    found, expected = (np.linalg.svd(each, compute_uv=False) for each in (triangle_of(matrix), matrix))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-15)
