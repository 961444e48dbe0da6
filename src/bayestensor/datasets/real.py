"""Public data, checked against its SHA-256 and kept in the user's cache folder."""

from __future__ import annotations  # Public signatures name types that are imported late.

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_GITHUB = "https://raw.githubusercontent.com/"
_ADDRESSES = {
    "amino": _GITHUB + "andrewssobral/nway/a6dc5b3970ef395c03fc7e6dc1ea2fc105185b86/",
    "beijing_hourly": _GITHUB
    + "Peiris94-dev/Beijing-Multi-Site-Air-Quality-Analysis/0aa46c055fcca7da49ebac9329435ffe674b74c3/",
}
_AMINO_SHA256 = "383f0475e608c6628f63e52da8db7711dd33dd00cc4ace100b09a1ffa8a63aae"
_STATION_SHA256 = {
    "Aotizhongxin": "a94fbcfc71708b6ffdc033360163d91efb7f675e496f6b5860929aa96b96351b",
    "Changping": "a2e21402a6d95fb7043f87959e6e3dcbecb957aac356a6f8028a85b047c772e7",
    "Dingling": "3d8dff81f18a80d9f455876a785642bffe1e9b9924ec1e6b7ce8cca790432eeb",
    "Dongsi": "9c0020214425e5ee2a64d42f97a1f632e1d8f6b53ad50edd85a686cc7999f27e",
    "Guanyuan": "59390fee3b032597b387491f5230e7edb90a8558e30217ebd6d9befbe669fbf9",
    "Gucheng": "10ae48801ea55869fee56a48b885fb1127859c130551888d71673f34216ba951",
    "Huairou": "812dcbe848b3ba2c2d25731064797bff803c46eb0c602156a1fa044df136dc26",
    "Nongzhanguan": "572cf87b65ef543cd55d3a711b28474def224a46b0ec3fc8add8aaf13b67a487",
    "Shunyi": "520b59e4ead3b0cfe7f1ed673e30275de8441e999db6f413d5172d2277b8c15a",
    "Tiantan": "0743e34799cf1ee36195b73321b91baa5625276532e7263c588f68cdef3b4daa",
    "Wanliu": "0b1a6d754a07f0def2f55434ddfa3870dcd0063b7f766a6f66b6c11bb05a377a",
    "Wanshouxigong": "ab1d6a356d6997a45f6d657ad47de1e05a4a08d4a7015b38a329a90665ab74d0",
}


def load_amino(folder: str | os.PathLike[str] | None = None) -> xr.DataArray:
    """Fluorescence of five mixtures of three amino acids. Data by Rasmus Bro, BSD 2-clause licence.

    Parameters
    ----------
    folder : str or path, optional
        Looked in before anything is downloaded, for `claus.mat` or `amino/claus.mat`. The default is the
        folder that the environment variable `BAYESTENSOR_DATA` names.

    Returns
    -------
    xarray.DataArray
        5 × 201 × 61, over `sample`, `emission` and `excitation`. The true concentrations are the
        coordinates `tryptophan`, `tyrosine` and `phenylalanine` along `sample`.
    """
    import scipy.io
    import xarray as xr

    file = scipy.io.loadmat(_fetch("amino", "claus.mat", _AMINO_SHA256, folder))
    acids = ("tryptophan", "tyrosine", "phenylalanine")
    coords = {
        "emission": ("emission", file["EmAx"].ravel().astype(float), {"units": "nm"}),
        "excitation": ("excitation", file["ExAx"].ravel().astype(float), {"units": "nm"}),
        **{
            acid: ("sample", amounts, {"units": "M"})
            for acid, amounts in zip(acids, file["y"].T, strict=True)
        },
    }
    return xr.DataArray(file["X"], coords, ("sample", "emission", "excitation"), name="fluorescence")


def load_beijing(folder: str | os.PathLike[str] | None = None, *, hourly: bool = False) -> pd.DataFrame:
    """Air quality at 12 stations in Beijing, 2013 to 2017. Data by Song Chen, UCI data set 501, CC BY 4.0.

    Parameters
    ----------
    folder : str or path, optional
        Looked in before anything is downloaded, for the `PRSA_Data_*.csv` files or a folder `beijing_hourly`
        of them. The default is the folder that the environment variable `BAYESTENSOR_DATA` names.
    hourly : bool
        Give all 420,768 hourly rows, gaps included. The default is the table of Fang et al. (2024): complete
        rows averaged by day and station, with temperature and pressure rounded to 0.1.

    Returns
    -------
    pandas.DataFrame
        `date`, `station`, `temperature` (°C), `pressure` (hPa), and `pm25`, `pm10`, `so2` (µg/m³).
    """
    import pandas as pd

    paths = [
        _fetch("beijing_hourly", f"PRSA_Data_{station}_20130301-20170228.csv", checksum, folder)
        for station, checksum in _STATION_SHA256.items()
    ]
    rows = pd.concat(map(pd.read_csv, paths), ignore_index=True)
    if not hourly:
        rows = rows.dropna()
    names = {"TEMP": "temperature", "PRES": "pressure", "PM2.5": "pm25", "PM10": "pm10", "SO2": "so2"}
    table = rows[["station", *names]].rename(columns=names)
    table.insert(0, "date", pd.to_datetime(rows[["year", "month", "day", *(["hour"] if hourly else [])]]))
    if hourly:
        return table
    return table.groupby(["date", "station"], as_index=False).mean().round({"temperature": 1, "pressure": 1})


def _fetch(collection: str, name: str, sha256: str, folder: str | os.PathLike[str] | None) -> Path:
    import pooch

    folder = folder or os.environ.get("BAYESTENSOR_DATA")
    for path in (Path(folder, collection, name), Path(folder, name)) if folder else ():
        if path.is_file():
            if pooch.file_hash(path) != sha256:
                raise ValueError(
                    f"{path} is not the published file: its SHA-256 differs. Replace or remove it"
                )
            return path
    address = _ADDRESSES[collection] + name
    try:
        return Path(pooch.retrieve(address, sha256, name, pooch.os_cache("bayestensor") / collection))
    except OSError as error:
        raise OSError(
            f"cannot download {address}. Put a copy in a folder, and pass that as `folder`"
        ) from error
