"""The Gibbs sampler: what it costs, and whether its intervals hold."""

from functools import partial

import numpy as np

import bayestensor as bt
from bayestensor.dense.data.chains import ArrayChain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.selection.given_ranks import fit_given_ranks
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train.sweeps import sweep
from benchmarks.harness import Rows, table, timed

PAPER = (bt.datasets.PAPER_SHAPE, bt.datasets.PAPER_RANKS)


def _sampler(ranks: object = "auto", **options: object) -> bt.BayesianTensorTrain:
    return bt.BayesianTensorTrain(ranks, inference="gibbs", random_state=0, **options)


@table
def gibbs_cost() -> Rows:
    """Gibbs sampling: the cost on the paper's array.

    The whole fit at the true ranks, with its variational start and warm-up, in units of the quickest of 50
    variational sweeps. R-hat and the effective sample size are the worst over `diagnostics_`.
    """
    _sampler(1).fit(np.eye(2))  # Loads the compiled loops.
    for snr_db in (-10, 10, 40):
        noisy, _, _ = bt.datasets.paper_array(snr_db, 0)
        source = Source(noisy)
        chain = ArrayChain(Observations(source), range(noisy.ndim), source)
        fit = fit_given_ranks(chain, PAPER[1], Settings(1e-3, 100, lambda line: None), None)
        one_sweep, _ = timed(partial(sweep, chain, fit), repeats=50)
        seconds, model = timed(partial(_sampler(PAPER[1]).fit, noisy))
        yield {
            "SNR (dB)": snr_db,
            "Draws": model.draws_["noise_std"].size,
            "R-hat": model.diagnostics_["r_hat"].max(),
            "Effective sample size": round(model.diagnostics_["ess"].min()),
            "Fit (s)": seconds,
            "In variational sweeps": round(seconds / one_sweep),
        }


@table
def gibbs_coverage() -> Rows:
    """Gibbs sampling: 90% intervals of the clean array.

    Mean ± 1.645 standard deviations at 5,000 random cells, over five seeds, with automatic ranks in the
    given order.
    """
    for name, (shape, ranks) in {"The paper's": PAPER, "2¹⁶ at rank 6": ((2,) * 16, 6)}.items():
        row = {"Array": name}
        for snr_db in (-10, 0, 10, 40):
            covered = []
            for seed in range(5):
                rng = np.random.default_rng(seed)
                truth = bt.datasets.random_train(shape, ranks, rng)
                model = _sampler(order="given").fit(bt.datasets.add_noise(truth, snr_db, rng)[0])
                cells = rng.integers(shape, size=(5000, len(shape)))
                mean, std = model.predict(cells, return_std=True, include_noise=False)
                covered.append(np.abs(mean - truth[tuple(cells.T)]) < 1.645 * std)
            row[f"{snr_db} dB"] = f"{np.mean(covered):.1%}"
        yield row


@table
def gibbs_contractions() -> Rows:
    """Gibbs sampling: 90% intervals of `contract` over repeated data sets.

    Sixty 12×11×10×9 arrays of rank 3 at 0 dB, each with its own truth, noise and standard normal weights.
    """
    shape, covered = (12, 11, 10, 9), {2: [], 3: [], 4: []}
    for seed in range(60):
        rng = np.random.default_rng(seed)
        truth = bt.datasets.random_train(shape, 3, rng)
        model = _sampler(3).fit(bt.datasets.add_noise(truth, 0, rng)[0])
        for n_axes, hits in covered.items():
            for _ in range(10):
                weights = {int(axis): rng.normal(size=shape[axis]) for axis in rng.permutation(4)[:n_axes]}
                mean, std = model.contract(weights, return_std=True)
                hits.append(np.mean(np.abs(mean - np.asarray(truth.contract(weights))) < 1.645 * std))
    for n_axes, hits in covered.items():
        yield {"Axes summed over": n_axes, "90% coverage": f"{np.mean(hits):.1%}"}
