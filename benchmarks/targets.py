"""Targets that are not Gaussian, forecasts, and the questions asked of a fitted table."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayestensor as bt
from benchmarks.harness import data_path, processor_time, table
from benchmarks.readings import BoostedTrees, rms

WEATHER, STATIONS, COUNTIES = ["temperature", "pressure", "date"], ["x", "y", "date"], ["date", "county"]


def read(name):
    frame = pd.read_csv(data_path(name))
    if "fold" in frame:
        frame["split"] = np.where(frame.fold > 0, "train", "test")
    return frame.assign(date=pd.to_datetime(frame.date)) if "date" in frame else frame


def fitted(rows, columns, target, censored=None, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return bt.FunctionalTucker(random_state=0, **options).fit(
            rows[columns], rows[target], censored=censored
        )


def scores(model, X, y):
    """Coverage is by the randomised probability transform, in its expectation."""
    y, (lower, upper) = y.to_numpy(float), model.predict_interval(X)
    below, up_to = (1 - model.exceedance(X, values) for values in (np.nextafter(y, -np.inf), y))
    below, up_to = below - 1e-12, up_to + 1e-12
    return {
        "RMSE": rms(model.predict(X) - y),
        "90% coverage": float(np.mean((up_to.clip(0.05, 0.95) - below.clip(0.05, 0.95)) / (up_to - below))),
        "Interval score": float(np.mean(upper - lower + 20 * ((lower - y).clip(0) + (y - upper).clip(0)))),
        "Lowest bound": float(lower.min()),
    }


@table
def likelihoods():
    """Likelihoods: the automatic choice beside the Gaussian.

    The tables' own test rows; for Beijing, fold 0. The interval score is the width of the 90% interval plus
    20 times the distance by which it misses. The log density is left out where readings have probabilities.
    """
    for name, file, columns, target in (
        ("Rain at new stations, inches", "places/weather.csv.gz", ["lon", "lat", "date"], "rain"),
        ("Jura cadmium, mg/kg", "places/jura.csv", ["x", "y"], "Cd"),
        ("Chickenpox, cases", "places/chickenpox.csv.gz", COUNTIES, "cases"),
        ("Beijing SO2, µg/m³", "beijing_air.csv", WEATHER, "so2"),
    ):
        rows = read(file).dropna(subset=target)
        test = rows[rows.split.isin(["test", "new_station"])]
        for likelihood in ("auto", "gaussian"):
            model = fitted(rows[rows.split == "train"], columns, target, likelihood=likelihood)
            density = float(model.log_predictive_density(test[columns], test[target]).mean())
            yield {
                "Table": name,
                "Likelihood": model.likelihood_,
                **scores(model, test[columns], test[target]),
                "Log density": density if rows[target].all() else None,
            }


@table
def incomplete_readings():
    """Censored readings, several targets and missing coordinates.

    PM10 below its 30% quantile is censored there, and the scores are those of the censored readings. In the
    Jura, nickel and zinc are known at the test sites. In Beijing a tenth of each column is blanked, in the
    training and the test rows; LightGBM takes the gaps as they are.
    """

    def row(case, mean, bounds, y):
        covered = bounds and float(np.mean((bounds[0] <= y) & (y <= bounds[1])))
        return {
            "Case": case,
            "RMSE": rms(mean - y),
            "Bias": float(np.mean(mean - y)),
            "90% coverage": covered,
        }

    pm10 = read("places/pm10.csv.gz").query("split == 'train'")
    limit = pm10.pm10.quantile(0.3)
    low = pm10[pm10.pm10 < limit]
    for case, censored in (
        ("PM10, censored", pm10.pm10 < limit),
        ("PM10, the limit taken as the value", None),
    ):
        model = fitted(pm10.assign(pm10=pm10.pm10.clip(limit)), STATIONS, "pm10", censored)
        yield row(case, model.predict(low), model.predict_interval(low), low.pm10)

    jura = read("places/jura.csv")
    test, known = jura[jura.split == "test"], jura.assign(Cd=jura.Cd.where(jura.split == "train"))
    for likelihood in ("auto", "gaussian"):
        model = fitted(known, ["x", "y"], ["Cd", "Ni", "Zn"], likelihood=likelihood).of_target("Cd")
        case = f"Jura cadmium with nickel and zinc, {model.likelihood_}"
        yield row(case, model.predict(test), model.predict_interval(test), test.Cd)

    air, rng = read("beijing_air.csv"), np.random.default_rng(0)
    air = air.assign(**{name: air[name].where(rng.random(len(air)) > 0.1) for name in WEATHER})
    train, test = air[air.split == "train"], air[air.split == "test"]
    model = fitted(train, WEATHER, "pm25")
    yield row("Beijing PM2.5 with gaps", model.predict(test), model.predict_interval(test), test.pm25)
    numbers = air[WEATHER].assign(date=(air.date - air.date.min()).dt.days)
    trees = BoostedTrees().fit(numbers.loc[train.index], train.pm25)
    yield row("The same, LightGBM", trees.predict(numbers.loc[test.index]), None, test.pm25)


@table
def forecasts():
    """Forecasts.

    CO₂ for five years and chickenpox for one, each from all the years before. The made-up series have 300
    daily readings and 30 more to forecast, pooled over 40 seeds.
    """
    co2, pox = read("places/co2.csv"), read("places/chickenpox.csv.gz")
    cases = [(f"CO₂ from {year}", co2, ["date"], "co2", year) for year in (2000, 2010, 2020)]
    for name, rows, columns, target, year in [*cases, ("Chickenpox, 2014", pox, COUNTIES, "cases", 2014)]:
        model = fitted(rows[rows.date.dt.year < year], columns, target)
        test = rows[rows.date.dt.year.between(year, year + 4)]
        found = scores(model, test[columns], test[target])
        yield {
            "Series": name,
            "RMSE": found["RMSE"],
            "90% coverage": found["90% coverage"],
            "Trends found": has_trend(model),
        }
    for name, memory in (("Random walks", 1.0), ("AR(1) of 0.9", 0.9)):
        runs = []
        for seed in range(40):
            values = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=330))
            rows = pd.DataFrame({"date": pd.date_range("2020", periods=330), "y": values})
            model = fitted(rows[:300], ["date"], "y")
            found = scores(model, rows[300:], rows.y[300:])
            runs.append([found["RMSE"] ** 2, found["90% coverage"], has_trend(model)])
        squares, covered, trends = np.mean(runs, axis=0).tolist()
        yield {"Series": name, "RMSE": squares**0.5, "90% coverage": covered, "Trends found": trends}


def has_trend(model):
    return float(
        any(isinstance(term, bt.kernels.Trend) for term in getattr(model.kernels_["date"], "terms", ()))
    )


@table
def questions():
    """Aggregates and exceedance, on PM10.

    For the outages, a fifth of the stations' 30-day periods are held out, and those with 20 readings or more
    are averaged. Exceedance is of 25 µg/m³, with the rows grouped by the probability given.
    """
    rows = read("places/pm10.csv.gz")
    rows["period"] = (rows.date - rows.date.min()).dt.days // 30
    known = rows[rows.split != "new_station"]
    is_out = (np.random.default_rng(0).random((100, 13)) < 0.2)[pd.factorize(known.station)[0], known.period]
    outages = known[is_out].groupby(["station", "period"]).filter(lambda group: len(group) >= 20)
    model = fitted(rows[rows.split == "train"], STATIONS, "pm10")
    for name, own, test, by in (
        (
            "Means over 30-day outages",
            fitted(known[~is_out], STATIONS, "pm10"),
            outages,
            ["station", "period"],
        ),
        ("Daily means over new stations", model, rows[rows.split == "new_station"], "date"),
    ):
        means, truth = own.aggregate(test, by), test.groupby(by).pm10.mean()
        held = float(truth.between(means.lower, means.upper).mean())
        yield {"Question": name, "Cases": len(truth), "Stated": 0.9, "Observed": held}
    for split in ("random", "new_station"):
        test = rows[rows.split == split]
        chances = pd.Series(model.exceedance(test, 25), test.index)
        for band, group in chances.groupby(pd.cut(chances, [-1, 0.1, 0.5, 0.9, 1]), observed=True):
            name = f"Exceedance at {'known' if split == 'random' else 'new'} stations, up to {band.right:g}"
            passed = float((test.pm10[group.index] > 25).mean())
            yield {"Question": name, "Cases": len(group), "Stated": float(group.mean()), "Observed": passed}


@table
def automatic_choices():
    """The cost of the automatic choices on a Gaussian table.

    Processor seconds with the defaults, and with `likelihood="gaussian"`, `noise_by=None` and
    `kernels=Matern()`, which leave nothing to choose. Two columns of numbers and one of dates.
    """
    plain = {"likelihood": "gaussian", "noise_by": None, "kernels": bt.kernels.Matern()}
    for n_rows, slope in product((2000, 20_000), (0, 2)):
        rng = np.random.default_rng(0)
        a, b, days = rng.random(n_rows), rng.random(n_rows), rng.integers(0, 1000, n_rows)
        y = 10 + np.sin(7 * a) * np.cos(5 * b) * np.sin(days / 90) + np.cos(9 * a) + slope * days / 1000
        rows = pd.DataFrame({"a": a, "b": b, "date": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
        rows["y"] = y + rng.normal(0, 0.2, n_rows)
        fitted(rows[:300], ["a", "b", "date"], "y")
        chosen, fixed = (
            processor_time(partial(fitted, rows, ["a", "b", "date"], "y", **options))[0]
            for options in ({}, plain)
        )
        yield {
            "Rows": n_rows,
            "Trend": "yes" if slope else "no",
            "Defaults": chosen,
            "Nothing to choose": fixed,
            "Ratio": chosen / fixed,
        }
