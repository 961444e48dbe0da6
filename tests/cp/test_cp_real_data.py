import numpy as np
import pytest
import scipy.io

import bayestensor as bt

EXCLUDED = [1, 2, 4, 9]


@pytest.fixture(scope="module")
def dorrit(data_dir):
    file = scipy.io.loadmat(data_dir / "arrays" / "dorrit.mat", simplify_cells=True)
    return file["EEM"]["data"][:, 50:281:2, 6:], file["Y"]["data"]


def correlations(known, model):
    return np.sort(np.corrcoef(known.T, model.factors_[0].T)[: known.shape[1], known.shape[1] :].max(axis=1))


@pytest.mark.parametrize("seed", [0, 1])
def test_amino_has_three_acids(data_dir, seed):
    file = scipy.io.loadmat(data_dir / "amino" / "claus.mat")
    model = bt.BayesianCP(random_state=seed).fit(file["X"])
    assert model.ranks_ == (3,) and correlations(file["y"], model)[0] > 0.997


@pytest.mark.parametrize("masked", [False, True])
def test_dorrit_has_four_substances(dorrit, masked):
    X, known = (np.delete(each, EXCLUDED, 0) for each in dorrit)
    X[:, masked & (np.arange(250, 481, 2)[:, None] <= np.arange(240, 326, 5))] = np.nan
    model = bt.BayesianCP(random_state=0).fit(X)
    assert model.ranks_ == (4,) and (correlations(known, model) > [0.965, 0.985, 0.985, 0.985]).all()


def test_the_excluded_samples_come_first(dorrit):
    model = bt.BayesianCP(random_state=0).fit(dorrit[0])
    assert sorted(np.argsort(-model.leverage() * model.misfit(dorrit[0]))[:4]) == EXCLUDED


def test_halves_agree_and_quantify_each_other(dorrit):
    X, known = (np.delete(each, EXCLUDED, 0) for each in dorrit)
    first, second = (bt.BayesianCP(random_state=0).fit(X[start::2]) for start in (0, 1))
    order = (first.factors_[1].T @ second.factors_[1]).argmax(axis=1)
    (mean, std), (other, other_std) = first.factor(1, True), second.factor(1, True)
    assert np.mean(np.abs(mean - other[:, order]) < 1.645 * np.hypot(std, other_std[:, order])) > 0.8
    mean, std = first.quantify(X[1::2], known[::2])
    assert np.mean(np.abs(mean - known[1::2]) < 1.645 * std) > 0.75
