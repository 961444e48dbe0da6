"""The tables that the functional models are measured on, and their peer."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import data_path

WEATHER = ["temperature", "pressure", "date"]


class Readings(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    fold: np.ndarray

    def split(self, test):
        return self.X[~test], self.y[~test], self.X[test], self.y[test]

    def folds(self):
        return [self.split(self.fold == fold) for fold in range(5)]


def beijing(target, columns=WEATHER):
    air = pd.read_csv(data_path("beijing_air.csv"), parse_dates=["date"])
    return Readings(air[columns], air[target] / air[target].std(), air.fold.to_numpy())


def us(name):
    table = pd.read_csv(data_path(name))
    return Readings(table[["lat", "lon", "year"]], table.temp_f, table.fold.to_numpy())


def with_random_folds(X, y):
    return Readings(X, y, np.random.default_rng(0).permutation(len(y)) % 5)


def airfoil():
    table = pd.read_csv(data_path("tables/airfoil_self_noise.dat"), sep="\t")
    return with_random_folds(table.drop(columns="Pressure"), table.Pressure)


def ten_columns():
    """Σ sin(2xₖ + 3xₖ₊₁ + k) over a chain of ten uniform columns, which are then shuffled; noise 0.2."""
    rng = np.random.default_rng(1)
    x = rng.random((4000, 10))
    y = sum(np.sin(2 * x[:, k] + 3 * x[:, k + 1] + k) for k in range(9)) + 0.2 * rng.normal(size=len(x))
    return with_random_folds(pd.DataFrame(x[:, rng.permutation(10)]).add_prefix("x"), pd.Series(y))


def hourly():
    table = pd.concat(map(pd.read_csv, sorted(data_path("beijing_hourly").glob("*.csv"))), ignore_index=True)
    table = table.assign(time=pd.to_datetime(table[["year", "month", "day", "hour"]])).dropna(subset="PM2.5")
    return with_random_folds(table[["station", "time"]], table["PM2.5"])


_LOADERS = {
    "PM2.5": lambda: beijing("pm25"),
    "PM10": lambda: beijing("pm10"),
    "SO2": lambda: beijing("so2"),
    "PM2.5 by station": lambda: beijing("pm25", ["station", "temperature", "date"]),
    "US": lambda: us("us_temp.csv"),
    "US with repeats": lambda: us("us_temp_all.csv"),
    "airfoil": airfoil,
    "ten columns": ten_columns,
    "hourly": hourly,
}


@cache
def readings(name):
    return _LOADERS[name]()


class BoostedTrees:
    """LightGBM as every table here runs it, with dates as numbers and labels as categories."""

    def fit(self, X, y):
        from lightgbm import LGBMRegressor

        self.trees = LGBMRegressor(
            n_estimators=2000,
            learning_rate=0.05,
            num_leaves=127,
            max_bin=2047,
            min_child_samples=5,
            n_jobs=0,  # As many threads as OpenMP allows.
            verbose=-1,
        ).fit(numeric(X), y)
        return self

    def predict(self, X):
        return self.trees.predict(numeric(X))


def numeric(X):
    X = pd.DataFrame(X)
    dates = {name: X[name].astype("int64") for name in X.select_dtypes("datetime")}
    return X.assign(**dates).astype(dict.fromkeys(X.select_dtypes(["object", "string"]), "category"))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
