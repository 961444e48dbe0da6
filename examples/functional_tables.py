"""The tables of Fang et al. (2024) at the paper's ranks, and the learned functions of place and year.

Run as `python examples/functional_tables.py FOLDER`, where the folder holds beijing_air.csv and
us_temp_all.csv, each with a column `fold` of 0 to 4. It takes about two minutes.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayestensor as bt

FORMS = {"Tucker": bt.FunctionalTucker, "CP": bt.FunctionalCP}
AS_IN_THE_PAPER = {"field": False, "likelihood": "gaussian", "noise_by": None}
# The paper's test RMSE in Tucker and in CP form, by table and rank.
PAPER = {
    ("pm25", 2): (0.288, 0.296),
    ("pm10", 2): (0.328, 0.343),
    ("so2", 2): (0.386, 0.386),
    ("temp_f", 3): (1.255, 0.805),
    ("temp_f", 5): (1.182, 0.548),
    ("temp_f", 7): (1.116, 0.551),
}


def five_fold_rmse(model, X, y, fold):
    errors = [model.fit(X[fold != k], y[fold != k]).predict(X[fold == k]) - y[fold == k] for k in range(5)]
    return np.mean([np.sqrt(np.mean(error**2)) for error in errors])


folder = Path(sys.argv[1])
air = pd.read_csv(folder / "beijing_air.csv", parse_dates=["date"])
us = pd.read_csv(folder / "us_temp_all.csv")

rows = {}
for (target, rank), published in PAPER.items():
    if target in air:
        data = air[["temperature", "pressure", "date"]], air[target] / air[target].std(), air.fold
    else:
        data = us[["lat", "lon", "year"]], us[target], us.fold
    rows[f"{target}, rank {rank}"] = row = {}
    for (form, kind), figure in zip(FORMS.items(), published, strict=True):
        row[form], row[f"{form}, paper"] = (
            five_fold_rmse(
                kind(rank, **AS_IN_THE_PAPER, kernels=dict.fromkeys(data[0], bt.kernels.Matern())), *data
            ),
            figure,
        )
results = pd.DataFrame(rows).T
print(results.round(3))

figure, axes = plt.subplots(2, 2, figsize=(10, 6.5), layout="constrained")
results.plot.bar(ax=axes[0, 0], color=["C0", "C9", "C3", "C1"], ylabel="test RMSE", rot=25)
apart = dict.fromkeys(["lat", "lon", "year"], bt.kernels.Matern())
model = bt.FunctionalCP(2, **AS_IN_THE_PAPER, kernels=apart).fit(us[["lat", "lon", "year"]], us.temp_f)
for ax, column in zip(axes.flat[1:], ["lat", "lon", "year"], strict=True):
    bt.plot.factors(model, column, ax=ax)

output = Path(__file__).parent / "output"
output.mkdir(exist_ok=True)
figure.savefig(output / "functional-tables.png", dpi=90)
