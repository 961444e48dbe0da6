"""Bayesian decompositions of readings at real-valued coordinates."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayestensor.entry import forms
from bayestensor.entry.selection.terms.relevance import suited_form
from bayestensor.estimators.tables.answers import factors
from bayestensor.estimators.tables.base import FunctionalModel
from bayestensor.estimators.tables.data.inputs import training_set
from bayestensor.estimators.tables.data.training import Request
from bayestensor.estimators.tables.modes.naming import position_of
from bayestensor.estimators.tables.problems import posed
from bayestensor.foundations.runtime.threads import borrowed_threads
from bayestensor.foundations.typing import Array, Seed


class FunctionalTucker(FunctionalModel):
    """Readings as a small core combined with a few latent functions of each column.

    Each latent function is a Gaussian process with its own length scale. This form suits up to about five
    columns that matter (Fang et al., "Functional Bayesian Tucker Decomposition for Continuous-indexed Tensor
    Data", 2024).

    Parameters
    ----------
    ranks : "auto", int, or one int for each column
        How many latent functions a column has.
    kernels : "auto", a kernel, or {column: kernel}
        From `bayestensor.kernels`. What is left open is learned. A tuple of two or three columns as a key
        joins them into a place; the coordinates of stations are joined by default.
    field : "auto" or bool
        Whether to add a local Gaussian process, for what neighbouring readings share beyond the tensor.
        "auto" keeps it where it predicts better, and False is the paper's model.
    likelihood : "auto", "gaussian", "positive", "count", "binary", "angle", or {target: one of these}
        What kind of values the target has. "auto" stays Gaussian unless another clearly predicts better.
    noise_by : "auto", a column, or None
        A column of `X` along which the noise level varies. "auto" finds one where it is clear.
    keep_outliers : bool
        Whether to fit even gross errors: readings far from all that are near them.
    max_rank : int, optional
        A cap on automatic ranks, which warns when it binds.
    tol : float
        The fit has converged when a sweep raises the ELBO by less than this per row.
    max_iter : int
        The most sweeps at any one set of ranks.
    random_state : int or Generator, optional
        Seeds the start of new components, and `sample`. Without it a fit is still repeatable.
    progress : "auto" or bool
        "auto" shows a line for long fits, in terminals and notebooks.

    Attributes
    ----------
    ranks_ : tuple of int
    kernels_ : dict
        Each column's kernel in the column's own units, with length scales in the order of `factor`.
    place_, places_ : tuple and DataFrame, or None
        The columns that are one mode, and their distinct training values.
    idle_columns_ : list
        Those of a wide table that showed no effect, and were left out. Queries need not have them.
    lon_lat_ : tuple or None
        The columns that were taken for longitude and latitude.
    field_ : DataFrame or None
        The variance of each of the field's kernels, and its range along each column, in their units.
    held_out_rmse_ : dict
        The error on what the fit held out: scattered "rows", "blocks" of neighbours, and whole "places".
    likelihood_ : str
        With several targets, this and `held_out_rmse_` are dicts by target, and `noise_std_` is an array.
    noise_by_ : column or None
    noise_std_ : float
        The noise level that held-out rows bear out; where it varies, its root mean square over the rows.
    elbo_, elbo_history_ : float, array
        The evidence lower bound, and its value after each of the final sweeps over all rows.
    n_parameters_, n_observations_, n_iter_ : int
    n_incomplete_, n_censored_ : int
        How many rows lacked a coordinate that the model uses, and how many readings were censored.
    n_outliers_ : int
        How many distinct readings were left out as gross errors.
    converged_ : bool
    sites_, domains_ : dict
        Each column's distinct training values; and its lowest and highest, or its categories.
    zoned_ : dict
        Whether each column had a time zone; its sites and domain are then in UTC.
    target_names_ : list
    target_name_ : str or None
        The first of them, if it is text.

    Examples
    --------
    >>> import bayestensor as bt
    >>> X, y, clean = bt.datasets.paper_surface(random_state=0)
    >>> model = bt.FunctionalTucker(random_state=0).fit(X, y)
    >>> model.ranks_
    (1, 1)
    >>> mean, std = model.predict(X, return_std=True)
    """

    _form_type = forms.Tucker

    def _n_ranks(self, n_columns: int) -> int:
        return n_columns

    def _apart(self, form: forms.Form) -> Sequence[int]:
        return form.ranks


class FunctionalCP(FunctionalModel):
    """Readings as a sum of products, each with one latent function of every column.

    The easiest form to read. Parameters and attributes are those of `FunctionalTucker`, except that there is
    one rank, the number of products, so that `ranks_` has one element.
    """

    _form_type = forms.CP

    @property
    def weights_(self) -> Array:
        """What multiplies each product of `loadings`, in the target's units, after any transformation.

        The signal is their sum, plus a constant and any local field. Several targets have a row each, and an
        angle one for its cosine and one for its sine.
        """
        check_is_fitted(self)
        fitted = self._fitted
        weights = np.outer(
            [each.scale for target in fitted.targets for each in target.latents], fitted.posterior.core_mean
        )
        for order, scale in fitted.components[: len(fitted.components) - fitted.layout.is_stacked]:
            weights[:, order] /= scale
        if fitted.layout.is_stacked:
            weights *= fitted.posterior.functions(
                len(fitted.components) - 1, fitted.layout.columns[-1].coordinates
            )[0]
        weights = weights[:, fitted.components[0].order]
        return weights if fitted.layout.is_stacked else weights[0]

    def loadings(self, column: Hashable, at: Any = None, return_std: bool = False) -> Any:
        """`factor` as a DataFrame with the column's values for its index, in the order of `weights_`."""
        check_is_fitted(self)
        values, *arrays, own = factors.of_column(self._fitted, column, at)
        order = np.argsort(own)[self._fitted.components[0].order]
        index = pd.MultiIndex.from_frame(values) if isinstance(values, pd.DataFrame) else pd.Index(values)
        mean, std = (pd.DataFrame(each[:, order], index).rename_axis(columns="component") for each in arrays)
        return (mean, std) if return_std else mean

    def _n_ranks(self, n_columns: int) -> int:
        return 1


class FunctionalTensorTrain(FunctionalModel):
    """Readings as a product of small matrices of latent functions, one matrix for each column.

    The form for many columns. Parameters and attributes are those of `FunctionalTucker`, except as follows.

    Parameters
    ----------
    ranks : "auto", int, or one int for each bond between neighbours in the chain
    order : "auto", "given", the columns in chain order, or None
        None means "auto" when `ranks` is, and otherwise "given".

    Attributes
    ----------
    order_ : tuple of int
        The column numbers in chain order.
    """

    _form_type = forms.TensorTrain

    def __init__(
        self,
        ranks: Any = "auto",
        *,
        order: Any = None,
        kernels: Any = "auto",
        field: bool | str = "auto",
        likelihood: Any = "auto",
        noise_by: Hashable = "auto",
        keep_outliers: bool = False,
        max_rank: int | None = None,
        tol: float = 2e-3,
        max_iter: int = 200,
        random_state: Seed = None,
        progress: bool | str = "auto",
    ) -> None:
        super().__init__(
            ranks,
            kernels=kernels,
            field=field,
            likelihood=likelihood,
            noise_by=noise_by,
            keep_outliers=keep_outliers,
            max_rank=max_rank,
            tol=tol,
            max_iter=max_iter,
            random_state=random_state,
            progress=progress,
        )
        self.order = order

    def _n_ranks(self, n_columns: int) -> int:
        return n_columns - 1

    def _checked_form(self, names: list[Hashable]) -> forms.Form:
        form = super()._checked_form(names)
        assert isinstance(form, forms.TensorTrain)
        if self.order is None or (isinstance(self.order, str) and self.order in ("auto", "given")):
            return form
        listed = np.iterable(self.order) and not isinstance(self.order, str)
        order = tuple(position_of(column, names, "order") for column in self.order) if listed else ()
        if sorted(order) != list(range(len(names))):
            raise ValueError(f"order must be 'auto', 'given', or each of {names} once, not {self.order!r}.")
        return replace(form, order=order)

    def _chooses_order(self) -> bool:
        return (
            isinstance(self.ranks, str)
            if self.order is None
            else isinstance(self.order, str) and self.order == "auto"
        )

    def _apart(self, form: forms.Form) -> Sequence[int]:
        by_column = any(np.iterable(each) and not isinstance(each, str) for each in (self.ranks, self.order))
        return range(form.n_modes) if by_column else super()._apart(form)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.order_ = self._fitted.layout.by_column(self._fitted.posterior.form).order


def suited_model(X: Any, y: Any, kernels: Any = "auto", likelihood: Any = "auto") -> type[FunctionalModel]:
    """The form for how many of this table's columns matter, and how many of those interact."""
    training = training_set(X, y, None, None, Request(kernels, likelihood))
    with borrowed_threads():
        form = suited_form(posed(training, kernels, [0] * len(training.plan.columns), None)[1])
    return next(
        kind for kind in (FunctionalTucker, FunctionalCP, FunctionalTensorTrain) if kind._form_type is form
    )
