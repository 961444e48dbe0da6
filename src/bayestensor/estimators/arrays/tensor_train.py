"""`BayesianTensorTrain`: the probabilistic tensor train of an array."""

import importlib.util
import math
import warnings
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train import results
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.shapes import count_parameters
from bayestensor.estimators.arrays import checks, predictive
from bayestensor.estimators.arrays.draws import GibbsResults
from bayestensor.estimators.arrays.fitting import Request, fit_array, kind_of, restored_posterior
from bayestensor.estimators.arrays.labels import Labels, contraction, is_labelled, values_of
from bayestensor.estimators.arrays.warnings import warn_of_ranks
from bayestensor.estimators.base import Model
from bayestensor.estimators.progress import progress_line
from bayestensor.foundations.train import Train, checked_weights
from bayestensor.foundations.typing import Array, Seed

if TYPE_CHECKING:
    import pandas as pd

    from bayestensor.estimators.arrays.slices import NewSlices


class BayesianTensorTrain(GibbsResults, Model):
    """A tensor train with its ranks, mode order and noise level chosen by the data, and error bars.

    Parameters
    ----------
    ranks : "auto", int or list of int
        The M−1 inner ranks along the chain; a list with a 1 at each end is accepted too. One integer stands
        for every bond, clipped to what the shape can hold.
    order : "auto", "given" or sequence of axes, optional
        The axes or dimension names in chain order. By default "auto" when `ranks` is, otherwise "given".
    inference : "variational" or "gibbs"
        Gibbs sampling takes its order and ranks from the variational fit, and needs a complete array.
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
    n_chains, n_draws : int
        For Gibbs sampling: the chains, and the draws kept from each. By default they draw until R-hat is at
        most 1.01 and the effective sample size at least 400.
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
    dims_, coords_, labels_
        Of a fitted DataArray: its dimension names, their coordinates, and all its labels. Otherwise None.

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
        n_chains: int = 4,
        n_draws: int | None = None,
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
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit an array of two or more modes, in which NaN or a mask marks a missing cell.

        It may be NumPy, xarray, memmap, Zarr, HDF5, Dask, any array API library's, or a `Train`.
        """
        labels = Labels.of(X) if is_labelled(X) else None
        array = checks.checked_array(X if labels is None else values_of(X))
        order = checks.checked_order(self.order, self.ranks, len(array.shape), labels.dims if labels else ())
        ranks = checks.checked_ranks(self.ranks, array.shape, order)
        start = checks.checked_init(self.init, array.shape)
        checks.check_noise(self.noise_std, self.noise_ratio)
        checks.check_limits(self.tol, self.max_iter, self.max_rank)
        checks.check_inference(self.inference, self.n_chains, self.n_draws)

        rng = np.random.default_rng(self.random_state)
        sampling = (self.n_chains, self.n_draws, rng) if self.inference == "gibbs" else None
        with progress_line(self.progress, "BayesianTensorTrain") as report:
            settings = Settings(
                self.tol, self.max_iter, report, self.max_rank, rng if self.init == "random" else None
            )
            request = Request(ranks, order, start, self.noise_std, self.noise_ratio, settings, sampling)
            posterior, fit, candidates, observations = fit_array(array, request)
        offset = observations.count * math.log(observations.unit)
        self._adopt(
            posterior,
            labels,
            elbo_history=np.array(fit.history) - offset,
            converged=fit.converged,
            candidates=[(order, ranks, elbo - offset) for order, ranks, elbo in candidates],
            n_observations=observations.count,
            lazy=getattr(observations.data, "lazy", False),
        )
        if ranks is None:
            warn_of_ranks(fit, observations, self.max_rank)
        if not fit.converged:
            message = f"The ELBO was still rising after max_iter={self.max_iter} sweeps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if sampling is not None and (trouble := self._mixing_trouble()):
            self.converged_ = False
            warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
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

        `include_noise` makes that the spread of a new measurement. With `lazy` the results are Dask arrays:
        by default when the data was on disk or in Dask, and Dask is installed.
        """
        check_is_fitted(self)
        if lazy is None:
            lazy = self._lazy and importlib.util.find_spec("dask") is not None
        noise_std = self.noise_std_ if include_noise else 0.0
        arrays = results.whole_array(self._posterior, with_std=return_std, noise_std=noise_std, lazy=lazy)
        return _returned(arrays, self.labels_)

    def predict(self, indices: ArrayLike, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The cells at `indices`, `(n, M)` integers, and on request the spread of a new measurement there."""
        cells = self._cells(indices)
        return _returned(
            predictive.moments(self._posterior, cells, with_std=return_std, include_noise=include_noise)
        )

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, *, include_noise: bool = True
    ) -> tuple[Array, Array]:
        """`(lower, upper)`: the central interval that holds a new measurement with probability `level`."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        cells = self._cells(X)
        return predictive.interval(self._posterior, cells, float(level), include_noise=include_noise)

    def log_predictive_density(self, X: ArrayLike, y: ArrayLike) -> Array:
        """The log density of the measurements `y` at the cells `X`, one value a row."""
        cells, values = self._cells(X), np.asarray(y, dtype=float)
        if values.shape != (len(cells),):
            raise ValueError(
                f"Give one value for each of the {len(cells)} cells; y has shape {values.shape}."
            )
        return predictive.log_density(self._posterior, cells, values)

    def contract(self, weights: Mapping[Any, ArrayLike], return_std: bool = False) -> Any:
        """Weighted sums of the signal over axes, `{axis: weights}`, and on request their standard deviation.

        A vector removes its axis; a matrix `(k, n)` leaves it with length k. An axis may be a dimension's
        name, and weights that are a DataArray are matched by coordinate.
        """
        check_is_fitted(self)
        by_axis, labels = contraction(weights, self.labels_, len(self.shape_))
        checked = checked_weights(by_axis, self.shape_)
        return _returned(results.weighted_sums(self._posterior, checked, with_std=return_std), labels)

    def sample(self, n: int = 1, random_state: Seed = None) -> list[Train]:
        """`n` posterior draws of the signal. Without `random_state`, the estimator's own seeds them."""
        check_is_fitted(self)
        checks.check_count("n", n)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        return self._posterior.draws(n, rng)

    def transform(
        self, X: Any, axis: Any = 0, return_std: bool = False, *, include_noise: bool = False
    ) -> Any:
        """New slices along `axis`, denoised and with gaps filled, and on request their standard deviation.

        `X` has the model's shape but for any length along `axis`, or is one slice without that axis. The
        other cores are held fixed; the standard deviation allows for the doubt in them too.
        """
        return self._new_slices(X, axis).denoised(with_std=return_std, include_noise=include_noise)

    def scores(self, X: Any, axis: Any = 0) -> Any:
        """One row for each new slice: the slice that it would have in its axis's core, flattened."""
        return self._new_slices(X, axis).scores()

    def misfit(self, X: Any, axis: Any = 0) -> Any:
        """Each new slice's root mean square residual over `noise_std_`: near 1 if it is like those fitted."""
        return self._new_slices(X, axis).misfit()

    def _new_slices(self, X: Any, axis: Any) -> "NewSlices":
        from bayestensor.estimators.arrays.slices import NewSlices

        check_is_fitted(self)
        return NewSlices(self._posterior, self.labels_, X, axis)

    def _cells(self, indices: ArrayLike) -> Array:
        check_is_fitted(self)
        return checks.checked_cells(indices, self.shape_, self.dims_ or ())

    def _adopt(
        self,
        posterior: Posterior,
        labels: Labels | None,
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
        self.cores_, self.order_ = train.cores, train.order
        self.ranks_, self.shape_ = train.ranks, train.shape
        self.labels_ = labels
        self.dims_: tuple[Hashable, ...] | None = labels.dims if labels else None
        self.coords_ = labels.dimension_coordinates() if labels else None
        self.noise_std_, self.n_parameters_ = posterior.noise_std, train.n_parameters
        self.elbo_history_, self.elbo_ = elbo_history, float(elbo_history[-1])
        self.converged_, self.n_observations_ = converged, n_observations

    def _fitted_state(self) -> dict[str, Any]:
        """The saved state.

        - `kind`: the kind of posterior, "variational", "gibbs" or "gaps".
        - `posterior`: `mean`, a train, and by kind:
          "variational": `noise_std`, and `spread`, the noise of one observation;
          "gibbs": `cores`, the draws of each core; `traces`, of the watched quantities; and `unit`;
          "gaps": `noise_std`; `roots`, packed triangular roots of each slice's covariance; and `unit`.
        - `labels`: None, or `dims`, `name`, `attrs`, `stacked` (the levels of each stacked dimension) and
          `coords`, each with `dims`, `values` and `attrs`; times in a time zone are in UTC with its name in
          `zone`, and cftime dates are numbers with (units, calendar) in `time`.
        - `elbo_history`: the ELBO after each sweep.
        - `converged`: whether the sweeps ended by `tol`, and any chains agree.
        - `candidates`: `(order, ranks, elbo)` for each model compared, best first.
        - `n_observations`: how many observations the likelihood counts.
        - `lazy`: whether the data was on disk or in Dask.
        """
        return {
            "kind": kind_of(self._posterior),
            "labels": self.labels_ and self.labels_.state(),
            "posterior": self._posterior.state(),
            "elbo_history": self.elbo_history_,
            "converged": self.converged_,
            "candidates": self._candidates,
            "n_observations": self.n_observations_,
            "lazy": self._lazy,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        posterior, labels = restored_posterior(rest.pop("kind"), rest.pop("posterior")), rest.pop("labels")
        self._adopt(posterior, labels and Labels.restored(labels, posterior.mean.shape), **rest)


def _returned(arrays: list[Array], labels: Labels | None = None) -> Any:
    """A mean alone, or with its standard deviation."""
    labelled = arrays if labels is None else labels.on_results(arrays)
    return tuple(labelled) if len(arrays) > 1 else labelled[0]
