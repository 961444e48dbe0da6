"""Maps: the functional models beside kriging, on real stations and fields."""

import logging
from functools import cache

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import bayestensor as bt
from benchmarks.functional_accuracy import checked
from benchmarks.harness import data_path, table, timed, with_peak_memory
from benchmarks.readings import BoostedTrees, numeric, readings, rms

# The file, the columns and the target.
TABLES = {
    "ozone": ("ozone.csv.gz", ["lon", "lat", "date"], "ozone"),
    "PM10": ("pm10.csv.gz", ["x", "y", "date"], "pm10"),
    "maximum temperature": ("weather.csv.gz", ["lon", "lat", "date"], "tmax"),
    "US yearly temperature": ("us_temp.csv.gz", ["lat", "lon", "year"], "temp_f"),
    "satellite": ("satellite.csv.gz", ["lon", "lat"], "temp"),
    "Swiss rain": ("swiss_rain.csv", ["x", "y"], "rainfall"),
    "Beijing PM2.5": None,
}
TOO_SLOW_FOR_THE_PEER = {"satellite"}


class Kriging:
    """GPBoost, set as `places_accuracy` says."""

    def fit(self, X, y):
        from gpboost import GPModel, register_logger

        register_logger(logging.getLogger("gpboost"))  # It would print into the tables.
        X = numeric(X).to_numpy(float)
        self.centre, self.spread = X.mean(axis=0), X.std(axis=0)
        self.model = GPModel(
            gp_coords=(X - self.centre) / self.spread,
            cov_function="matern_ard",
            cov_fct_shape=0.5,
            gp_approx="vecchia",
            num_neighbors=20,
        )
        self.model.fit(np.asarray(y, float), X=np.ones((len(X), 1)))
        return self

    def predict(self, X):
        points = (numeric(X).to_numpy(float) - self.centre) / self.spread
        return self.model.predict(gp_coords_pred=points, X_pred=np.ones((len(X), 1)), predict_var=True)["mu"]


def split(name):
    """The training rows and values, the test rows and values, and each test row's kind."""
    if TABLES[name] is None:
        data = readings("PM2.5")
        return *data.split(data.fold == 0), np.full((data.fold == 0).sum(), "fold 0")
    file, columns, target = TABLES[name]
    rows = pd.read_csv(data_path(f"places/{file}"), parse_dates=["date"] * ("date" in columns)).dropna(
        subset=target
    )
    train, test = rows[rows.split == "train"], rows[rows.split != "train"]
    return train[columns], train[target], test[columns], test[target], test.split.to_numpy()


@cache
def fitted(name):
    """The seconds of the fit and of the first prediction, and the model."""
    X, y, X_test, *_ = split(name)
    fit_seconds, model = timed(lambda: bt.FunctionalTucker().fit(X, y))
    return fit_seconds, timed(lambda: model.predict(X_test, return_std=True))[0], model


@cache
def kriged(name):
    X, y, X_test, *_ = split(name)
    if name in TOO_SLOW_FOR_THE_PEER:
        return np.nan, np.nan, np.nan
    fit_seconds, peer = timed(lambda: Kriging().fit(X, y))
    return fit_seconds, *timed(lambda: peer.predict(X_test))


def _load_compiled_loops():
    X, y, *_ = split("ozone")
    bt.FunctionalTucker().fit(X[:600], y[:600]).predict(X[:600], return_std=True)


@table
def places_accuracy():
    """Maps beside kriging.

    `FunctionalTucker` with default settings, on each table's own split. The peer is GPBoost with an
    exponential kernel, a range for each standardised column, 20 Vecchia neighbours and an intercept. Coverage
    is that of the 90% interval.
    """
    _load_compiled_loops()
    for name in TABLES:
        *_, X_test, y_test, kinds = split(name)
        model, peer_errors = fitted(name)[2], kriged(name)[2] - y_test
        for kind, rows in checked(model, X_test, y_test).groupby(kinds):
            yield {
                "table": name,
                "test rows": kind.replace("_", " "),
                "likelihood": model.likelihood_,
                "field": "no" if model.field_ is None else "yes",
                "RMSE": rms(rows.error),
                "GPBoost RMSE": rms(peer_errors[kinds == kind]),
                "coverage, %": round(100 * rows.held.mean(), 1),
            }


@table
def places_speed():
    """Maps: time beside kriging.

    The same fits, and the first prediction of mean and standard deviation at all test rows. GPBoost is not
    run on the satellite table, which it had not fitted after 370 s.
    """
    _load_compiled_loops()
    for name in TABLES:
        (fit, predict, _), (peer_fit, peer_predict, _), (X, y, *_) = fitted(name), kriged(name), split(name)
        trees = timed(lambda X=X, y=y: BoostedTrees().fit(X, y))[0] if TABLES[name] is None else None
        yield {
            "table": name,
            "rows": f"{len(y):,}",
            "fit, s": round(fit, 2),
            "GPBoost's time / ours": round(peer_fit / fit, 1),
            "predict, s": round(predict, 3),
            "GPBoost's / ours": round(peer_predict / predict, 1),
            "fit / LightGBM's": trees and round(fit / trees, 2),
        }


@table
def places_clouds():
    """Error bars by the distance into a cloud.

    The satellite table's test pixels, by their distance from the nearest reading.
    """
    X, _, X_test, y_test, _ = split("satellite")
    pixel = X.apply(lambda column: np.median(np.diff(np.unique(column))))
    distance = KDTree(X / pixel).query(X_test / pixel)[0].round()
    bands = pd.cut(
        distance, [0, 1, 2, 4, 8, 16, np.inf], labels=["1", "2", "3 to 4", "5 to 8", "9 to 16", "over 16"]
    )
    for band, rows in checked(fitted("satellite")[2], X_test, y_test).groupby(bands, observed=True):
        yield {
            "pixels": band,
            "rows": len(rows),
            "RMSE": rms(rows.error),
            "coverage, %": round(100 * rows.held.mean(), 1),
        }


def _rough_map(n_rows):
    rng = np.random.default_rng(0)
    x, waves = rng.random((n_rows, 2)), rng.standard_t(2, (2, 100)) * 10
    y = rng.normal(sum(np.cos(x @ wave + k) for k, wave in enumerate(waves.T)) / 7, 0.1)
    bt.FunctionalTucker().fit(x[:600], y[:600])
    seconds, model = timed(lambda: bt.FunctionalTucker().fit(x, y))
    return seconds, model.field_ is not None


@table
def places_growth():
    """Maps of growing size.

    Scattered readings of a rough surface, each fit in a new process. Memory is that of the whole process.
    """
    for n_rows in (10_000, 100_000):
        memory, (seconds, has_field) = with_peak_memory(_rough_map, n_rows)
        yield {
            "rows": f"{n_rows:,}",
            "field": "yes" if has_field else "no",
            "fit, s": seconds,
            "memory, GB": memory,
        }
