"""How near `BayesianTensorTrain` comes to the truth, and how honest its error bars are."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

import bayestensor as bt
from bayestensor.datasets.synthetic import PAPER_RANKS, PAPER_SHAPE, add_noise, paper_array, random_train
from bayestensor.dense.train.shapes import degrees_of_freedom
from benchmarks.harness import Rows, data_path, table, timed, with_peak_memory

Z90 = NormalDist().inv_cdf(0.95)


@table
def tensor_train_accuracy() -> Rows:
    """Tensor train: ranks and error on the paper's array.

    20×19×18×17×16 at ranks (6, 5, 4, 3), default settings, 5 seeds. The limit on the RMSE is σ√(dof/N).
    """
    freedom = degrees_of_freedom(PAPER_SHAPE, PAPER_RANKS)
    for snr_db in (-20, -15, -10, 0, 10, 20, 40, 60, 80, 100):
        found, errors = 0, []
        for seed in range(5):
            noisy, clean, noise_std = paper_array(snr_db, seed)
            model = bt.BayesianTensorTrain().fit(noisy)
            found += _is_true(model, range(5), PAPER_RANKS)
            errors.append(float(np.linalg.norm(model.reconstruct() - clean)) / noise_std / math.sqrt(freedom))
        yield {"SNR (dB)": snr_db, "True order and ranks": f"{found} of 5", "Worst RMSE / limit": max(errors)}


@table
def tensor_train_orders() -> Rows:
    """Tensor train: finding the order of shuffled axes.

    Default settings. A trial succeeds with the true order and ranks, or their mirror.
    """
    cases = [("Paper's array", PAPER_SHAPE, PAPER_RANKS, snr_db, 20) for snr_db in (-10, 0, 10)]
    cases += [("5⁸, rank 3", (5,) * 8, 3, 10, 10), ("4¹⁰, rank 3", (4,) * 10, 3, 10, 10)]
    for name, shape, ranks, snr_db, trials in cases:
        found = 0
        for seed in range(trials):
            rng = np.random.default_rng([seed, snr_db + 10])
            truth, shuffle = random_train(shape, ranks, rng), rng.permutation(len(shape))
            model = bt.BayesianTensorTrain().fit(add_noise(truth, snr_db, rng)[0].transpose(shuffle))
            found += _is_true(model, np.argsort(shuffle).tolist(), truth.ranks)
        yield {"Array": name, "SNR (dB)": snr_db, "Found": f"{found} of {trials}"}


@table
def tensor_train_amino() -> Rows:
    """Tensor train: the amino acid data.

    The data is divided by its standard deviation, and `noise="uniform"`. The last column is the mean
    correlation between the true concentrations and a 3-component non-negative CP (TensorLy) of the
    reconstruction.
    """
    from scipy.io import loadmat
    from tensorly.decomposition import non_negative_parafac_hals

    file = loadmat(data_path("amino/claus.mat"))
    X = file["X"] / file["X"].std()
    for order, ranks in [((0, 1, 2), (3, 3)), ((1, 2, 0), (6, 5)), ((1, 2, 0), (8, 5)), (None, "auto")]:
        model = bt.BayesianTensorTrain(ranks, order=order, noise="uniform").fit(X)
        scores = non_negative_parafac_hals(model.reconstruct(), 3, n_iter_max=300, random_state=0).factors[0]
        yield {
            "Settings": "given" if order else "automatic",
            "Order": model.order_,
            "Ranks": model.ranks_,
            "ELBO": model.elbo_,
            "Noise std": model.noise_std_,
            "Correlation": f"{np.corrcoef(scores.T, file['y'].T)[:3, 3:].max(axis=0).mean():.5f}",
        }


@table
def tensor_train_coverage() -> Rows:
    """Tensor train: coverage of the variational 90% intervals.

    The share of the clean array's cells, and of its weighted sums over all axes but one, that the intervals
    hold, with default settings, over 10 seeds. In a fading train each component of a bond is a fixed fraction
    of the one before, so that its spectrum runs into the noise.
    """
    cases = [("Paper's array", PAPER_SHAPE, PAPER_RANKS, 1.0, snr_db) for snr_db in (-10, 10, 40)]
    cases += [("2¹⁶, rank 6", (2,) * 16, 6, 1.0, snr_db) for snr_db in (-10, 0, 10, 40)]
    cases += [
        ("3⁹, rank 6", (3,) * 9, 6, 1.0, -8),
        ("8⁵, fading by 0.5", (8,) * 5, 8, 0.5, 10),
        ("30³, fading by 0.6", (30,) * 3, 15, 0.6, 20),
        ("100², fading by 0.8", (100, 100), 30, 0.8, 20),
        ("20×19×18×17, fading by 0.6", (20, 19, 18, 17), 10, 0.6, 0),
    ]
    for name, shape, ranks, fading, snr_db in cases:
        cells, sums = [], []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            cores = random_train(shape, ranks, rng).cores
            truth = bt.Train([core * fading ** np.arange(core.shape[2]) for core in cores])
            model = bt.BayesianTensorTrain().fit(add_noise(truth, snr_db, rng)[0])
            cells.append(_covered(*model.reconstruct(return_std=True), truth))
            for kept in list(range(len(shape))) * 4:
                weights = {axis: rng.normal(size=size) for axis, size in enumerate(shape) if axis != kept}
                sums.append(_covered(*model.contract(weights, return_std=True), truth.contract(weights)))
        yield {
            "Array": name,
            "SNR (dB)": snr_db,
            "Cells": f"{np.mean(cells):.1%}",
            "Range over seeds": f"{min(cells):.0%}–{max(cells):.0%}",
            "Sums": f"{np.mean(sums):.1%}",
        }


@table
def tensor_train_of_a_train() -> Rows:
    """Tensor train: a `Train` as the data.

    30 modes of size 10: a train of rank 5 plus one of rank 35 and relative norm 1e-3. Memory is the peak of
    the whole process.
    """
    for noise_ratio in (1e-2, None):
        gigabytes, row = with_peak_memory(_fit_long_train, noise_ratio)
        yield {"noise_ratio": str(noise_ratio), **row, "Memory (MB)": round(gigabytes * 1000)}


def _fit_long_train(noise_ratio: float | None) -> dict:
    signal, extra = random_train((10,) * 30, 5, 0), random_train((10,) * 30, 35, 1)
    data = signal + extra * (1e-3 * signal.norm() / extra.norm())
    estimator = bt.BayesianTensorTrain(noise_ratio=noise_ratio)
    seconds, model = timed(lambda: estimator.fit(data))
    error = (model.train_ - data).norm() / data.norm()
    return {"Highest rank": max(model.ranks_), "Relative error": error, "Seconds": seconds}


def _is_true(model: bt.BayesianTensorTrain, order: Sequence[int], ranks: tuple[int, ...]) -> bool:
    return (model.order_, model.ranks_) in [(tuple(order), ranks), (tuple(order)[::-1], ranks[::-1])]


def _covered(mean: np.ndarray, std: np.ndarray, truth: bt.Train) -> float:
    return float(np.mean(np.abs(mean - truth.to_array()) < Z90 * std))
