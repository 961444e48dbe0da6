"""`BayesianCP`: the components of an array, such as pure spectra and their concentrations."""

from __future__ import annotations  # Public signatures name types that are imported late.

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayestensor.dense.cp.fit import Request, fit_cp
from bayestensor.dense.cp.predictive.errors import leverages
from bayestensor.dense.cp.predictive.posterior import CPPosterior
from bayestensor.dense.cp.selection.candidates import Candidate
from bayestensor.estimators.arrays import checks
from bayestensor.estimators.arrays.base import ArrayModel, unlabelled
from bayestensor.estimators.arrays.cp import inputs
from bayestensor.estimators.arrays.cp.slices import ComponentSlices
from bayestensor.estimators.arrays.slices import SliceStack
from bayestensor.estimators.limits import check_count, check_limits
from bayestensor.estimators.progress import progress_line
from bayestensor.foundations.typing import Array, Seed

if TYPE_CHECKING:
    import pandas as pd


class BayesianCP(ArrayModel[CPPosterior]):
    """A CP (PARAFAC) decomposition with its number of components chosen by the data, and error bars.

    Parameters
    ----------
    ranks : "auto" or int
        The number of components. "auto" keeps those that can be interpreted, not those that best fill gaps.
    nonnegative : "auto", bool or sequence of axes
        The axes whose loadings cannot be negative. "auto" is all of them if the data is non-negative but
        for its noise, and otherwise none.
    noise : "auto" or "uniform"
        With "auto", the level varies by slice, position and signal where the data shows it, so that scatter
        needs no mask; outlying cells are set aside; and the error bars allow for residuals that are related.
        "uniform" is white noise of one level, and much the faster.
    sample_axis : int or name
        The axis whose slices are the samples, which the split-half test deals out.
    max_rank : int, optional
        Caps the automatic number of components, and warns when it binds. By default 30.
    tol : float
        Sweeps stop when the ELBO rises by less than this for each parameter.
    max_iter : int
        The most sweeps of one fit.
    random_state : int or Generator, optional
    progress : "auto" or bool
        Whether to show a progress line; "auto" does so for long work in a terminal or notebook.

    Attributes
    ----------
    weights_ : array
        The size of each component, the largest first.
    factors_ : list of arrays
        The loadings of each axis, `(n, rank)` with unit columns. `(weights_, factors_)` is a CP tensor as
        TensorLy and TLViz take it.
    ranks_, shape_ : tuple of int
    nonnegative_ : tuple of int
        The axes that were kept non-negative.
    sample_axis_ : int
    candidates_ : DataFrame
        The evidence on each number of components that was tried.
    noise_std_, elbo_ : float
        In the data's units.
    elbo_history_ : array
    n_parameters_, n_observations_, n_outliers_ : int
    converged_ : bool
    dims_, coords_, labels_
        Of a fitted DataArray: its dimension names, their coordinates, and all its labels. Otherwise None.

    Examples
    --------
    >>> import bayestensor as bt
    >>> spectra, truth = bt.datasets.fluorescence(n_components=3, random_state=0)
    >>> model = bt.BayesianCP(random_state=0).fit(spectra)
    >>> model.ranks_
    (3,)
    >>> emission, std = model.factor("emission", return_std=True)
    """

    def __init__(
        self,
        ranks: Any = "auto",
        *,
        nonnegative: Any = "auto",
        noise: str = "auto",
        sample_axis: Any = 0,
        max_rank: int | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Seed = None,
        progress: bool | str = "auto",
    ) -> None:
        self.ranks = ranks
        self.nonnegative = nonnegative
        self.noise = noise
        self.sample_axis = sample_axis
        self.max_rank = max_rank
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit an array of three or more modes, in which NaN or a mask marks a missing cell.

        It may be NumPy, xarray, memmap, Zarr, HDF5, Dask, any array API library's, or a `Train`.
        """
        array, labels = unlabelled(X)
        shape, dims = inputs.checked_shape(array.shape), labels.dims if labels else ()
        check_limits(self.tol, self.max_iter, self.max_rank)
        checks.check_noise_model(self.noise)
        rank, max_rank = inputs.checked_rank(self.ranks, self.max_rank, shape)
        nonnegative = inputs.checked_nonnegative(self.nonnegative, dims, len(shape))
        sample_axis = checks.axis_number(self.sample_axis, dims, len(shape), "sample_axis")

        rng, learns_noise = np.random.default_rng(self.random_state), self.noise == "auto"
        with progress_line(self.progress, "BayesianCP") as report:
            data, left_out, record, n_observed, is_lazy = inputs.opened(array, learns_noise)
            request = Request(
                rank, max_rank, nonnegative, learns_noise, sample_axis, self.tol, self.max_iter, rng, report
            )
            with data.source.in_use():
                outcome = left_out.put_back(fit_cp(data, request))
        self._adopt_array(
            outcome.posterior,
            outcome.noise,
            replace(record, outliers=outcome.outliers),
            labels,
            elbo_history=outcome.elbo_history,
            converged=outcome.converged,
            n_observations=n_observed,
            lazy=is_lazy,
        )
        self._adopt_components(outcome.candidates, sample_axis, is_white=not learns_noise)
        if rank is None and self.ranks_[0] == (self.max_rank or inputs.MOST_COMPONENTS):
            message = (
                f"The number of components reached max_rank={max_rank}. The data may hold more: raise it."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        if not outcome.converged:
            message = f"The ELBO was still rising after max_iter={self.max_iter} sweeps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def candidates_(self) -> pd.DataFrame:
        import pandas as pd

        check_is_fitted(self)
        return pd.DataFrame(self._candidates, columns=Candidate._fields).assign(
            chosen=lambda table: table["rank"] == self.ranks_[0]
        )

    def factor(self, axis: Any, return_std: bool = False, *, scaled: bool = False) -> Any:
        """One axis's loadings `(n, rank)` with the caller's labels, and on request their standard deviations.

        The columns have unit length. With `scaled` they are multiplied by `weights_`, which gives the scores
        of the fitted slices, and the error bars include the doubt in those weights.
        """
        axis = self._axis(axis)
        scale, name = (self.weights_, "scores") if scaled else (1.0, "loadings")
        arrays = [self.factors_[axis] * scale]
        if return_std:
            errors = self._posterior.errors
            arrays.append((errors.scores if scaled else errors.loadings)[axis] * scale)
        arrays = [
            self._along(axis, array, name + end) for array, end in zip(arrays, ("", "_std"), strict=False)
        ]
        return tuple(arrays) if return_std else arrays[0]

    def scores(self, X: Any, axis: Any = 0, return_std: bool = False) -> Any:
        """The amount of each component in new slices, a row each, and on request its standard deviation.

        They are on the scale of `weights_ * factors_[axis]`. `X` is as for `transform`.
        """
        return self._new_slices(X, axis).scores(with_std=return_std)

    def leverage(self, axis: Any = 0) -> Any:
        """Each fitted slice's pull on the model, from 0 to 1. They add up to the number of components."""
        axis = self._axis(axis)
        return self._along(axis, leverages(self.factors_[axis]), "leverage")

    def quantify(self, X: Any, known: Any, axis: Any = 0) -> tuple[Any, Any]:
        """`(mean, std)` of the concentrations in the new slices `X`, calibrated on the fitted ones.

        Parameters
        ----------
        X : array
            As for `transform`.
        known : array, DataFrame, Series or DataArray
            A row for each fitted slice and a column for each analyte, with NaN where it is not known.
            Labelled rows are matched to the coordinate of a labelled fit, and may then leave slices out.
        axis : int or name

        Returns
        -------
        mean, std
            A row for each new slice, of the same kind as `known`.
        """
        return self._new_slices(X, axis).concentrations(known)

    def sample(self, n: int = 1, random_state: Seed = None) -> list[tuple[Array, list[Array]]]:
        """`n` posterior draws of the signal, each as `(weights, factors)`.

        They vary as the signal does, and not by the trades between components that leave it unchanged: for
        those, see `factor`. Without `random_state`, the estimator's own seeds them.
        """
        check_is_fitted(self)
        check_count("n", n)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        return [(self.weights_.copy(), self._posterior.draw(rng)) for _ in range(n)]

    def _new_slices(self, X: Any, axis: Any) -> ComponentSlices:
        check_is_fitted(self)
        stack = SliceStack(self.shape_, self.labels_, X, axis)
        if self.unobserved_ is not None and self.unobserved_.shape[stack.axis] == 1:
            # Zeros where the fit had nothing are the same mask again.
            stack.observed = stack.observed & ~(self.unobserved_ & (stack.values == 0))
        return ComponentSlices(self._posterior, self.noise_, self.labels_, stack, self._is_white)

    def _axis(self, axis: Any) -> int:
        check_is_fitted(self)
        return checks.axis_number(axis, self.dims_ or (), len(self.shape_), "axis")

    def _along(self, axis: int, values: Array, name: str) -> Any:
        if self.labels_ is None:
            return values
        return self.labels_.by_position(axis, values, name, *["component"][: values.ndim - 1])

    def _adopt_components(self, candidates: list[Candidate], sample_axis: int, *, is_white: bool) -> None:
        posterior = self._posterior
        self._candidates, self._is_white, self.sample_axis_ = candidates, is_white, sample_axis
        self.weights_, self.factors_ = (
            posterior.sizes * posterior.unit,
            [each.copy() for each in posterior.factors],
        )
        self.ranks_ = (len(self.weights_),)
        self.nonnegative_ = tuple(axis for axis, holds in enumerate(posterior.nonnegative) if holds)
        self.n_parameters_ = len(self.weights_) * (sum(self.shape_) - len(self.shape_) + 1)

    def _fitted_state(self) -> dict[str, Any]:
        """The saved state, beside the keys that both models of arrays have.

        - `posterior`: `unit`, `sizes`, `factors`, `covariances`, `size_covariance`, `nonnegative`,
          `noise_std`, and `errors` with `loadings`, `scores` and `mixings`.
        - `candidates`: the rows of `candidates_`.
        - `sample_axis`: its number.
        - `is_white`: whether the noise was declared uniform.
        """
        return {
            **self._array_state(),
            "posterior": self._posterior.state(),
            "candidates": list(map(tuple, self._candidates)),
            "sample_axis": self.sample_axis_,
            "is_white": self._is_white,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._restore_array(CPPosterior.restored(state["posterior"]), state)
        candidates = [Candidate(*row) for row in state["candidates"]]
        self._adopt_components(candidates, self._axis(state["sample_axis"]), is_white=state["is_white"])
