"""What a Gibbs fit of `BayesianTensorTrain` shows of its chains."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayestensor.dense.train.draws import SampledPosterior
from bayestensor.dense.train.posterior import Posterior
from bayestensor.foundations.probability.diagnostics import effective_sample_size, split_r_hat
from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_WORST_R_HAT, _LEAST_SAMPLE_SIZE = 1.05, 100
_TRACE_DIMS = {"noise_std": (), "singular_values": ("component",), "cells": ("cell",)}


class GibbsResults:
    """Cores can turn at each bond without changing the array, so only quantities free of that are watched."""

    _posterior: Posterior

    @property
    def draws_(self) -> xr.Dataset:
        """The noise level, the last bond's singular values and a few cells, by chain and draw, for ArviZ."""
        import xarray as xr

        traces = self._traces()
        variables = {
            name: (("chain", "draw", *dims), traces[name].copy()) for name, dims in _TRACE_DIMS.items()
        }
        draws = xr.Dataset(variables)
        return draws.assign_coords({dim: np.arange(size) for dim, size in draws.sizes.items()})

    @property
    def diagnostics_(self) -> pd.DataFrame:
        """Rank-normalised split `r_hat` and bulk `ess` for each quantity in `draws_`."""
        import pandas as pd

        traces = self._traces()
        names = [
            name + (f"[{index[0]}]" if index else "")
            for name in _TRACE_DIMS
            for index in np.ndindex(traces[name].shape[2:])
        ]
        draws = np.dstack([traces[name] for name in _TRACE_DIMS])
        return pd.DataFrame({"r_hat": split_r_hat(draws), "ess": effective_sample_size(draws)}, names)

    def _mixing_trouble(self) -> str | None:
        diagnostics = self.diagnostics_
        r_hat, ess = diagnostics["r_hat"].max(), diagnostics["ess"].min()
        if r_hat <= _WORST_R_HAT and ess >= _LEAST_SAMPLE_SIZE:
            return None
        return (
            f"The chains have not mixed: R-hat is up to {r_hat:.2f} and the effective sample size down to "
            f"{ess:.0f}; see diagnostics_. Raise n_draws, or lower ranks that the data does not support."
        )

    def _traces(self) -> dict[str, Array]:
        check_is_fitted(self)
        if not isinstance(self._posterior, SampledPosterior):
            raise AttributeError("Only a fit with inference='gibbs' has draws_ and diagnostics_.")
        return self._posterior.traces
