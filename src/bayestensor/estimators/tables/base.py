"""What the three functional estimators share: everything but their form."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bayestensor.entry import fit as engine
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings
from bayestensor.estimators.base import Model
from bayestensor.estimators.limits import check_count, check_limits
from bayestensor.estimators.progress import progress_line
from bayestensor.estimators.tables import forms
from bayestensor.estimators.tables import state as functional_state
from bayestensor.estimators.tables.answers import factors
from bayestensor.estimators.tables.answers.aggregates import aggregated
from bayestensor.estimators.tables.answers.distribution import Distribution
from bayestensor.estimators.tables.answers.fields import field_summary
from bayestensor.estimators.tables.answers.predictor import Predictor, Question
from bayestensor.estimators.tables.data import frames, inputs
from bayestensor.estimators.tables.data.training import Request
from bayestensor.estimators.tables.modes.naming import position_of
from bayestensor.estimators.tables.modes.places import on_sphere
from bayestensor.estimators.tables.problems import posed
from bayestensor.estimators.tables.state import Fitted
from bayestensor.estimators.tables.warnings import warn_of_fit
from bayestensor.foundations.runtime.threads import borrowed_threads
from bayestensor.foundations.typing import Array, Seed


class FunctionalModel(RegressorMixin, Model):
    _form_type: ClassVar[type[Form]]

    def __init__(
        self,
        ranks: Any = "auto",
        *,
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
        self.ranks = ranks
        self.kernels = kernels
        self.field = field
        self.likelihood = likelihood
        self.noise_by = noise_by
        self.keep_outliers = keep_outliers
        self.max_rank = max_rank
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, censored: Any = None) -> Self:
        """Fit readings `y` at the coordinates `X`.

        Parameters
        ----------
        X : DataFrame, 2-D array, DataArray, Dask DataFrame, or the path of Parquet files
            One column for each mode. Numbers and datetimes are continuous; strings, booleans and categoricals
            are discrete. A DataArray comes alone: its dimensions are the modes and its cells the readings.
            A missing coordinate (NaN) is averaged over.
        y : 1-D array, or the name of a column of `X`
            Or several targets: a table, or a list of names. NaN marks one that was not measured.
        sample_weight : 1-D array, or the name of a column of `X`, optional
            A weight of 2 counts a row twice.
        censored : like `y`, optional
            True where the value lies below `y`, a detection limit; or −1, 0, +1 for below, at and above.
        """
        check_limits(self.tol, self.max_iter, self.max_rank)
        if not (
            isinstance(self.field, bool | np.bool_) or (isinstance(self.field, str) and self.field == "auto")
        ):
            raise ValueError(f"field must be 'auto', True or False, not {self.field!r}.")
        request = Request(self.kernels, self.likelihood)
        training = inputs.training_set(X, y, sample_weight, censored, request)
        plan = training.plan
        names = [column.name for column in plan.columns]
        form = self._checked_form(names)
        apart = self._apart(form)
        if plan.n_latents > 1:
            form = forms.with_target_mode(form, plan.n_latents)
        finds_noise = isinstance(self.noise_by, str) and self.noise_by == "auto" and "auto" not in names
        options = engine.Options(
            isinstance(self.ranks, str),
            self._chooses_order(),
            None if isinstance(self.field, str) else bool(self.field),
            self.keep_outliers,
            finds_noise,
        )
        with progress_line(self.progress, type(self).__name__) as report, borrowed_threads():
            layout, problem = posed(training, self.kernels, apart, None if finds_noise else self.noise_by)
            form = layout.by_mode(form)
            forms.check_sizes(form, problem.priors, layout)
            rng = np.random.default_rng(0 if self.random_state is None else self.random_state)
            settings = Settings(self.tol, self.max_iter, self.max_rank, rng, report)
            result = engine.fitted(problem, form, options, settings)
        layout = layout.keeping(result.modes)
        counts = plan.counts.rows, training.n_incomplete(layout.used_names), plan.counts.censored
        fitted = Fitted(
            layout,
            plan.targets(result.targets),
            plan.kept_donors,
            result.posterior,
            result.components,
            result.history,
            result.converged,
            dict(zip(functional_state.COUNTS, map(int, counts), strict=True)),
            result.n_outliers,
            result.outlier_limit,
        )
        self._restore(functional_state.encoded(fitted))
        warn_of_fit(self, result.limited, result.flat)
        return self

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The mean of a new measurement at any coordinates, and on request its standard deviation.

        With several targets, this and the other answers have a column for each.

        Parameters
        ----------
        X : DataFrame, 2-D array, xarray object, Dask DataFrame, or the path of Parquet files
            Columns are found by name, and idle ones may be absent. An xarray object stands for the grid of
            its coordinates and gives DataArrays; Dask and Parquet give lazy Series.
        include_noise : bool
            Whether the standard deviation is that of a new measurement, or of the signal alone.
        """

        def moments(new: Distribution) -> list[Array]:
            return list(new.moments(include_noise)) if return_std else [new.mean]

        answers = self._answer(X, moments, ["mean", "std"][: 1 + return_std], mean_only=not return_std)
        return tuple(answers) if return_std else answers[0]

    def predict_grid(
        self, coordinates: Mapping[Hashable, Any], return_std: bool = False, **options: Any
    ) -> Any:
        """`predict` at every combination of `{column: values}`, as DataArrays. One value fixes its column."""
        import xarray as xr

        return self.predict(xr.Dataset(coords=coordinates), return_std, **options)

    def predict_interval(self, X: Any, level: float = 0.9, *, include_noise: bool = True) -> tuple[Any, Any]:
        """The ends of the central interval that holds a new measurement with this probability.

        For an angle it runs from the first to the second in rising degrees, and may pass through north.
        """
        _check_probability("level", level)
        lower, upper = self._answer(
            X, lambda new: list(new.interval(level, include_noise)), ["lower", "upper"]
        )
        return lower, upper

    def predict_quantile(self, X: Any, q: Any) -> Any:
        """The value that a new measurement stays at or below with probability `q`.

        Several probabilities add a last axis.
        """
        probabilities = np.ravel(q).tolist()
        for each in probabilities or [q]:
            _check_probability("q", each)
        labels = [f"quantile {k}" for k in range(len(probabilities))]
        answers = self._answer(X, lambda new: list(map(new.quantile, probabilities)), labels)
        return inputs.side_by_side(answers, "quantile", probabilities) if np.ndim(q) else answers[0]

    def exceedance(self, X: Any, threshold: Any) -> Any:
        """The probability that a new measurement lies above the threshold.

        Parameters
        ----------
        threshold : a number, or one for each row
            With several targets, whatever broadcasts to (rows, targets).
        """
        check_is_fitted(self)
        n_targets, limits = len(self.target_names_), np.asarray(threshold, float)
        limits = limits[:, None] if limits.ndim == 1 and n_targets == 1 else np.atleast_2d(limits)
        n_rows = 1 if len(limits) == 1 or inputs.is_partitioned(X) else len(frames.as_frame(X))
        if np.isnan(limits).any() or limits.shape not in product((1, n_rows), (1, n_targets)):
            each = "row" if n_targets == 1 else f"of the {n_targets} targets"
            raise ValueError(f"threshold must be a number, or one for each {each}, without NaN.")
        return self._answer(X, lambda new: [new.exceedance(new.own(limits))], ["exceedance"])[0]

    def aggregate(
        self, X: Any, by: Any = None, weights: Any = None, level: float = 0.9, random_state: Seed = None
    ) -> pd.DataFrame:
        """The mean of new measurements over each group of rows, with an error bar that knows how they covary.

        Parameters
        ----------
        X : DataFrame or 2-D array
        by : whatever `DataFrame.groupby` takes, optional
            Such as the name of any column of `X`, a label for each row, or a `pandas.Grouper`.
        weights : one number for each row, or the name of a column of `X`, optional

        Returns
        -------
        DataFrame
            A row for each group: `mean`, `std`, `lower` and `upper`; with several targets, under each name.
        """
        check_is_fitted(self)
        _check_probability("level", level)
        if inputs.is_partitioned(X):
            raise TypeError(
                "aggregate needs its rows in memory, since they are drawn jointly. Compute them first."
            )
        frame, rng = frames.as_frame(X), self._rng(random_state, 0)
        with borrowed_threads():
            return aggregated(self._predictor, frame, self._selected(frame), by, weights, level, rng)

    def log_predictive_density(self, X: Any, y: Any, *, censored: Any = None) -> Array:
        """The log density of each measurement `y` at its row of `X`, in the target's own units.

        For a count, a 0 or 1, a zero of a positive target and a censored value it is the log probability.
        """
        frame, values, codes = self._measurements(X, y, censored)
        (densities,) = self._answer(
            frame, lambda new: [new.log_density(new.own(values), new.own(codes))], ["density"]
        )
        return np.where(np.isnan(values).reshape(densities.shape), np.nan, densities)

    def outliers(self, X: Any, y: Any) -> Array:
        """Which measurements `y` lie as far from the model as those that the fit left out, if any."""
        frame, values, _ = self._measurements(X, y, None)
        (distances,) = self._answer(frame, lambda new: [new.distance(new.own(values))], ["distance"])
        return distances > self._fitted.outlier_limit

    def outside(self, X: Any) -> Array:
        """Which rows have a coordinate beyond the range of the training rows, or a new category.

        Idle columns do not count.
        """
        frame = self._selected(X)
        found = np.zeros(len(frame), bool)
        for column in self._fitted.layout.own_columns:
            if column.name in self.idle_columns_:
                continue
            if (known := frame[column.name].notna().to_numpy()).any():
                found[known] |= column.is_outside(frame[column.name][known])
        return found

    def factor(self, column: Hashable, at: Any = None, return_std: bool = False) -> Any:
        """A mode's latent functions, one column for each component, the most important first.

        Each has unit root mean square over the training rows, and its largest value there is positive.
        Those of an idle column are 1 everywhere.

        Parameters
        ----------
        column : name or number
            Or `place_`, or any of its columns, for the functions of the place.
        at : values of that column, or a table of the place's columns, optional
            By default the distinct training values: `sites_[column]`, or `places_`.
        """
        check_is_fitted(self)
        functions = factors.of_column(self._fitted, column, at)
        return (functions.mean, functions.std) if return_std else functions.mean

    def sample(self, X: Any, n: int = 1, random_state: Seed = None, *, include_noise: bool = False) -> Array:
        """`n` joint posterior draws, `(n, len(X))`. Without `random_state`, the model's own.

        They are of the signal, which is the mean of all measurements at a row; or else of measurements.
        """
        check_count("n", n)
        frame = self._selected(X)
        with borrowed_threads():
            draws = self._predictor.sample(frame, n, self._rng(random_state, None), include_noise)
        return draws[0] if len(draws) == 1 else np.stack(draws, axis=-1)

    def of_target(self, target: Hashable) -> Self:
        """The same fit, answering for one of its targets, as the plots need. Saving it saves them all."""
        check_is_fitted(self)
        names = self.target_names_
        if target not in names and target not in range(len(names)):
            raise ValueError(f"The model has no target {target!r}. Its targets are {names}.")
        view, number = copy(self), self._predictor.chosen[position_of(target, names, "target")]
        view._answer_for(replace(self._predictor, chosen=[number]))
        return view

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def _n_ranks(self, n_columns: int) -> int:
        raise NotImplementedError

    def _chooses_order(self) -> bool:
        return False

    def _apart(self, form: Form) -> Sequence[int]:
        """A number for each column. Those that the user's ranks or order tell apart have different ones."""
        return [0] * form.n_modes

    def _checked_form(self, names: list[Hashable]) -> Form:
        return forms.at_ranks(self._form_type, self.ranks, self._n_ranks(len(names)), len(names))

    def _answer(self, X: Any, question: Question, labels: list[str], mean_only: bool = False) -> list[Any]:
        """The question's arrays, in the kind of table that `X` is."""
        check_is_fitted(self)

        def answered(frame: Any) -> list[Array]:
            with borrowed_threads():
                return self._predictor.answers(self._selected(frame), question, mean_only)

        names, columns = self.target_names_, (list(self.sites_), self.idle_columns_)
        if len(names) == 1:
            return inputs.answers(X, *columns, answered, labels)
        parts = inputs.answers(X, *columns, answered, list(map(str, product(names, labels))))
        return [inputs.side_by_side(parts[k :: len(labels)], "target", names) for k in range(len(labels))]

    def _selected(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return frames.selected(X, list(self.sites_), type(self).__name__, self.idle_columns_)

    def _measurements(self, X: Any, y: Any, censored: Any) -> tuple[pd.DataFrame, Array, Array]:
        frame, y, names = self._selected(X), frames.in_pandas(y), self.target_names_
        if len(names) > 1 and set(names) <= set(getattr(y, "columns", ())):
            if set(names) <= set(getattr(censored, "columns", ())):
                censored = censored[names]
            y = y[names]
        values = frames.checked_targets(y, len(frame))
        if values.shape[1] != len(names):
            raise ValueError(f"y has {values.shape[1]} columns, but the model has {len(names)} targets.")
        return frame, values, frames.checked_censoring(censored, values)

    def _rng(self, given: Seed, last_resort: Seed) -> np.random.Generator:
        seed = self.random_state if given is None else given
        return np.random.default_rng(last_resort if seed is None else seed)

    def _fitted_state(self) -> dict[str, Any]:
        return functional_state.encoded(self._fitted)

    def _answer_for(self, predictor: Predictor) -> None:
        self._predictor, targets = predictor, predictor.chosen_targets
        self.target_names_, first = [target.name for target in targets], targets[0]
        self.target_name_ = first.name if isinstance(first.name, str) else None
        self.likelihood_: Any = first.likelihood.name
        self.held_out_rmse_: dict[Any, Any] = dict(first.held_out_rmse)
        self.noise_std_: Any = first.noise_std
        if len(targets) > 1:
            self.likelihood_ = {target.name: target.likelihood.name for target in targets}
            self.held_out_rmse_ = {target.name: dict(target.held_out_rmse) for target in targets}
            self.noise_std_ = np.array([target.noise_std for target in targets])

    def _restore(self, state: dict[str, Any]) -> None:
        self._fitted = fitted = functional_state.decoded(state, self._form_type)
        posterior, layout, targets = fitted.posterior, fitted.layout, fitted.targets
        columns, first = layout.own_columns, targets[0]
        names = [column.name for column in columns]
        self._answer_for(Predictor(layout, targets, fitted.donors, posterior, list(range(len(targets)))))
        self.ranks_ = layout.by_column(posterior.form).ranks
        self.place_ = layout.place and layout.place.name
        self.places_ = layout.place and pd.DataFrame(layout.place.sites, columns=list(layout.place.name))
        sphere = on_sphere(columns)
        self.lon_lat_ = (
            tuple(names[k] for k in sphere) if sphere and {*sphere}.isdisjoint(layout.idle) else None
        )
        scale = first.latents[0].scale if first.likelihood.name == "gaussian" and len(targets) == 1 else 1.0
        self.field_ = posterior.field and field_summary(posterior.field, posterior.space, layout, scale)
        self.noise_by_ = None if posterior.noise_mode is None else layout.modes[posterior.noise_mode].name
        self.elbo_history_, self.elbo_ = fitted.history, float(fitted.history[-1])
        self.n_iter_, self.converged_ = len(fitted.history), fitted.converged
        self.n_parameters_ = (
            1 + posterior.core_mean.size + sum(part.sites.shift.size for part in posterior.latents)
        )
        self.n_observations_, self.n_incomplete_, self.n_censored_ = fitted.counts.values()
        self.n_features_in_, self.n_outliers_ = len(names), fitted.n_outliers
        self.sites_ = {column.name: column.sites for column in columns}
        self.domains_ = {column.name: column.domain for column in columns}
        self.zoned_ = {column.name: column.zoned for column in columns}
        self.kernels_ = factors.kernels(fitted)
        self.idle_columns_ = [names[k] for k in layout.idle]
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_


def _check_probability(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r}.")
