import math
import pickle

import numpy as np
import pytest
import teneva
import tensorly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayestensor import Train
from bayestensor.foundations.trains import cores as algebra


def gaussian_train(shape, ranks, order, rng):
    bonds = [1, *ranks, 1]
    return Train(
        [rng.normal(size=(bonds[m], shape[axis], bonds[m + 1])) for m, axis in enumerate(order)], order
    )


def naive_array(train):
    operands = []
    for mode, (axis, core) in enumerate(zip(train.order, train.cores, strict=True)):
        operands += [core, [20 + mode, axis, 21 + mode]]
    return np.einsum(*operands, list(range(train.ndim)))


@st.composite
def pairs(draw):
    """Two trains of one shape, in the same or mirrored orders, with ranks that may exceed the useful."""
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=5))
    order = draw(st.permutations(range(len(shape))))
    ranks = st.lists(st.integers(1, 4), min_size=len(shape) - 1, max_size=len(shape) - 1)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    other_order = order[::-1] if draw(st.booleans()) else order
    return gaussian_train(shape, draw(ranks), order, rng), gaussian_train(
        shape, draw(ranks), other_order, rng
    )


@given(pairs())
def test_arithmetic_agrees_with_dense_arrays(pair):
    a, b = pair
    x, y = naive_array(a), naive_array(b)
    for train, expected in [
        (a, x),
        (a + b, x + y),
        (a - b, x - y),
        (a * b, x * y),
        (np.float64(3) * a / 2, 1.5 * x),
        (2 - a + 1, 3 - x),
    ]:
        assert train.shape == expected.shape
        assert_allclose(train.to_array(), expected, atol=1e-10)
    assert a.dot(b) == pytest.approx((x * y).sum(), abs=1e-9)
    assert a.norm() == pytest.approx(np.linalg.norm(x))


@given(pairs(), st.data())
def test_indexing_agrees_with_numpy(pair, data):
    train, dense = pair[0], naive_array(pair[0])
    slices = st.sampled_from([slice(None), slice(None, None, -2), slice(0, 2)])
    key = tuple(data.draw(st.integers(-size, size - 1) | slices) for size in train.shape)
    assert_allclose(np.asarray(train[key]), dense[key], atol=1e-12, strict=True)
    assert_allclose(np.asarray(train[..., -1]), dense[..., -1], atol=1e-12, strict=True)
    assert_allclose(np.asarray(train[[0, -1, 0]]), dense[[0, -1, 0]], atol=1e-12, strict=True)
    mesh = np.ix_(*(np.arange(size)[::-1] for size in train.shape))
    assert_allclose(train[mesh], dense[mesh], atol=1e-12, strict=True)


@given(pairs(), st.data())
def test_contraction_agrees_with_dense_arrays(pair, data):
    train, expected = pair[0], naive_array(pair[0])
    rng, weights = np.random.default_rng(0), {}
    for axis in reversed(range(train.ndim)):
        rows = data.draw(st.sampled_from([None, (), (2,)]))
        if rows is not None:
            weights[axis] = rng.normal(size=(*rows, train.shape[axis]))
            expected = np.tensordot(weights[axis], expected, (-1, axis))
            expected = np.moveaxis(expected, 0, axis) if rows else expected
    assert_allclose(np.asarray(train.contract(weights)), expected, atol=1e-10, strict=True)


@given(pairs(), st.sampled_from([1e-12, 1e-2, 0.3, 0.9]))
def test_rounding_keeps_its_error_bound(pair, rtol):
    train = pair[0] + pair[1]
    dense = naive_array(train)
    assert np.linalg.norm(train.round(rtol).to_array() - dense) <= rtol * np.linalg.norm(dense)
    assert (train + train).round().ranks == train.round().ranks
    assert max(train.round(max_rank=2).ranks, default=1) <= 2


@given(pairs())
def test_orthogonalizing_keeps_the_train(pair):
    cores, exponent = algebra.left_orthogonalize(pair[0].cores)
    assert_allclose(algebra.full(cores) * 2.0**exponent, algebra.full(pair[0].cores), atol=1e-10)
    for core in cores[:-1]:
        assert_allclose(np.einsum("air,ais->rs", core, core), np.eye(core.shape[2]), atol=1e-12)


@pytest.mark.parametrize("size", [2, 10, 1000])
def test_400_cores_of_ones_round_to_rank_one_without_overflow(size):
    ones = Train([np.ones((1, size, 1))] * 400)
    doubled = (ones + ones).round()
    assert doubled.ranks == (1,) * 399
    assert doubled[(1,) * 400] == pytest.approx(2, rel=1e-10)
    assert doubled.contract(dict.fromkeys(range(400), np.full(size, 1 / size))) == pytest.approx(2)
    if size <= 10:
        assert doubled.norm() == pytest.approx(2 * float(size) ** 200)


def test_ranks_of_a_smooth_function_fall_as_the_tolerance_grows():
    grid = np.linspace(0, 4, 64)
    dense = np.exp(-np.outer(grid, grid)).reshape(8, 8, 8, 8)
    first, last = np.eye(8).reshape(1, 8, 8), np.eye(8).reshape(8, 8, 1)
    exact = Train([first, np.eye(64).reshape(8, 8, 64), dense.reshape(64, 8, 8), last])
    sizes = []
    for rtol in (1e-13, 1e-10, 1e-7, 1e-4, 1e-1):
        rounded = exact.round(rtol)
        assert np.linalg.norm(rounded.to_array() - dense) <= rtol * np.linalg.norm(dense)
        sizes.append(sum(rounded.ranks))
    assert (np.diff(sizes) < 0).all()


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_rounding_and_norm_do_not_depend_on_the_scale(scale):
    train = gaussian_train((4, 5, 6), (2, 3), (0, 1, 2), np.random.default_rng(0))
    rounded = (scale * train + scale * train).round()
    assert rounded.ranks == (2, 3)
    assert rounded.norm() / scale == pytest.approx(2 * train.norm())


def test_the_norm_of_a_tiny_difference_is_accurate():
    rng = np.random.default_rng(0)
    a, b = (gaussian_train((4,) * 8, (3,) * 7, range(8), rng) for _ in range(2))
    assert (a + 1e-11 * b - a).norm() / 1e-11 == pytest.approx(b.norm(), rel=1e-3)


def test_a_train_of_zeros_rounds_to_rank_one():
    zero = (0 * gaussian_train((3, 4, 5), (2, 2), (0, 1, 2), np.random.default_rng(0))).round()
    assert zero.ranks == (1, 1)
    assert not zero.to_array().any()


def test_peers_read_the_cores_in_chain_order():
    train = gaussian_train((3, 4, 5), (2, 3), (2, 0, 1), np.random.default_rng(0))
    in_chain_order = train.to_array().transpose(train.order)
    assert_allclose(tensorly.tt_to_tensor(train.cores), in_chain_order)
    assert_allclose(teneva.full(train.cores), in_chain_order)


def test_a_train_is_immutable_and_survives_pickling():
    core = np.ones((1, 3, 1))
    train = Train([core, core])
    core[:] = 7
    train.cores.clear()
    for copy in (train, pickle.loads(pickle.dumps(train))):
        with pytest.raises(ValueError, match="read-only"):
            copy.cores[0][0, 0, 0] = 7
        assert_array_equal(copy.to_array(), np.ones((3, 3)))


@pytest.mark.parametrize("n_modes", [30, 400])
def test_an_array_too_large_for_memory_is_refused_with_its_size(n_modes):
    train = Train([np.ones((1, 10, 1))] * n_modes)
    with pytest.raises(ValueError, match=rf"8\.00e\+{n_modes - 9} GB.*contract"):
        train.to_array()


ONES = Train([np.ones((1, 2, 1))] * 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Train([]), ValueError, "at least one core"),
        (lambda: Train([np.ones((2, 2))]), ValueError, "Core 0 has shape"),
        (lambda: Train([np.ones((1, 2, 2)), np.ones((3, 2, 1))]), ValueError, "neighbours must agree"),
        (lambda: Train([np.ones((2, 2, 1))]), ValueError, "two ends"),
        (lambda: Train([np.full((1, 2, 1), np.nan)]), ValueError, "finite"),
        (lambda: Train([np.ones((1, 2, 1), complex)]), TypeError, "real numbers"),
        (lambda: Train(ONES.cores, (0, 0, 1)), ValueError, "each of the axes"),
        (lambda: ONES + Train(ONES.cores, (1, 0, 2)), ValueError, "different chain orders"),
        (lambda: ONES * Train(ONES.cores[:2]), ValueError, "different shapes"),
        (lambda: ONES * math.inf, ValueError, "finite"),
        (lambda: ONES * np.ones((2, 2, 2)), TypeError, "to_array"),
        (lambda: np.ones((2, 2, 2)) - ONES, TypeError, "to_array"),
        (lambda: ONES.dot(np.ones((2, 2, 2))), TypeError, "another Train"),
        (lambda: ONES.contract({0: [1, 2, 3]}), ValueError, "give 2 numbers"),
        (lambda: ONES.contract({2: [1, 2], -1: [1, 2]}), ValueError, "twice"),
        (lambda: ONES.contract({3: [1, 2]}), ValueError, "out of bounds"),
        (lambda: ONES.round(-1), ValueError, "rtol"),
        (lambda: ONES.round(max_rank=0), ValueError, "max_rank"),
        (lambda: ONES[0, 0, 2], IndexError, "2 is out of bounds for axis 2"),
        (lambda: ONES[-3], IndexError, "-3 is out of bounds for axis 0"),
        (lambda: ONES[0, 0, 0, 0], IndexError, "3 axes"),
        (lambda: ONES[0.5], IndexError, "integers"),
        (lambda: ONES[[0], :, [1]], IndexError, "two steps"),
        (lambda: ONES[1:1], IndexError, "no cells"),
    ],
)
def test_bad_input_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_large_cores_round_as_accurately_as_small_ones():
    rng = np.random.default_rng(0)
    a, b = (gaussian_train((90, 101, 90), (20, 20), range(3), rng) for _ in range(2))
    assert (a + 1e-11 * b + a).round(1e-13).ranks == (40, 40)
    rounded = (a + 1e-11 * b + a).round(1e-9)
    assert rounded.ranks == (20, 20)
    assert np.linalg.norm(rounded.to_array() - 2 * a.to_array()) < 1e-10 * np.linalg.norm(a.to_array())
