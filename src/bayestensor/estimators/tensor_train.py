"""`BayesianTensorTrain`: the probabilistic tensor train of an array."""

import importlib.util
import math
import warnings
from collections.abc import Mapping
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayestensor.dense import results
from bayestensor.dense.observations import Observations
from bayestensor.dense.posterior import Posterior, VariationalPosterior
from bayestensor.dense.ranks import Settings
from bayestensor.dense.search import choose
from bayestensor.dense.shapes import count_parameters
from bayestensor.dense.sources import MissingCells, open_source
from bayestensor.estimators import array_checks as checks
from bayestensor.estimators.array_warnings import warn_of_ranks
from bayestensor.estimators.base import Model
from bayestensor.estimators.progress import progress_line
from bayestensor.foundations.distributions import LOG_TWO_PI
from bayestensor.foundations.train import Train, checked_weights
from bayestensor.foundations.typing import Array, Seed

if TYPE_CHECKING:
    import pandas as pd

_POSTERIORS: dict[str, Any] = {"variational": VariationalPosterior}


class BayesianTensorTrain(Model):
    """A tensor train with its ranks, mode order and noise level chosen by the data, and error bars.

    Parameters
    ----------
    ranks : "auto", int or list of int
        The M−1 inner ranks along the chain; a list with a 1 at each end is accepted too. One integer stands
        for every bond, clipped to what the shape can hold.
    order : "auto", "given" or sequence of axes, optional
        The axes in chain order. By default "auto" when `ranks` is, otherwise "given".
    inference : "variational"
    noise_std : float, optional
        A known noise level, instead of a learned one.
    noise_ratio : float, optional
        The same as a fraction of the data's norm: the way to compress noise-free data or a `Train`.
    max_rank : int, optional
        Caps the automatic ranks, and warns when it binds. By default, a cap that keeps the fit quick.
    init : "spectral", "random" or Train
        The start. A spectral fit depends on the data alone. A `Train` also settles an automatic order.
    tol : float
        Sweeps stop when the ELBO rises by less than this for each parameter.
    max_iter : int
        The most sweeps.
    random_state : int or Generator, optional
    progress : "auto" or bool
        Whether to show a progress line; "auto" does so for long work in a terminal or notebook.

    Attributes
    ----------
    order_, ranks_, shape_ : tuple of int
    cores_ : list of arrays
        Posterior means in chain order, each `(r_left, n, r_right)`.
    train_ : Train
        The posterior mean.
    candidates_ : DataFrame
        The models compared, best first.
    noise_std_, elbo_ : float
        In the data's units.
    elbo_history_ : array
    n_parameters_, n_observations_ : int
    converged_ : bool

    Examples
    --------
    >>> import bayestensor as bt
    >>> noisy, clean, noise_std = bt.datasets.paper_array(snr_db=0, random_state=0)
    >>> model = bt.BayesianTensorTrain().fit(noisy)
    >>> model.ranks_
    (6, 5, 4, 3)
    >>> mean, std = model.reconstruct(return_std=True)
    """

    def __init__(
        self,
        ranks: Any = "auto",
        *,
        order: Any = None,
        inference: str = "variational",
        noise_std: float | None = None,
        noise_ratio: float | None = None,
        max_rank: int | None = None,
        init: str | Train = "spectral",
        tol: float = 1e-3,
        max_iter: int = 100,
        random_state: Seed = None,
        progress: bool | str = "auto",
    ) -> None:
        self.ranks = ranks
        self.order = order
        self.inference = inference
        self.noise_std = noise_std
        self.noise_ratio = noise_ratio
        self.max_rank = max_rank
        self.init = init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit an array of two or more modes: NumPy, memmap, Zarr, HDF5, Dask, array API, or a `Train`."""
        if np.ma.is_masked(X):
            raise MissingCells("The array has masked cells.")
        array = checks.checked_array(X)
        order = checks.checked_order(self.order, self.ranks, len(array.shape))
        ranks = checks.checked_ranks(self.ranks, array.shape, order)
        start = checks.checked_init(self.init, array.shape)
        checks.check_noise(self.noise_std, self.noise_ratio)
        checks.check_limits(self.tol, self.max_iter, self.max_rank)
        if self.inference not in _POSTERIORS:
            raise ValueError(f"inference must be 'variational', not {self.inference!r}.")

        data = array if isinstance(array, Train) else open_source(array)
        observations = Observations(data, self.noise_std, self.noise_ratio)
        rng = np.random.default_rng(self.random_state) if self.init == "random" else None
        with progress_line(self.progress, "BayesianTensorTrain") as report:
            settings = Settings(self.tol, self.max_iter, report, self.max_rank, rng)
            choice = choose(observations, ranks, order, settings, start)
        order, fit = choice.candidates[0]
        offset = observations.count * math.log(observations.unit)
        self._adopt(
            VariationalPosterior.of(observations, order, fit),
            elbo_history=np.array(fit.history) - offset,
            converged=fit.converged,
            candidates=[(order, fit.ranks, fit.elbo - offset) for order, fit in choice.candidates],
            n_observations=observations.count,
            lazy=getattr(data, "lazy", False),
        )
        if ranks is None:
            warn_of_ranks(fit, observations, self.max_rank)
        if not fit.converged:
            message = f"The ELBO was still rising after max_iter={self.max_iter} sweeps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def candidates_(self) -> "pd.DataFrame":
        import pandas as pd

        check_is_fitted(self)
        rows = [
            (order, ranks, elbo, count_parameters([self.shape_[axis] for axis in order], ranks))
            for order, ranks, elbo in self._candidates
        ]
        return pd.DataFrame(rows, columns=["order", "ranks", "elbo", "n_parameters"])

    def reconstruct(
        self, return_std: bool = False, *, include_noise: bool = False, lazy: bool | None = None
    ) -> Any:
        """The denoised array in the caller's axis order, and on request each cell's standard deviation.

        `include_noise` makes that the spread of a new measurement. With `lazy` the results are Dask arrays: by
        default when the data was on disk or in Dask, and Dask is installed.
        """
        check_is_fitted(self)
        if lazy is None:
            lazy = self._lazy and importlib.util.find_spec("dask") is not None
        noise_std = self.noise_std_ if include_noise else 0.0
        arrays = results.whole_array(self._posterior, with_std=return_std, noise_std=noise_std, lazy=lazy)
        return tuple(arrays) if return_std else arrays[0]

    def predict(self, indices: ArrayLike, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The cells at `indices`, `(n, M)` integers, and on request the spread of a new measurement there."""
        check_is_fitted(self)
        cells = checks.checked_cells(indices, self.shape_)
        mean = self.train_[tuple(cells.T)]
        if not return_std:
            return mean
        return mean, np.hypot(self._posterior.cell_std(cells), self.noise_std_ if include_noise else 0.0)

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, *, include_noise: bool = True
    ) -> tuple[Array, Array]:
        """`(lower, upper)`: the central interval that holds a new measurement with probability `level`."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        mean, std = self.predict(X, return_std=True, include_noise=include_noise)
        reach = -NormalDist().inv_cdf((1 - level) / 2) * std
        return mean - reach, mean + reach

    def log_predictive_density(self, X: ArrayLike, y: ArrayLike) -> Array:
        """The log density of the measurements `y` at the cells `X`, one value a row."""
        mean, std = self.predict(X, return_std=True)
        values = np.asarray(y, dtype=float)
        if values.shape != mean.shape:
            raise ValueError(f"Give one value for each of the {len(mean)} cells; y has shape {values.shape}.")
        return -(((values - mean) / std) ** 2 + LOG_TWO_PI) / 2 - np.log(std)

    def contract(self, weights: Mapping[Any, ArrayLike], return_std: bool = False) -> Any:
        """Weighted sums of the signal over axes, `{axis: weights}`, and on request their standard deviation.

        A vector removes its axis; a matrix `(k, n)` leaves it with length k.
        """
        check_is_fitted(self)
        sums = results.weighted_sums(
            self._posterior, checked_weights(weights, self.shape_), with_std=return_std
        )
        return tuple(sums) if return_std else sums[0]

    def sample(self, n: int = 1, random_state: Seed = None) -> list[Train]:
        """`n` posterior draws of the signal. Without `random_state`, the estimator's own seeds them."""
        check_is_fitted(self)
        checks.check_count("n", n)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        return self._posterior.draws(n, rng)

    def _adopt(
        self,
        posterior: Posterior,
        *,
        elbo_history: Array,
        converged: bool,
        candidates: list[tuple[tuple[int, ...], tuple[int, ...], float]],
        n_observations: int,
        lazy: bool,
    ) -> None:
        """Set every fitted attribute."""
        self._posterior, self._candidates, self._lazy = posterior, candidates, lazy
        self.train_ = train = posterior.mean
        self.cores_, self.order_, self.ranks_, self.shape_ = (
            train.cores,
            train.order,
            train.ranks,
            train.shape,
        )
        self.noise_std_, self.n_parameters_ = posterior.noise_std, train.n_parameters
        self.elbo_history_, self.elbo_ = elbo_history, float(elbo_history[-1])
        self.converged_, self.n_observations_ = converged, n_observations

    def _fitted_state(self) -> dict[str, Any]:
        """The saved state.

        - `kind`: the kind of posterior, "variational".
        - `posterior`: `mean`, a train; `noise_std`; and `spread`, the noise of one observation.
        - `elbo_history`: the ELBO after each sweep.
        - `converged`: whether the sweeps ended by `tol`.
        - `candidates`: `(order, ranks, elbo)` for each model compared, best first.
        - `n_observations`: how many observations the likelihood counts.
        - `lazy`: whether the data was on disk or in Dask.
        """
        return {
            "kind": next(name for name, kind in _POSTERIORS.items() if isinstance(self._posterior, kind)),
            "posterior": self._posterior.state(),
            "elbo_history": self.elbo_history_,
            "converged": self.converged_,
            "candidates": self._candidates,
            "n_observations": self.n_observations_,
            "lazy": self._lazy,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        self._adopt(_POSTERIORS[rest.pop("kind")](**rest.pop("posterior")), **rest)
