"""The classical forecasters, on the splits of `forecasts`."""

import numpy as np
import pandas as pd

from benchmarks.harness import Rows, data_path, table

_MONTHS = 12


@table
def forecast_peers() -> Rows:
    """Forecasts of CO₂ by statsmodels.

    The RMSE on the same splits: of SARIMA (0, 1, 1)(0, 1, 1), of additive Holt-Winters, and of a structural
    model with a local linear trend. Each is told the period of 12 months.
    """
    from statsmodels.tsa.api import SARIMAX, ExponentialSmoothing, UnobservedComponents

    rows = pd.read_csv(data_path("places/co2.csv"), parse_dates=["date"])
    co2 = rows.set_index("date").co2.resample("MS").mean()
    for year in (2000, 2010, 2020):
        past, truth = co2[: str(year - 1)].interpolate(), co2[str(year) : str(year + 4)]
        fits = {
            "SARIMA": SARIMAX(past, order=(0, 1, 1), seasonal_order=(0, 1, 1, _MONTHS)).fit(disp=False),
            "Holt-Winters": ExponentialSmoothing(past, trend="add", seasonal="add").fit(),
            "Structural": UnobservedComponents(past, "local linear trend", seasonal=_MONTHS).fit(disp=False),
        }
        errors = {name: fit.forecast(len(truth)) - truth for name, fit in fits.items()}
        yield {"Series": f"CO₂ from {year}"} | {
            name: float(np.sqrt((error**2).mean())) for name, error in errors.items()
        }
