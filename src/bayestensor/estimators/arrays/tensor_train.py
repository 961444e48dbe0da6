"""`BayesianTensorTrain`: the probabilistic tensor train of an array."""

from __future__ import annotations  # Public signatures name types that are imported late.

import math
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train.fit import Request
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.shapes import count_parameters
from bayestensor.estimators.arrays import checks
from bayestensor.estimators.arrays.base import ArrayModel, unlabelled
from bayestensor.estimators.arrays.draws import GibbsResults
from bayestensor.estimators.arrays.fitting import fit_array, posterior_state, restored_posterior
from bayestensor.estimators.arrays.slices import SliceStack
from bayestensor.estimators.arrays.warnings import warn_of_ranks
from bayestensor.estimators.limits import check_count, check_limits
from bayestensor.estimators.progress import progress_line
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Seed

if TYPE_CHECKING:
    import pandas as pd

    from bayestensor.estimators.arrays.train_slices import NewSlices


class BayesianTensorTrain(GibbsResults, ArrayModel[Posterior]):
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
    noise : "auto" or "uniform"
        With "auto" the noise level may differ by slice, by position and with the signal, and single cells may
        be outliers, each where the data shows it. "uniform" is one level for all: the paper's model and ELBO.
    noise_std : float, optional
        A known and uniform noise level, instead of a learned one.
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
        In the data's units. `noise_std_` is the root mean square over the cells.
    noise_ : NoiseModel
        The levels by slice, position and signal.
    n_outliers_ : int
    outlier_cells_ : array
        `(n, M)` positions of the cells that were set aside.
    unobserved_ : array or None
        A mask, with one axis of size 1, of the fibres that were never observed.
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
        noise: str = "auto",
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
        self.noise = noise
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
        array, labels = unlabelled(X)
        order = checks.checked_order(self.order, self.ranks, len(array.shape), labels.dims if labels else ())
        ranks = checks.checked_ranks(self.ranks, array.shape, order)
        start = checks.checked_init(self.init, array.shape)
        checks.check_noise(self.noise_std, self.noise_ratio)
        checks.check_noise_model(self.noise)
        check_limits(self.tol, self.max_iter, self.max_rank)
        checks.check_inference(self.inference, self.n_chains, self.n_draws)

        rng = np.random.default_rng(self.random_state)
        sampling = (self.n_chains, self.n_draws, rng) if self.inference == "gibbs" else None
        with progress_line(self.progress, "BayesianTensorTrain") as report:
            settings = Settings(
                self.tol, self.max_iter, report, self.max_rank, rng if self.init == "random" else None
            )
            known = self.noise_std, self.noise_ratio
            learns_noise = self.noise == "auto" and known == (None, None)
            request = Request(ranks, order, start, *known, learns_noise, settings, sampling)
            outcome = fit_array(array, request)
        posterior, noise, record, fit, candidates, observations, *_ = outcome
        offset = observations.count * math.log(observations.unit)
        self._adopt_array(
            posterior,
            noise,
            record,
            labels,
            elbo_history=np.array(fit.history) - offset,
            converged=fit.converged,
            n_observations=outcome.n_cells or observations.count,
            lazy=outcome.lazy,
        )
        self._adopt_train([(order, ranks, elbo - offset) for order, ranks, elbo in candidates])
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
    def candidates_(self) -> pd.DataFrame:
        import pandas as pd

        check_is_fitted(self)
        rows = [
            (order, ranks, elbo, count_parameters([self.shape_[axis] for axis in order], ranks))
            for order, ranks, elbo in self._candidates
        ]
        return pd.DataFrame(rows, columns=["order", "ranks", "elbo", "n_parameters"])

    def sample(self, n: int = 1, random_state: Seed = None) -> list[Train]:
        """`n` posterior draws of the signal. Without `random_state`, the estimator's own seeds them."""
        check_is_fitted(self)
        check_count("n", n)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        return self._posterior.draws(n, rng)

    def scores(self, X: Any, axis: Any = 0) -> Any:
        """One row for each new slice: the slice that it would have in its axis's core, flattened."""
        return self._new_slices(X, axis).scores()

    def _new_slices(self, X: Any, axis: Any) -> NewSlices:
        from bayestensor.estimators.arrays.train_slices import NewSlices

        check_is_fitted(self)
        return NewSlices(self._posterior, self.noise_, SliceStack(self.shape_, self.labels_, X, axis))

    def _adopt_train(self, candidates: list[tuple[tuple[int, ...], tuple[int, ...], float]]) -> None:
        self._candidates = candidates
        self.train_ = train = self._posterior.mean
        self.cores_, self.order_ = train.cores, train.order
        self.ranks_, self.n_parameters_ = train.ranks, train.n_parameters

    def _fitted_state(self) -> dict[str, Any]:
        return {**posterior_state(self._posterior), "candidates": self._candidates, **self._array_state()}

    def _restore(self, state: dict[str, Any]) -> None:
        self._restore_array(restored_posterior(state["kind"], state["posterior"]), state)
        self._adopt_train(state["candidates"])
