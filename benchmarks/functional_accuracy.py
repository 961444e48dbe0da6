"""The functional models' errors, error bars and times on real tables."""

import time
from functools import cache

import numpy as np
import pandas as pd

import bayestensor as bt
from benchmarks.harness import table
from benchmarks.readings import BoostedTrees, readings, rms

MODELS = {
    "Tucker": bt.FunctionalTucker,
    "Tucker, rank 3": lambda: bt.FunctionalTucker(3),
    "Tucker, noise by date": lambda: bt.FunctionalTucker(noise_by="date"),
    "CP": bt.FunctionalCP,
    "train": bt.FunctionalTensorTrain,
}
CASES = [
    ("PM2.5", "Tucker, rank 3"),
    *((name, form) for name in ("PM2.5", "PM10", "SO2") for form in ("Tucker", "CP", "train")),
    ("PM2.5", "Tucker, noise by date"),
    ("PM2.5 by station", "Tucker"),
    ("US", "Tucker"),
    ("US with repeats", "Tucker"),
    ("US with repeats", "CP"),
    ("airfoil", "train"),
    ("ten columns", "train"),
]


def checked(model, X, y):
    """Each test row's error, standard deviation, log density and whether its 90% interval holds it."""
    (mean, std), (lower, upper) = model.predict(X, return_std=True), model.predict_interval(X)
    density = model.log_predictive_density(X, y)
    return pd.DataFrame(
        {"error": y - mean, "std": std, "density": density, "held": (lower <= y) & (y <= upper)}
    )


@cache
def five_folds(name, form):
    runs = []
    for X, y, X_test, y_test in readings(name).folds():
        start = time.process_time()
        model = MODELS[form]().fit(X, y)
        seconds = time.process_time() - start
        runs.append((seconds, model.ranks_, checked(model, X_test, y_test)))
    return runs


@cache
def peer(name):
    folds = readings(name).folds()
    return np.mean([rms(BoostedTrees().fit(X, y).predict(X_test) - y_test) for X, y, X_test, y_test in folds])


@table
def functional_accuracy():
    """Functional models against LightGBM.

    Means over five folds, default settings unless named. Beijing errors are in standard deviations of the
    target, US errors in °F. LightGBM has 2,000 trees of 127 leaves, learning rate 0.05, 2,047 bins and at
    least 5 rows a leaf. "Ten columns" is a sum of sines of neighbouring pairs of columns, which are then
    shuffled, with 4,000 rows and noise 0.2.
    """
    for name, form in CASES:
        seconds, ranks, rows = zip(*five_folds(name, form), strict=True)
        yield {
            "table": name,
            "model": form,
            "ranks, fold 0": ranks[0],
            "RMSE": np.mean([rms(fold.error) for fold in rows]),
            "LightGBM RMSE": peer(name),
            "MAE": np.mean([fold.error.abs().mean() for fold in rows]),
            "fit, CPU s": round(np.mean(seconds), 1),
        }


@table
def functional_error_bars():
    """Error bars of the functional models.

    The same fits. Coverage is that of `predict_interval` at 90%, over all test rows and in each fifth of the
    predicted standard deviation.
    """
    for name, form in CASES:
        folds = [rows for *_, rows in five_folds(name, form)]
        yield {"table": name, "model": form, **_honesty(folds)}
        if name == "US with repeats":
            X = readings(name).X
            new = [rows[~_has_twin(X, rows.index)] for rows in folds]
            yield {"table": "… rows with no twin in training", "model": form, **_honesty(new)}


def _has_twin(X, test):
    return pd.MultiIndex.from_frame(X.loc[test]).isin(pd.MultiIndex.from_frame(X.drop(test)))


def _honesty(folds):
    by_std = [rows.groupby(pd.qcut(rows["std"].rank(method="first"), 5)).held.mean() for rows in folds]
    fifths = 100 * np.mean(by_std, axis=0)
    return {
        "coverage, %": round(100 * np.mean([rows.held.mean() for rows in folds]), 1),
        "by fifth, %": f"{fifths.min():.1f} to {fifths.max():.1f}",
        "RMS of error / std": round(np.mean([rms(rows.error / rows["std"]) for rows in folds]), 2),
        "mean log density": round(np.mean([rows.density.mean() for rows in folds]), 3),
    }


def _whole_groups(data, columns):
    group = data.X.groupby(columns).ngroup().to_numpy()
    fold = np.random.default_rng(0).permutation(group.max() + 1)[group] % 5
    return data._replace(fold=fold).folds()


def _forecasts(data):
    dates = data.X.date
    for origin in pd.date_range("2014-03-01", "2017-01-29", periods=24).normalize():
        past, future = dates < origin, (origin <= dates) & (dates < origin + pd.Timedelta(days=30))
        yield data.X[past], data.y[past], data.X[future], data.y[future]


def _hundred_rows(data):
    for seed in range(30):
        rows = np.random.default_rng(seed).permutation(len(data.y))
        yield (
            data.X.iloc[rows[:100]],
            data.y.iloc[rows[:100]],
            data.X.iloc[rows[100:1100]],
            data.y.iloc[rows[100:1100]],
        )


def _hundred_synthetic_rows():
    for seed in range(30):
        X, y, _ = bt.datasets.paper_surface(1100, noise_std=0.05, random_state=seed)
        yield X[:100], y[:100], X[100:], y[100:]


@table
def functional_hard_splits():
    """Error bars away from the data.

    `FunctionalTucker` with default settings; coverage of the 90% interval, pooled over the splits.
    """
    splits = {
        "PM2.5, whole days held out (5 folds)": _whole_groups(readings("PM2.5"), ["date"]),
        "PM2.5, the next 30 days (24 origins)": _forecasts(readings("PM2.5")),
        "PM2.5, 100 training rows (30 seeds)": _hundred_rows(readings("PM2.5")),
        "The paper's surface, 100 rows with noise 0.05 (30 seeds)": _hundred_synthetic_rows(),
        "US, whole stations held out (5 folds)": _whole_groups(readings("US"), ["lat", "lon"]),
    }
    for name, cases in splits.items():
        rows = pd.concat([checked(bt.FunctionalTucker().fit(X, y), *test) for X, y, *test in cases])
        yield {
            "split": name,
            "coverage, %": round(100 * rows.held.mean(), 1),
            "RMS of error / std": round(rms(rows.error / rows["std"]), 2),
        }


@table
def functional_ranks():
    """Known Tucker ranks.

    `datasets.tucker_table`: 3,000 rows at 26 dB, factors of non-zero mean, an offset of 100; ten seeds.
    """
    for truth in [(2, 3, 4), (2, 3, 4, 1)]:
        found = 0
        for seed in range(10):
            X, y, _ = bt.datasets.tucker_table(random_state=seed)
            X = np.column_stack([X, np.random.default_rng(seed + 100).random(len(y))])[:, : len(truth)]
            found += bt.FunctionalTucker().fit(X, y).ranks_ == truth
        yield {
            "columns": "three" if len(truth) == 3 else "three, and one without effect",
            "ranks": truth,
            "found, of 10": found,
        }
