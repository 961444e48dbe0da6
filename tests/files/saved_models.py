"""One small model of every kind that a file can hold, and what each answers.

`python tests/files/saved_models.py` writes them to `models/`, under the current format's number. Files of
a released format stay there for good.
"""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayestensor as bt
from bayestensor.cli import main
from bayestensor.foundations.storage.modelfile import VERSION

FOLDER = Path(__file__).parent / "models"
CELLS = np.array([[0, 0, 0], [3, 1, 5], [1, 4, 2]])
ROWS = pd.DataFrame(
    {
        "date": pd.to_datetime(["2024-01-05", "2023-12-01", "2024-01-20"]),
        "site": ["a", "b", "unseen"],
        "depth": [0.3, 0.55, 1.5],
        "lon": [3.0, 9.5, 17.0],
        "lat": [45.0, 50.0, 53.5],
    }
)


def array():
    noisy, _ = bt.datasets.add_noise(bt.datasets.random_train((4, 5, 6), 2, 0), 25, 0)
    coords = {"site": list("abcd"), "day": pd.date_range("2024-01-01", periods=5)}
    return xr.DataArray(noisy, coords, ("site", "day", "nm"), name="glow", attrs={"units": "V"})


def uneven():
    """With a noisy slice and a spike."""
    clean = bt.datasets.random_train((8, 9, 10), 2, 0).to_array()
    noisy = clean + np.random.default_rng(0).normal(size=clean.shape) * np.r_[1e-2, [1e-3] * 9]
    noisy[2, 3, 4] += 1
    return noisy


def slabs(fill):
    return np.where(np.eye(8, 9, 2)[..., None], fill, 1.0)


def table():
    rng = np.random.default_rng(0)
    days, depth = rng.integers(0, 14, 80), rng.integers(0, 8, 80) / 8
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    X = pd.DataFrame({"date": dates, "site": rng.choice(["a", "b"], 80), "depth": depth})
    return X, pd.Series(rng.normal((2 + np.sin(0.9 * days)) * (1 + depth), 0.1), name="salt")


def sea():
    """A slope with land in one corner."""
    day, north, east = np.ogrid[:8, :14, :16]
    values = np.random.default_rng(0).normal(np.sin(day) + 0.1 * (north + east), 0.1)
    return np.where(north + east < 7, np.nan, values)


def several():
    """A count, a censored positive target and an angle, with gaps in the coordinates."""
    X, y = table()
    Y = pd.DataFrame({"count": (y**2).round(), "salt": y.clip(1.5), "heading": 100 * y % 360})
    likelihoods = {"count": "count", "salt": "positive", "heading": "angle"}
    kernel = bt.kernels.Matern() + bt.kernels.Trend() + bt.kernels.Cycle("7D")
    model = bt.FunctionalCP(2, kernels={"date": kernel}, likelihood=likelihoods, random_state=0)
    censored = pd.DataFrame({"count": False, "salt": y < 1.5, "heading": False})
    return model.fit(X.assign(depth=X.depth.mask(X.index < 4)), Y, censored=censored)


def stations():
    rows = bt.datasets.station_table(12, 8, random_state=0)[["lon", "lat", "date", "temperature"]]
    return rows.assign(date=rows.date - (rows.date.min() - pd.Timestamp("2024-01-01")))


KERNELS = {"date": bt.kernels.Periodic(timedelta(days=7)), "depth": bt.kernels.Matern(2.5)}
MODELS = {
    "variational": lambda: bt.BayesianTensorTrain(random_state=np.random.default_rng(0)).fit(array().values),
    "gaps": lambda: bt.BayesianTensorTrain(2, order=["nm", "site", "day"]).fit(array().where(array() < 0.3)),
    "mapped": lambda: bt.BayesianTensorTrain().fit(uneven()),
    "kriged": lambda: bt.BayesianTensorTrain(1).fit(uneven() * slabs(np.nan)),
    "regions": lambda: bt.BayesianTensorTrain(2).fit(sea()),
    "masked": lambda: bt.BayesianTensorTrain(2).fit(uneven() * slabs(0.0)),
    "gibbs": lambda: bt.BayesianTensorTrain(1, inference="gibbs", n_chains=2, n_draws=20, random_state=0).fit(
        array()
    ),
    "components": lambda: bt.BayesianCP(random_state=0).fit(array()),
    "map": lambda: bt.FunctionalTucker(2, field=True, random_state=0).fit(stations(), "temperature"),
    "tucker": lambda: bt.FunctionalTucker([2, 1, 2], noise_by="date", random_state=0).fit(*table()),
    "several": several,
    "cp": lambda: bt.FunctionalCP(2, kernels=KERNELS, random_state=0).fit(*table()),
    "train": lambda: bt.FunctionalTensorTrain(2, order=["depth", "date", "site"], random_state=0).fit(
        *table()
    ),
}


def answers(model):
    if len(getattr(model, "target_names_", ())) > 1:
        return np.vstack([answers(model.of_target(name)) for name in model.target_names_])
    queries = CELLS if isinstance(model, bt.BayesianTensorTrain | bt.BayesianCP) else ROWS
    mean, std = model.predict(queries, return_std=True)
    density = model.log_predictive_density(queries, np.full(3, 0.5))
    scalars = [model.elbo_, model.noise_std_, model.n_parameters_]
    return np.array([mean, std, *model.predict_interval(queries), density, scalars])


def write_all():
    folder = FOLDER / f"format-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, fit in MODELS.items():
        fit().save(folder / f"{name}.bt")
    X, y = table()
    source = folder / "salt.csv"
    X.join(y).to_csv(source, index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    main(
        ["fit", str(source), "--target=salt", "--ranks=1", "--holdout=0.2", "-o", str(folder / "command.bt")]
    )
    source.unlink()
    for path in folder.glob("*.bt"):
        np.savetxt(path.with_suffix(".txt"), answers(bt.load(path)))


if __name__ == "__main__":
    write_all()
