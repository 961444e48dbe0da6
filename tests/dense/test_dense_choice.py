"""The ranks and the order that a fit chooses, and how near it comes to the truth."""

import itertools
import math

import numpy as np
import pytest
import teneva
import tensorly
from scipy.io import loadmat
from sklearn.exceptions import ConvergenceWarning

import bayestensor as bt
from bayestensor import RankWarning
from bayestensor.datasets.synthetic import PAPER_RANKS, add_noise, paper_array, random_train
from bayestensor.dense.selection import ranks as rank_search
from bayestensor.dense.train.shapes import degrees_of_freedom
from bayestensor.foundations.trains.orders import count_ranks_asked, propose_orders

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def amino(data_dir):
    X = loadmat(data_dir / "amino" / "claus.mat")["X"]
    return X / X.std()


def error_over_limit(model, clean, noise_std):
    freedom = degrees_of_freedom([clean.shape[axis] for axis in model.order_], model.ranks_)
    return np.linalg.norm(model.reconstruct() - clean) / (noise_std * math.sqrt(freedom))


@pytest.mark.parametrize("snr_db", [-20, 10, 100, 240])
def test_the_papers_array_gets_its_ranks_and_the_least_error_possible(snr_db):
    noisy, clean, noise_std = paper_array(snr_db, 0)
    model = bt.BayesianTensorTrain(order="given").fit(noisy)
    assert model.ranks_ == PAPER_RANKS
    assert error_over_limit(model, clean, noise_std) < 1.1
    assert model.noise_std_ == pytest.approx(noise_std, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "ranks", "snr_db"),
    [((20, 19, 18, 17, 16), PAPER_RANKS, -10), ((5,) * 8, 3, 10), ((4,) * 11, 2, 10), ((50,) * 4, 4, 0)],
    ids=["paper", "eight modes", "beam", "compressed"],
)
def test_shuffled_axes_are_put_back_in_order(shape, ranks, snr_db):
    truth = random_train(shape, ranks, 3)
    shuffle = np.random.default_rng(3).permutation(len(shape))
    noisy, noise_std = add_noise(truth, snr_db, 4)
    model = bt.BayesianTensorTrain().fit(noisy.transpose(shuffle))
    order = tuple(np.argsort(shuffle).tolist())
    assert (model.order_, model.ranks_) in [(order, truth.ranks), (order[::-1], truth.ranks[::-1])]
    assert model.order_[0] < model.order_[-1]
    assert error_over_limit(model, truth.to_array().transpose(shuffle), noise_std) < 1.15
    table = model.candidates_
    assert len(table) > 1
    assert table.elbo.is_monotonic_decreasing
    assert tuple(table.iloc[0]) == (model.order_, model.ranks_, model.elbo_, model.n_parameters_)


@pytest.mark.parametrize("ranks", [3, [3, 4, 2]])
def test_the_order_is_searched_at_given_ranks_too(ranks):
    noisy, _ = add_noise(random_train((9, 8, 7, 6), ranks, 0), 10, 1)
    assert bt.BayesianTensorTrain(ranks, order="auto").fit(noisy.transpose(2, 0, 3, 1)).order_ == (1, 3, 0, 2)


def test_the_shortest_path_finds_what_trying_every_order_finds():
    rng = np.random.default_rng(0)
    sizes, modes = rng.integers(2, 9, 6).tolist(), frozenset(range(6))
    asked = {}

    def parameters(order):
        lefts = [frozenset(order[:cut]) for cut in range(1, 6)]
        bonds = [1, *(asked[left if 0 in left else modes - left] for left in lefts), 1]
        return sum(bonds[at] * sizes[mode] * bonds[at + 1] for at, mode in enumerate(order))

    found = propose_orders(sizes, lambda left: asked.setdefault(left, rng.uniform(1, 9)), 4)
    everything = sorted((parameters(o), o) for o in itertools.permutations(range(6)) if o[0] < o[-1])
    assert [order for _, order in found] == [order for _, order in everything[:4]]
    assert len(asked) == count_ranks_asked(6)


def test_the_beam_follows_a_chain_of_many_modes():
    chain = np.random.default_rng(0).permutation(26).tolist()

    def rank_of(left):
        return 3.0 ** sum((a in left) != (b in left) for a, b in itertools.pairwise(chain))

    assert list(propose_orders([4] * 26, rank_of, 1)[0][1]) in (chain, chain[::-1])


@pytest.mark.parametrize(
    ("order", "ranks", "elbo", "noise_std"),
    [
        ((0, 1, 2), (3, 3), 122_893, 0.0276),
        ((1, 2, 0), (6, 5), 162_333, 0.0136),
        ((1, 2, 0), "auto", 163_143, 0.0126),
    ],
)
def test_amino_elbos_agree_with_an_independent_implementation(amino, order, ranks, elbo, noise_std):
    model = bt.BayesianTensorTrain(ranks, order=order, noise="uniform").fit(amino)
    assert model.elbo_ == pytest.approx(elbo, abs=5)
    assert model.noise_std_ == pytest.approx(noise_std, abs=1e-4)


def test_amino_gets_its_samples_in_the_middle(amino):
    model = bt.BayesianTensorTrain(noise="uniform").fit(amino)
    assert model.order_ == (1, 0, 2)
    assert model.elbo_ >= 171_400
    in_chain_order = model.reconstruct().transpose(model.order_)
    np.testing.assert_allclose(tensorly.tt_to_tensor(model.cores_), in_chain_order, atol=1e-10)
    np.testing.assert_allclose(teneva.full(model.cores_), in_chain_order, atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "ranks", "snr_db"),
    [
        ((2,) * 16, 6, 10),
        ((2,) * 8, 6, 60),
        ((6,) * 4, (5, 20, 5), 50),
        ((300, 400), 70, 20),
        ((60, 60), 40, 280),
    ],
)
def test_high_ranks_and_square_frames(shape, ranks, snr_db):
    truth = random_train(shape, ranks, 1)
    assert bt.BayesianTensorTrain(order="given").fit(add_noise(truth, snr_db, 2)[0]).ranks_ == truth.ranks


@pytest.mark.parametrize("seed", [0, 10])
def test_the_weakest_of_the_noise_is_not_taken_for_its_level(seed):
    noisy, noise_std = add_noise(random_train((38, 38, 38), 2, seed), 40, seed + 1)
    model = bt.BayesianTensorTrain(order="given").fit(noisy)
    assert model.ranks_ == (2, 2)
    assert model.noise_std_ == pytest.approx(noise_std, rel=0.02)


@pytest.mark.parametrize("seed", [2, 3, 4, 8, 9])
def test_noise_in_many_modes_gets_rank_one(seed):
    with pytest.warns(RankWarning, match="no structure"):
        model = bt.BayesianTensorTrain(order="given").fit(np.random.default_rng(seed).normal(size=(7,) * 5))
    assert model.ranks_ == (1, 1, 1, 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_faint_signal_along_a_long_mode_gets_the_elbo_of_its_own_ranks(seed):
    noisy, _ = add_noise(random_train((10, 3000, 10), 2, seed), -16, seed + 1)
    model = bt.BayesianTensorTrain(order="given").fit(noisy)
    assert model.ranks_ == (2, 2)
    assert model.elbo_ > bt.BayesianTensorTrain(2).fit(noisy).elbo_ - 20


@pytest.mark.parametrize(
    ("shape", "rank", "snr_db"),
    [((8, 2000, 8), 6, 10), ((8, 40_000, 8), 2, 0), ((20, 6000, 20), 3, -10)],
    ids=["better from its far end", "thinned", "thinned and faint"],
)
def test_a_long_mode_gets_its_place_and_no_warning(shape, rank, snr_db):
    noisy, _ = add_noise(random_train(shape, rank, 0), snr_db, 1)
    model = bt.BayesianTensorTrain().fit(noisy.transpose(2, 1, 0))
    assert (model.order_[1], model.ranks_) == (1, (rank, rank))
    assert model.candidates_.elbo.is_monotonic_decreasing
    assert model.candidates_.elbo[0] == model.elbo_


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_passes_through_two_bonds_gets_no_rank(seed):
    noisy, _ = add_noise(random_train((200, 2, 200), 3, seed), 0, seed + 1)
    assert bt.BayesianTensorTrain(order="given").fit(noisy).ranks_ == (3, 3)


def test_a_thinned_search_keeps_a_known_noise_level_and_given_ranks():
    noisy, noise_std = add_noise(random_train((8, 40_000, 8), (2, 3), 0), 0, 1)
    for options in ({"noise_std": noise_std}, {"ranks": (2, 3), "order": "auto"}):
        model = bt.BayesianTensorTrain(**options).fit(noisy.transpose(1, 0, 2))
        assert (model.order_, model.ranks_) == ((1, 0, 2), (2, 3))


def test_a_long_array_without_a_gap_in_its_spectrum_is_still_called_not_low_rank():
    rng = np.random.default_rng(0)
    with pytest.warns(RankWarning, match="half as many"):
        bt.BayesianTensorTrain(noise="uniform").fit(rng.normal(size=(5000, 20)) * 0.7 ** np.arange(20))


@pytest.mark.parametrize("ranks", ["auto", 16])
def test_a_smooth_array_is_reproduced_to_rounding(ranks):
    grid = np.linspace(0, 9, 40)
    smooth = 1 / (1 + grid[:, None, None] + grid[:, None] + grid)
    np.testing.assert_allclose(bt.BayesianTensorTrain(ranks).fit(smooth).reconstruct(), smooth, atol=1e-13)


def test_a_feature_that_the_starting_sample_misses_is_found():
    spike = np.zeros((130, 130, 130))
    spike[17, 93, 4] = 1
    np.testing.assert_allclose(bt.BayesianTensorTrain(1).fit(spike).reconstruct(), spike, atol=1e-12)


@pytest.mark.parametrize("ranks", ["auto", 3])
@pytest.mark.parametrize("init", ["random", random_train((9, 8, 7, 6), 2, 5)], ids=["random", "train"])
def test_every_start_reaches_the_same_fit(ranks, init):
    noisy, _ = add_noise(random_train((9, 8, 7, 6), 3, 0), 10, 1)
    spectral = bt.BayesianTensorTrain(ranks, tol=1e-8).fit(noisy)
    other = bt.BayesianTensorTrain(ranks, init=init, tol=1e-8, random_state=0).fit(noisy)
    assert other.elbo_ == pytest.approx(spectral.elbo_, abs=1e-3)


def test_a_known_noise_level_is_kept_and_compresses():
    clean = (random_train((9, 8, 7), 2, 0) + 1e-4 * random_train((9, 8, 7), 3, 1)).to_array()
    by_ratio = bt.BayesianTensorTrain(noise_ratio=0.01).fit(clean)
    noise_std = 0.01 * np.sqrt(np.mean(clean**2))
    assert by_ratio.ranks_ == (2, 2)
    assert by_ratio.noise_std_ == pytest.approx(noise_std)
    assert bt.BayesianTensorTrain(noise_std=noise_std).fit(clean).elbo_ == pytest.approx(by_ratio.elbo_)


def test_max_rank_warns_only_when_it_binds():
    noisy, _ = add_noise(random_train((12, 11, 10, 9), 3, 0), 10, 1)
    for max_rank in (3, 5, 10, 25):
        assert bt.BayesianTensorTrain(max_rank=max_rank).fit(noisy).ranks_ == (3, 3, 3)
    with pytest.warns(RankWarning, match="max_rank=2 binds"):
        assert bt.BayesianTensorTrain(max_rank=2).fit(noisy).ranks_ == (2, 2, 2)


def test_an_array_that_is_not_low_rank_ends_with_a_message(monkeypatch):
    noisy, _ = add_noise(random_train((50, 50, 50), 45, 0), 30, 1)
    with pytest.warns(RankWarning, match="not low-rank.*half as many"):
        bt.BayesianTensorTrain().fit(noisy)
    monkeypatch.setattr(rank_search, "_SWEEP_WORK", 0)
    with pytest.warns(RankWarning, match="not low-rank.*max_rank"):
        assert max(bt.BayesianTensorTrain().fit(noisy).ranks_) == 32
    with pytest.warns(RankWarning, match="not low-rank: no structure"):
        bt.BayesianTensorTrain().fit(np.random.default_rng(0).uniform(size=(20, 20, 20)))


def test_running_out_of_sweeps_is_reported():
    noisy, _ = add_noise(random_train((12, 11, 10, 9), 4, 0), 10, 1)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = bt.BayesianTensorTrain(2, max_iter=1).fit(noisy)
    assert not model.converged_
    assert len(model.elbo_history_) == 1
