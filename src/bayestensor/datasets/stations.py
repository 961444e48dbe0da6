"""Made-up daily temperatures at weather stations."""

from __future__ import annotations  # Public signatures name types that are imported late.

from typing import TYPE_CHECKING

import numpy as np

from bayestensor.foundations.typing import Seed

if TYPE_CHECKING:
    import pandas as pd


def station_table(
    n_stations: int = 60, n_days: int = 30, noise_std: float = 0.5, random_state: Seed = None
) -> pd.DataFrame:
    """A row for each `station` and `date`, with `lon`, `lat`, `temperature` and its noise-free `clean`.

    The south is warmer, a range of hills is colder, and a warm spell swings between east and west.
    Tables of different seeds are other stations under the same weather.
    """
    import pandas as pd

    rng = np.random.default_rng(random_state)
    station, day = np.divmod(np.arange(n_stations * n_days), n_days)
    lon, lat = rng.uniform([0, 44], [18, 54], (n_stations, 2)).round(3)[station].T
    climate = 20 - 0.8 * (lat - 49) - 6 * np.exp(-(((lon - 10) / 4) ** 2) - ((lat - 47) / 1.8) ** 2)
    clean = climate + 3 * np.sin((lon - 9) / 5) * np.sin(day / 2.5)
    return pd.DataFrame(
        {
            "station": [f"S{number + 1}" for number in station],
            "lon": lon,
            "lat": lat,
            "date": pd.Timestamp("2024-07-01") + pd.to_timedelta(day, "D"),
            "temperature": rng.normal(clean, noise_std),
            "clean": clean,
        }
    )
