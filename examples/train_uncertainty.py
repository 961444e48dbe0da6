"""Uncertainty through sums and products of models.

A concentration and a velocity are measured with noise on the same grid. The flux is their product, and
posterior draws are `Train`s, so its error bar comes from doing the same arithmetic on each pair of draws.
No full array is formed after the fits. Run as `python examples/train_uncertainty.py`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import bayestensor as bt

SHAPE = (60, 30, 20)  # Time, distance across the channel, depth.
N_DRAWS = 400


def true_fields():
    time, across, depth = np.meshgrid(*(np.linspace(0, 1, size) for size in SHAPE), indexing="ij")
    plume = np.exp(-20 * (across - 0.3) ** 2) * (1 - depth) * np.exp(-30 * (time - 0.4) ** 2)
    tide = np.sin(4 * np.pi * time) * np.sin(np.pi * across)
    return {
        "river": 2 * plume + 0.5 * depth,
        "outfall": time * across**2,
        "velocity": tide + 0.4 * (1 - depth**2),
    }


def flux(river, outfall, velocity):
    """The mean over the cross-section, at each time, of the total concentration times the velocity."""
    means = {axis: np.full(SHAPE[axis], 1 / SHAPE[axis]) for axis in (1, 2)}
    return ((river + outfall) * velocity).contract(means).to_array()


def main():
    rng, fields = np.random.default_rng(0), true_fields()
    # Trains combine only along a common chain, so the order is given rather than searched.
    models = [
        bt.BayesianTensorTrain(order="given", random_state=0).fit(field + rng.normal(0, 0.5, SHAPE))
        for field in fields.values()
    ]
    samples = [model.sample(N_DRAWS, random_state=rng) for model in models]
    fluxes = np.array([flux(*draws) for draws in zip(*samples, strict=True)])

    truth = ((fields["river"] + fields["outfall"]) * fields["velocity"]).mean(axis=(1, 2))
    mean, (lower, upper) = fluxes.mean(axis=0), np.quantile(fluxes, [0.05, 0.95], axis=0)
    print("Ranks:", {name: model.ranks_ for name, model in zip(fields, models, strict=True)})
    print(
        f"The 90% band holds the true flux at {np.mean((lower < truth) & (truth < upper)):.0%} of the times."
    )

    figure, (top, bottom) = plt.subplots(2, 1, figsize=(7, 4.5), sharex=True, layout="constrained")
    for ax, baseline in ((top, 0), (bottom, mean)):
        ax.fill_between(range(SHAPE[0]), lower - baseline, upper - baseline, alpha=0.4, label="90% band")
        ax.plot(truth - baseline, "k.", label="Truth")
    top.set_ylabel("Flux")
    top.legend()
    bottom.set(xlabel="Time step", ylabel="Less the posterior mean")

    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    figure.savefig(output / "train_uncertainty.png")


if __name__ == "__main__":
    main()
