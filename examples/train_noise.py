"""Figure 2 of Hinrich and Mørup (2019): error and size against the SNR, beside TT-SVD.

Run as `python examples/train_noise.py`, with the `bench` extra installed. It takes about a minute.
"""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import teneva
from tensorly.decomposition import tensor_train

import bayestensor as bt

SNRS_DB = [*np.arange(-20, 20.1, 2.5), *range(30, 101, 10)]
TRUE_RANKS = bt.datasets.PAPER_RANKS
DOUBLE_RANKS = tuple(2 * rank for rank in TRUE_RANKS)


def bayesian(ranks, array):
    return bt.BayesianTensorTrain(ranks, noise="uniform").fit(array).train_


def svd_at_ranks(ranks, array):
    return bt.Train(tensor_train(array, [1, *ranks, 1]).factors)


def svd_to_tolerance(tolerance, array):
    return bt.Train(teneva.svd(array, tolerance * np.linalg.norm(array) / np.sqrt(array.ndim - 1)))


METHODS = {
    "Bayesian, all automatic": (
        partial(bayesian, "auto"),
        {"color": "C0", "marker": "o", "ms": 4, "zorder": 3},
    ),
    "Bayesian, true ranks": (partial(bayesian, TRUE_RANKS), {"color": "C9"}),
    "Bayesian, double ranks": (partial(bayesian, DOUBLE_RANKS), {"color": "C9", "ls": "--"}),
    "TT-SVD, true ranks": (partial(svd_at_ranks, TRUE_RANKS), {"color": "C3"}),
    "TT-SVD, double ranks": (partial(svd_at_ranks, DOUBLE_RANKS), {"color": "C3", "ls": "--"}),
    **{
        f"TT-SVD, ε = {10.0**-digits:g}": (
            partial(svd_to_tolerance, 10.0**-digits),
            {"color": str(digits / 5)},
        )
        for digits in range(1, 5)
    },
}


def measurements():
    for snr_db in SNRS_DB:
        noisy, clean, noise_std = bt.datasets.paper_array(snr_db, random_state=0)
        for name, (decompose, _) in METHODS.items():
            train = decompose(noisy)
            error = np.sqrt(np.mean((train.to_array() - clean) ** 2))
            yield {
                "snr_db": snr_db,
                "method": name,
                "error": error / clean.std(),
                "error_over_noise": error / noise_std,
                "size": train.n_parameters,
            }


def main():
    results = pd.DataFrame(measurements()).pivot(index="method", columns="snr_db")
    for quantity in ("error_over_noise", "size"):
        print(quantity, results[quantity][[-20, -10, 0, 20, 40, 100]].round(4).to_string(), sep="\n")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.8), layout="constrained")
    for name, (_, style) in METHODS.items():
        left.semilogy(results["error"].loc[name], label=name, **style)
        right.semilogy(results["size"].loc[name], **style)
    left.set(xlabel="SNR (dB)", ylabel="RMSE to the clean array, over its std")
    right.set(xlabel="SNR (dB)", ylabel="Numbers in the train")
    figure.legend(loc="outside right center", fontsize="small")

    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    figure.savefig(output / "train_noise.png")


if __name__ == "__main__":
    main()
