"""Hard inputs for complete arrays, refusals, and what must not change a fit."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bayestensor as bt
from bayestensor import RankWarning
from bayestensor.datasets.synthetic import add_noise, random_train

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = random_train((12, 11, 10, 9), 3, 0).to_array()
CLEAN = CLEAN / CLEAN.std()
NOISY = add_noise(CLEAN, 10, 1)[0]


@st.composite
def noisy_arrays(draw):
    shape = draw(st.lists(st.integers(5, 9), min_size=2, max_size=4))
    seed = draw(st.integers(0, 999))
    return add_noise(random_train(shape, draw(st.integers(1, 2)), seed), draw(st.integers(25, 60)), seed + 1)[
        0
    ]


def fit(array, *ranks, **options):
    return bt.BayesianTensorTrain(*ranks, **options).fit(array)


@given(noisy_arrays(), st.sampled_from([-300, -150, -9, 9, 150, 300]))
def test_results_scale_with_the_data(array, exponent):
    scale = 10.0**exponent
    plain, scaled = fit(array), fit(array * scale)
    assert (scaled.order_, scaled.ranks_) == (plain.order_, plain.ranks_)
    np.testing.assert_allclose(
        np.divide(scaled.reconstruct(True), scale), plain.reconstruct(True), atol=1e-10
    )
    assert scaled.noise_std_ / scale == pytest.approx(plain.noise_std_)
    assert scaled.elbo_ + array.size * np.log(scale) == pytest.approx(plain.elbo_, abs=1e-4)


@given(noisy_arrays(), st.randoms())
def test_the_order_of_the_axes_does_not_matter(array, random):
    shuffle = random.sample(range(array.ndim), array.ndim)
    plain, shuffled = fit(array, 2), fit(array.transpose(shuffle), 2, order=np.argsort(shuffle))
    assert shuffled.elbo_ == pytest.approx(plain.elbo_)
    np.testing.assert_allclose(shuffled.reconstruct(), plain.reconstruct().transpose(shuffle), atol=1e-9)
    (mean, std), searched = fit(array).reconstruct(True), fit(array.transpose(shuffle)).reconstruct()
    assert np.linalg.norm(searched - mean.transpose(shuffle)) < 0.5 * np.linalg.norm(std)


@given(array=noisy_arrays())
def test_a_loaded_model_answers_bit_for_bit(array, tmp_path_factory):
    model, path = fit(array), tmp_path_factory.mktemp("dense") / "model.bt"
    model.save(path)
    loaded = bt.load(path)
    np.testing.assert_array_equal(loaded.reconstruct(True), model.reconstruct(True))
    np.testing.assert_array_equal(loaded.sample(1, 0)[0].to_array(), model.sample(1, 0)[0].to_array())
    assert loaded.candidates_.equals(model.candidates_)
    assert (np.diff(loaded.elbo_history_) >= 0).all()


@pytest.mark.parametrize("offset", [1e6, 1e10])
def test_structure_on_a_large_offset_is_found(offset):
    model = fit((NOISY + offset).transpose(1, 3, 0, 2))
    assert (model.order_, model.ranks_) in [((2, 0, 3, 1), (4, 4, 4)), ((1, 3, 0, 2), (4, 4, 4))]
    assert (model.reconstruct().transpose(2, 0, 3, 1) - offset - CLEAN).std() < 0.07


@pytest.mark.parametrize(
    ("array", "rank"), [(0 * CLEAN, 1), (0 * CLEAN + 1, 1), (CLEAN, 3), (CLEAN.astype(np.float32), 3)]
)
def test_exact_arrays_are_reproduced_at_the_smallest_ranks(array, rank):
    model = fit(array)
    mean, std = model.reconstruct(return_std=True)
    assert (model.order_, model.ranks_) == ((0, 1, 2, 3), (rank,) * 3)
    rounding = 200 * np.finfo(array.dtype).eps
    np.testing.assert_allclose(mean, array, atol=rounding)
    assert std.max() < rounding
    assert np.isfinite(model.elbo_)


@pytest.mark.parametrize("shape", [(12, 11, 10, 9), (80, 90), (2,) * 12])
def test_pure_noise_gets_rank_one(shape):
    with pytest.warns(RankWarning, match="not low-rank"):
        model = fit(np.random.default_rng(0).normal(0, 3, shape))
    mean, std = model.reconstruct(return_std=True)
    assert set(model.ranks_) == {1}
    assert mean.std() < 0.3
    assert std.min() > 0
    assert model.noise_std_ == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize(
    "array",
    [
        (20 * NOISY).astype(np.int16),
        NOISY > 0,
        NOISY.astype(np.float32),
        NOISY.astype(">f8"),
        np.asfortranarray(NOISY),
        np.repeat(NOISY, 2, axis=2)[::-1, :, ::2],
        np.broadcast_to(NOISY, NOISY.shape),
        np.ma.masked_array(NOISY),
        NOISY.tolist(),
    ],
    ids=["int", "bool", "float32", "big-endian", "fortran", "strided", "read-only", "unmasked", "list"],
)
def test_any_type_or_layout_gives_the_result_of_the_plain_copy(array):
    before = np.array(array, dtype=np.float64, order="C")
    np.testing.assert_allclose(fit(array).reconstruct(), fit(before).reconstruct(), atol=1e-6)
    np.testing.assert_array_equal(array, before)


@pytest.mark.parametrize(
    "shape", [(30, 40), (1, 12, 1, 11, 10, 1), (1, 1), (3,) * 10, (600, 600, 5), (20_000, 6, 6)]
)
def test_odd_shapes_are_fitted(shape):
    clean = random_train(shape, 2, 0).to_array()
    noisy, noise_std = add_noise(clean, 20, 1)
    assert np.std(fit(noisy).reconstruct() - clean) <= 0.45 * noise_std


@pytest.mark.parametrize("shape", [(1000, 1000, 5), (2,) * 23])
def test_large_arrays_are_not_copied(shape):
    truth = random_train(shape, 4, 0)
    noisy, _ = add_noise(truth, 10, 1)
    tracemalloc.start()
    model = fit(noisy, order="given")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.ranks_ == truth.ranks
    assert peak < noisy.nbytes / 4


def test_the_search_over_many_modes_copies_no_type_or_layout():
    truth = random_train((2,) * 23, 2, 0)
    noisy = np.asfortranarray(add_noise(truth, 10, 1)[0], dtype=np.float32)
    tracemalloc.start()
    model = fit(noisy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.ranks_ == truth.ranks
    assert peak < noisy.nbytes


def test_one_integer_is_clipped_and_end_ones_are_accepted():
    assert fit(NOISY[:2, :3], 7, tol=1).ranks_ == (2, 6, 7)
    assert fit(NOISY, [1, 3, 3, 3, 1]).ranks_ == (3, 3, 3)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.where(NOISY > 3, np.inf, NOISY), {}, "infinite"),
        (NOISY + 0j, {}, "complex"),
        (NOISY.astype(str), {}, "real numbers"),
        (sparse.eye(4), {}, "Sparse"),
        (np.ones(5), {}, "two or more modes"),
        (np.ones((3, 0, 2)), {}, "no cells"),
        (np.full((3, 4, 2), np.nan), {}, "missing"),
        (NOISY, {"ranks": [13, 3, 3]}, r"largest possible are \(12, 90, 9\)"),
        (NOISY, {"ranks": [13, 3, 13], "order": "auto"}, "cannot hold"),
        (NOISY, {"ranks": [3, 3]}, "has 3 ranks"),
        (NOISY, {"ranks": 2.5}, "ranks must be"),
        (NOISY, {"order": (0, 1, 1, 2)}, "order must be"),
        (NOISY, {"init": random_train((3, 3), 1, 0)}, "init has shape"),
        (NOISY, {"noise_std": 1, "noise_ratio": 0.1}, "not both"),
        (NOISY, {"noise_std": -1}, "noise_std must be"),
        (NOISY, {"max_rank": 0}, "max_rank must be"),
        (NOISY, {"inference": "exact"}, "inference must be"),
    ],
)
def test_bad_input_is_refused_by_name(array, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(array, **options)


def test_bad_queries_are_refused_by_name():
    with pytest.raises(NotFittedError):
        bt.BayesianTensorTrain().reconstruct()
    model = fit(NOISY, 3)
    for cells, message in [
        ([[0, 0, 0]], "4 integers"),
        ([[0.5] * 4], "integer"),
        ([[0, 11, 0, 0]], "axis 1"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.predict(cells)
    assert model.predict(np.empty((0, 4), dtype=int), return_std=True)[1].shape == (0,)


def test_fits_side_by_side_in_threads_give_the_serial_results():
    model = bt.BayesianTensorTrain(init="random", random_state=0)

    def reconstruct(seed):
        return clone(model).fit(add_noise(CLEAN, 5, seed)[0]).reconstruct(return_std=True)

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(reconstruct, range(6))), list(map(reconstruct, range(6))))
