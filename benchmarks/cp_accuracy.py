"""`BayesianCP` at its defaults, on real and made-up fluorescence."""

from functools import partial

import numpy as np
import scipy.io
from scipy.optimize import linear_sum_assignment, nnls
from scipy.special import ndtri

import bayestensor as bt
from benchmarks.harness import Rows, data_path, table

ANALYTES = ("hydroquinone", "tryptophan", "phenylalanine", "dopa")
EXCLUDED = (1, 2, 4, 9)
"""The samples that Dorrit's file marks as excluded."""
_REACH = ndtri(0.95)


def amino():
    file = scipy.io.loadmat(data_path("amino/claus.mat"))
    return file["X"], file["y"]


def dorrit(*, masked=False, all_samples=False):
    """The included excitations, at every second emission from 250 to 480 nm; and the concentrations."""
    file = scipy.io.loadmat(data_path("arrays/dorrit.mat"), simplify_cells=True)
    X, known = file["EEM"]["data"][:, 50:281:2, 6:], file["Y"]["data"]
    if masked:
        emission, excitation = np.arange(250, 481, 2)[:, None], np.arange(230, 316, 5)
        X = np.where((emission <= excitation + 10) | (emission >= 2 * excitation - 15), np.nan, X)
    return (X, known) if all_samples else (np.delete(X, EXCLUDED, 0), np.delete(known, EXCLUDED, 0))


def correlations(known, scores):
    """Of each analyte with the component that follows it best."""
    return np.corrcoef(known.T, scores.T)[: known.shape[1], known.shape[1] :].max(axis=1)


def matched(factors, others):
    """The order that matches the columns of `others` to those of `factors`, by their spectra."""
    return linear_sum_assignment((factors[1].T @ others[1]) * (factors[2].T @ others[2]), maximize=True)[1]


def spectra_with_errors(model, order=slice(None)):
    return (
        np.vstack(parts)[:, order]
        for parts in zip(*(model.factor(axis, True) for axis in (1, 2)), strict=True)
    )


def agreement_of_halves(X, order):
    first, second = (bt.BayesianCP(random_state=0).fit(X[half]) for half in (order[::2], order[1::2]))
    if first.ranks_ != second.ranks_:
        return first.ranks_ + second.ranks_, np.nan
    mean, std = spectra_with_errors(first)
    other_mean, other_std = spectra_with_errors(second, matched(first.factors_, second.factors_))
    return first.ranks_ + second.ranks_, np.mean(
        np.abs(mean - other_mean) <= _REACH * np.hypot(std, other_std)
    )


def cross_validated(X, known, quantify):
    """Sample i is in fold i mod 6."""
    mean, std = np.zeros((2, *known.shape))
    for fold in range(6):
        held = np.arange(len(X)) % 6 == fold
        mean[held], std[held] = quantify(X[~held], known[~held], X[held])
    return np.sqrt(np.mean((mean - known) ** 2, axis=0)), np.mean(
        np.abs(mean - known) <= _REACH * std, axis=0
    )


def by_bayesian_cp(X, known, new):
    return bt.BayesianCP(random_state=0).fit(X).quantify(new, known)


def by_parafac(X, known, new):
    """The best of three non-negative fits of rank 4, and a line through each analyte's best component."""
    from tensorly import cp_to_tensor
    from tensorly.decomposition import non_negative_parafac

    options = {"mask": np.isfinite(X).astype(float), "init": "random", "n_iter_max": 1000, "tol": 0}
    fits = [non_negative_parafac(np.nan_to_num(X), 4, random_state=seed, **options) for seed in range(3)]
    _, (_, emission, excitation) = min(fits, key=lambda fit: np.nansum((X - cp_to_tensor(fit)) ** 2))
    basis = emission[:, None] * excitation
    scores, new_scores = (
        np.array([nnls(basis[np.isfinite(each)], each[np.isfinite(each)])[0] for each in stack])
        for stack in (X, new)
    )
    best = np.corrcoef(known.T, scores.T)[:4, 4:].argmax(axis=1)
    lines = [np.polyfit(scores[:, r], column, 1) for r, column in zip(best, known.T, strict=True)]
    return np.column_stack(
        [np.polyval(line, new_scores[:, r]) for r, line in zip(best, lines, strict=True)]
    ), np.nan


def other_spectra(rank, random_state, *, widths, ridge, raman, noise, sparse=False):
    """By another recipe: evenly spaced bands, amounts that fall to a sixth, and a `ridge` so wide in nm."""
    rng = np.random.default_rng(random_state)
    emission, excitation = np.linspace(250, 500, 100)[:, None], np.linspace(230, 380, 32)

    def bands(at, low, high, scale):
        centres = np.linspace(low, high, rank) + rng.uniform(-6, 6, rank)
        spectra = np.exp(-(((at - centres) / (scale * rng.uniform(*widths, rank))) ** 2) / 2)
        return spectra / np.linalg.norm(spectra, axis=0)

    amounts = rng.random((16, rank)) * np.geomspace(1, 1 / 6, rank) * (rng.random((16, rank)) > 0.3 * sparse)
    truth = [amounts, bands(emission, 300, 450, 1), bands(excitation[:, None], 250, 350, 0.8)]
    signal = np.einsum("ir,jr,kr->ijk", *truth)
    ridges = np.exp(-(((emission - excitation) / ridge) ** 2) / 2)
    ridges += raman * np.exp(-(((emission - 1 / (1 / excitation - 3.4e-4)) / 5) ** 2) / 2)
    scatter = 0.5 * signal.max() * rng.lognormal(0, 0.3, (16, 1, 1)) * ridges
    return rng.normal(signal + scatter, noise * (signal.max() + 5 * signal)), truth


@table
def cp_real_components() -> Rows:
    """Components of real fluorescence, over ten seeds.

    The correlations are each analyte's lowest over the seeds.
    """
    for name, (X, known) in {
        "amino": amino(),
        "Dorrit": dorrit(),
        "Dorrit, masked": dorrit(masked=True),
    }.items():
        models = [bt.BayesianCP(random_state=seed).fit(X) for seed in range(10)]
        lowest = np.min([correlations(known, model.factors_[0]) for model in models], axis=0)
        yield {
            "array": name,
            "components": sorted({model.ranks_[0] for model in models}),
            "correlations": ", ".join(f"{value:.4f}" for value in lowest),
        }


@table
def cp_made_up_components() -> Rows:
    """Made-up spectra: twenty sets for each row, with 2 to 8 components in turn.

    The first four rows are `datasets.fluorescence`. The coverage is that of the true values by the 90%
    intervals, in the sets whose count is right.
    """
    made_up = bt.datasets.fluorescence
    cases = {
        "defaults": made_up,
        "no scatter": partial(made_up, scatter=0.0),
        "three times the noise": partial(made_up, noise=0.015),
        "12 × 50 × 16, scatter of 5": partial(made_up, shape=(12, 50, 16), scatter=5.0),
        "narrow bands, sparse amounts": partial(
            other_spectra, widths=(10, 18), ridge=4, raman=0, noise=0.005, sparse=True
        ),
        "wide ridge, Raman, little noise": partial(
            other_spectra, widths=(20, 30), ridge=8, raman=0.1, noise=0.002
        ),
    }
    for name, make in cases.items():
        spectra, scores = [], []
        for seed in range(20):
            X, truth = make(2 + seed % 7, random_state=seed)
            model = bt.BayesianCP(random_state=0).fit(np.asarray(X))
            if model.ranks_ == (2 + seed % 7,):
                order = matched(truth, model.factors_)
                mean, std = spectra_with_errors(model, order)
                spectra.append(np.mean(np.abs(mean - np.vstack(truth[1:])) <= _REACH * std))
                mean, std = model.factor(0, True, scaled=True)
                scores.append(np.mean(np.abs(mean[:, order] - truth[0]) <= _REACH * std[:, order]))
        yield {
            "spectra": name,
            "right count": f"{len(spectra)} of 20",
            "coverage of loadings": f"{np.mean(spectra):.1%}",
            "its range over sets": f"{min(spectra):.0%} to {max(spectra):.0%}",
            "coverage of scores": f"{np.mean(scores):.1%}",
        }


@table
def cp_dorrit_checks() -> Rows:
    """Outlying samples and split halves of Dorrit, with the scatter left in."""
    X = dorrit(all_samples=True)[0]
    model = bt.BayesianCP(random_state=0).fit(X)
    first = np.argsort(-model.leverage() * model.misfit(X))[:4]
    yield {
        "check": f"highest leverage × misfit of 27; the file excludes {EXCLUDED}",
        "result": sorted(first.tolist()),
    }
    X, rng = dorrit()[0], np.random.default_rng(0)
    for name, order in [("alternate", np.arange(23)), *(("random", rng.permutation(23)) for _ in range(5))]:
        ranks, share = agreement_of_halves(X, order)
        yield {
            "check": f"loadings of {name} halves within their 90% intervals",
            "result": f"{share:.1%}, ranks {ranks}",
        }


@table
def cp_quantify() -> Rows:
    """Concentrations of Dorrit in six-fold cross-validation.

    `quantify` has the scatter left in. The PARAFAC is TensorLy's non-negative one at rank 4, on masked data.
    """
    errors, coverages = cross_validated(*dorrit(), by_bayesian_cp)
    theirs, _ = cross_validated(*dorrit(masked=True), by_parafac)
    for name, error, other, coverage in zip(ANALYTES, errors, theirs, coverages, strict=True):
        yield {
            "analyte": name,
            "RMSE": error,
            "PARAFAC's": other,
            "coverage of 90% intervals": f"{coverage:.0%}",
        }
