import pickle

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import bayestensor as bt
from bayestensor.completion.new_slices import SliceBasis, Slices

pytestmark = pytest.mark.filterwarnings("error")

ORDER = (2, 0, 3, 1)


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def split(axis, seed=0, snr_db=10):
    """A model of all but 6 slices along `axis`, and those slices, noisy and clean."""
    shape = [14 + 6 * (other == axis) for other in ORDER]
    clean = bt.Train(bt.datasets.random_train(shape, (2, 3, 2), seed).cores, ORDER).to_array()
    noisy, _ = bt.datasets.add_noise(clean, snr_db, seed + 100)
    new, known = np.split(noisy, [6], axis)
    return bt.BayesianTensorTrain((2, 3, 2), order=ORDER).fit(known), new, np.split(clean, [6], axis)[0]


def with_gaps(array, share):
    return np.where(np.random.default_rng(1).random(array.shape) < share, np.nan, array)


def test_coefficients_and_variances_equal_a_dense_gaussian_regression():
    rng = np.random.default_rng(0)
    basis = SliceBasis([rng.normal(size=shape) for shape in [(1, 4, 2), (2, 5, 3), (3, 6, 1)]], 1, 2.0)
    observed = rng.random((3, 4, 6)) < np.array([0.5, 2, 0])[:, None, None]
    slices = Slices(rng.normal(size=observed.shape) * observed, observed)
    design = np.kron(basis.left, basis.right)
    prior = design * basis.variance.ravel() @ design.T
    for number, seen in enumerate(observed.reshape(3, -1)):
        gain = prior[:, seen] @ np.linalg.inv(prior[np.ix_(seen, seen)] + np.eye(seen.sum()))
        assert_allclose(
            basis.denoised(slices)[number].ravel(), gain @ slices.values[number].ravel()[seen], atol=1e-10
        )
        assert_allclose(basis.cell_variances(slices)[number].ravel(), (prior - gain @ prior[seen]).diagonal())


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("share", [0, 0.9])
def test_new_slices_along_any_axis_are_denoised_with_honest_error_bars(axis, share):
    covered = []
    for seed in range(3):
        model, new, clean = split(axis, seed)
        mean, std = model.transform(with_gaps(new, share), axis, return_std=True)
        assert rms(mean - clean) < 0.25 * model.noise_std_
        assert_allclose(model.misfit(with_gaps(new, share), axis), 1, atol=0.15)
        covered.append(np.abs(mean - clean) < 1.645 * std)
    assert 0.84 < np.mean(covered) < 0.96


@pytest.mark.parametrize("axis", range(4))
def test_scores_are_slices_of_the_core(axis):
    model, new, _ = split(axis)
    cores, position = model.train_.cores, ORDER.index(axis)
    left, _, right = cores[position].shape
    cores[position] = model.scores(new, axis).reshape(6, left, right).transpose(1, 0, 2)
    assert_allclose(bt.Train(cores, ORDER).to_array(), model.transform(new, axis), atol=1e-12)


def test_one_slice_an_empty_slice_and_a_mask():
    model, new, clean = split(1)
    before = pickle.dumps(model._fitted_state())
    assert_allclose(model.transform(new[:, 0], 1), model.transform(new, 1)[:, 0])
    new[:, 0] = new[:3, 1] = np.nan
    mean, std = model.transform(new, 1, return_std=True)
    assert rms(std[:, 0]) == pytest.approx(rms(clean), rel=0.6)
    assert np.isnan(model.misfit(new, 1)).tolist() == [True] + 5 * [False]
    assert_allclose(model.transform(np.ma.masked_array(np.nan_to_num(new, nan=9), np.isnan(new)), 1), mean)
    assert_allclose(model.transform(new, 1, True, include_noise=True)[1], np.hypot(std, model.noise_std_))
    assert pickle.dumps(model._fitted_state()) == before


@pytest.mark.parametrize("scale", [0, 1e-150, 1, 1e150])
def test_slices_of_an_exact_array_are_completed(scale):
    clean = scale * bt.datasets.random_train((12, 9, 10), (2, 3), 0).to_array()
    model = bt.BayesianTensorTrain().fit(clean[3:])
    mean, std = model.transform(with_gaps(clean[:3], 0.3), return_std=True)
    assert_allclose(mean, clean[:3], atol=1e-11 * scale + 1e-200)
    assert std.max() < 1e-11 * (scale or 1)


def test_new_sugar_samples_are_completed_and_a_foreign_peak_stands_out(data_dir):
    sugar = scipy.io.loadmat(data_dir / "arrays" / "sugar.mat")["X"]
    new, known = np.split(sugar[np.random.default_rng(0).permutation(len(sugar))], [54])
    model, gappy = bt.BayesianTensorTrain().fit(known), with_gaps(new, 0.4)
    hidden = np.isnan(gappy)
    baseline = np.ma.masked_invalid(known).mean(axis=0).filled(0) - new
    assert rms((model.transform(gappy) - new)[hidden]) < 0.1 * rms(baseline[hidden])
    gappy[7] += 20 * np.outer(
        np.exp(-((np.arange(53) - 30) ** 2) / 8), np.exp(-((np.arange(7) - 3) ** 2) / 2)
    )
    assert model.misfit(gappy).argmax() == 7


def test_slices_that_do_not_match_are_refused_by_name():
    model, new, _ = split(1)
    for slices, axis, message in [
        (new, 0, r"shape \(any, 14, 14, 14\)"),
        (new, 4, "not an axis"),
        (new * np.inf, 1, "infinite"),
        (new[:, :0], 1, "no cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.transform(slices, axis)
