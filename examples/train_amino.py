"""Table I and Figure 3 of Hinrich and Mørup (2019): the amino acid fluorescence data.

Run as `python examples/train_amino.py`, with the `bench` extra installed.
"""

from itertools import permutations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from tensorly.decomposition import non_negative_parafac_hals

import bayestensor as bt

ACIDS = ["tryptophan", "tyrosine", "phenylalanine"]


def physical_model(array):
    """A non-negative CP model of three components, one for each acid."""
    return non_negative_parafac_hals(array.to_numpy(), 3, n_iter_max=500, init="svd", tol=1e-10)


def concentration_correlation(array):
    """The mean correlation between the CP model's sample loadings and the concentrations that they match."""
    correlations = np.corrcoef(physical_model(array).factors[0].T, [array[acid] for acid in ACIDS])[:3, 3:]
    return correlations[linear_sum_assignment(correlations, maximize=True)].mean()


def table_row(name, model):
    return {
        "model": name,
        "order": model.order_,
        "ranks": model.ranks_,
        "elbo": round(model.elbo_),
        "size": model.n_parameters_,
        "noise_std": round(model.noise_std_, 4),
        "correlation": round(concentration_correlation(model.reconstruct()), 4),
    }


def draw_landscapes(data, model):
    train, cp = model.reconstruct(), data.copy(data=physical_model(data).to_tensor())
    rows = {"Data": data, "Train": train, "Data − train": data - train, "CP": cp, "Data − CP": data - cp}
    figure, axes = plt.subplots(5, 5, figsize=(9, 7), sharex=True, sharey=True, layout="constrained")
    for row, (name, array) in zip(axes, rows.items(), strict=True):
        is_residual = "−" in name
        style = (
            {"cmap": "RdBu_r", "vmin": -0.15, "vmax": 0.15}
            if is_residual
            else {"vmin": 0, "vmax": data.max()}
        )
        for sample, ax in enumerate(row):
            mesh = ax.pcolormesh(data.emission, data.excitation, array[sample].T, **style)
        row[0].set_ylabel(name)
        figure.colorbar(mesh, ax=row, aspect=8, pad=0.02)
    for sample, ax in enumerate(axes[0], start=1):
        ax.set_title(f"Sample {sample}")
    figure.supxlabel("Emission (nm)")
    figure.supylabel("Excitation (nm)")
    return figure


def main():
    data = bt.datasets.load_amino()
    data = data / data.std()
    default = bt.BayesianTensorTrain(noise="uniform", random_state=0).fit(data)
    papers = bt.BayesianTensorTrain(
        (6, 5), order=("emission", "excitation", "sample"), noise="uniform", random_state=0
    )

    rows = [
        table_row(
            "given order", bt.BayesianTensorTrain(order=order, noise="uniform", random_state=0).fit(data)
        )
        for order in permutations(range(3))
    ]
    rows += [table_row("the paper's best", papers.fit(data)), table_row("all automatic", default)]
    print(f"Axes: {dict(enumerate(data.dims))}")
    print(pd.DataFrame(rows).to_string(index=False))
    print(f"Correlation from the raw data: {concentration_correlation(data):.4f}")

    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    draw_landscapes(data, default).savefig(output / "train_amino.png")


if __name__ == "__main__":
    main()
