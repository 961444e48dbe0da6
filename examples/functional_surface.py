"""The synthetic experiment of Fang et al. (2024): two functions from 650 noisy points of their product.

Run as `python examples/functional_surface.py`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayestensor as bt

TRUTH = {"s": bt.datasets.surface_first_factor, "t": bt.datasets.surface_second_factor}

X, y, _ = bt.datasets.paper_surface(650, noise_std=0.02, random_state=0)
X = pd.DataFrame(X, columns=list(TRUTH))
model = bt.FunctionalTucker().fit(X, pd.Series(y, name="f"))

X_new, _, clean = bt.datasets.paper_surface(10_000, random_state=1)
error = np.sqrt(np.mean((model.predict(X_new) - clean) ** 2))
print(f"ranks {model.ranks_}, noise {model.noise_std_:.4f}, RMSE to the clean surface {error:.4f}")

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
grid = np.linspace(0, 1, 200)
for ax, (column, truth) in zip(axes[0], TRUTH.items(), strict=True):
    bt.plot.factors(model, column, ax=ax)
    # A factor is known only up to its scale and sign.
    fitted = model.factor(column, grid)[:, 0]
    ax.plot(
        grid, truth(grid) * (fitted @ truth(grid)) / (truth(grid) @ truth(grid)), "k--", lw=1, label="truth"
    )
    ax.legend()
    print(f"{column}: correlation with the truth {abs(np.corrcoef(fitted, truth(grid))[0, 1]):.4f}")
bt.plot.surface(model, "s", "t", axes=axes[1])

output = Path(__file__).parent / "output"
output.mkdir(exist_ok=True)
figure.savefig(output / "functional-surface.png", dpi=90)
