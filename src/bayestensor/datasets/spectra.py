"""Made-up fluorescence with a known truth."""

from __future__ import annotations  # Public signatures name types that are imported late.

from typing import TYPE_CHECKING

import numpy as np

from bayestensor.foundations.typing import Array, Seed

if TYPE_CHECKING:
    import xarray as xr


def fluorescence(
    n_components: int = 3,
    shape: tuple[int, int, int] = (24, 80, 30),
    *,
    scatter: float = 1.0,
    noise: float = 0.005,
    random_state: Seed = None,
) -> tuple[xr.DataArray, list[Array]]:
    """Mixtures of substances with overlapping spectra, with Rayleigh scatter and noise that grows with them.

    Parameters
    ----------
    n_components : int
    shape : (samples, emissions, excitations)
    scatter : float
        The height of the first-order ridge, over the highest fluorescence. It varies from sample to sample.
    noise : float
        The standard deviation where there is no light, on the same scale. At the highest peak it is four
        times as much.
    random_state : int or Generator, optional

    Returns
    -------
    spectra : xarray.DataArray
        Over `sample`, `emission` and `excitation`.
    truth : list of arrays
        The amounts, the emission spectra and the excitation spectra, a column for each substance. The
        spectra have unit length.
    """
    import xarray as xr

    rng = np.random.default_rng(random_state)
    emission, excitation = np.linspace(280, 520, shape[1]), np.linspace(230, 400, shape[2])

    def bands(at: Array, low: float, high: float, width: float) -> Array:
        centres = (
            low + (high - low) * (rng.permutation(n_components) + rng.random(n_components)) / n_components
        )
        return _peak(at[:, None] - centres, width * rng.uniform(0.7, 1.3, n_components))

    truth = [bands(emission, 330, 460, 26), bands(excitation, 255, 345, 18)]
    truth[1] += rng.uniform(0, 0.6, n_components) * _peak(excitation[:, None] - 235, 12)
    truth = [spectra / np.linalg.norm(spectra, axis=0) for spectra in truth]
    truth.insert(0, rng.uniform(0, 1000, (shape[0], n_components)) * rng.uniform(0.4, 1, n_components))
    light = np.einsum("ir,jr,kr->ijk", *truth)
    highest = light.max()
    ridges = _peak(emission[:, None] - excitation, 4) + 0.3 * _peak(emission[:, None] - 2 * excitation, 5)
    light += scatter * highest * rng.uniform(0.6, 1.4, (shape[0], 1, 1)) * ridges
    values = rng.normal(light, noise * highest * np.sqrt(1 + 15 * light / highest))
    coords = {
        "sample": np.arange(shape[0]),
        "emission": ("emission", emission, {"units": "nm"}),
        "excitation": ("excitation", excitation, {"units": "nm"}),
    }
    return xr.DataArray(values, coords, list(coords), name="fluorescence"), truth


def _peak(offsets: Array, width: Array | float) -> Array:
    return np.exp(-((offsets / width) ** 2) / 2)
