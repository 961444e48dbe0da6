"""Figure 1 of Hinrich and Mørup (2019): the ELBO over all 120 mode orders, at known and unknown ranks.

Run as `python examples/train_orders.py`. It makes 2,160 fits, in about a minute.
"""

from itertools import permutations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import bayestensor as bt

SNRS_DB = np.arange(-10, 10.1, 2.5)
ORDERS = list(permutations(range(5)))
RANKS = {"Known ranks (6, 5, 4, 3)": bt.datasets.PAPER_RANKS, "Unknown ranks, all set to 6": 6}


def elbos_over_orders(array, ranks):
    # The wrong orders converge slowly, and their last few nats are lost on the scale of this figure.
    models = (bt.BayesianTensorTrain(ranks, order=order, noise="uniform", tol=1.0) for order in ORDERS)
    return np.array([model.fit(array).elbo_ for model in models])


def main():
    figure, axes = plt.subplots(2, 1, figsize=(8, 5.5), sharex=True, layout="constrained")
    colours = plt.get_cmap("viridis")(np.linspace(0, 0.9, len(SNRS_DB)))
    for ax, (title, ranks) in zip(axes, RANKS.items(), strict=True):
        print(title)
        for snr_db, colour in zip(SNRS_DB, colours, strict=True):
            noisy, _, _ = bt.datasets.paper_array(snr_db, random_state=0)
            elbos = elbos_over_orders(noisy, ranks)
            shortfalls = elbos.max() - elbos
            leaders = (f"{ORDERS[place]} −{shortfalls[place]:,.0f}" for place in shortfalls.argsort()[:3])
            print(f"  {snr_db:5.1f} dB  " + "   ".join(leaders), flush=True)
            ax.plot(-shortfalls / noisy.size, ".-", color=colour, lw=0.5, ms=3, label=f"{snr_db:g} dB")
        ax.set(title=title, ylabel="ELBO less the best, per cell")
    ticks = [0, 24, 48, 72, 96, 119]
    axes[1].set_xticks(ticks, ["".join(map(str, ORDERS[tick])) for tick in ticks])
    axes[1].set_xlabel("Mode order, from the true one to its mirror")
    figure.legend(*axes[0].get_legend_handles_labels(), title="SNR", loc="outside right center")

    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    figure.savefig(output / "train_orders.png")


if __name__ == "__main__":
    main()
