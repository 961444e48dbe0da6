"""What the three functional estimators share: everything but their form."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayestensor.entry import fit as engine
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.inference.ascent import Settings
from bayestensor.entry.predictive.distribution import Prediction
from bayestensor.entry.predictive.posterior import Query
from bayestensor.entry.priors import Prior
from bayestensor.estimators.arrays.checks import check_count, check_limits
from bayestensor.estimators.arrays.warnings import RankWarning
from bayestensor.estimators.base import Model
from bayestensor.estimators.progress import progress_line
from bayestensor.estimators.tables import frames as tables
from bayestensor.estimators.tables import inputs as table_inputs
from bayestensor.estimators.tables import state as functional_state
from bayestensor.estimators.tables.fields import field_summary
from bayestensor.estimators.tables.layout import Layout
from bayestensor.estimators.tables.places import Place
from bayestensor.estimators.tables.state import Fitted, Target
from bayestensor.foundations.memory import require_memory
from bayestensor.foundations.threads import borrowed_threads
from bayestensor.foundations.typing import Array, Seed

_LARGEST_CORE, _LARGEST_WORK, _LARGEST_WIDTH = 5000, 200_000, 150


class FunctionalModel(RegressorMixin, Model):
    _form_type: ClassVar[type[Form]]

    def __init__(
        self,
        ranks: Any = "auto",
        *,
        kernels: Any = "auto",
        field: bool | str = "auto",
        noise_by: Hashable = None,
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
        self.noise_by = noise_by
        self.keep_outliers = keep_outliers
        self.max_rank = max_rank
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit readings `y` at the coordinates `X`.

        Parameters
        ----------
        X : DataFrame, 2-D array, DataArray, Dask DataFrame, or the path of Parquet files
            One column for each mode. Numbers and datetimes are continuous; strings, booleans and categoricals
            are discrete. A DataArray comes alone: its dimensions are the modes and its cells the readings.
        y : 1-D array, or the name of a column of `X`
        sample_weight : 1-D array, or the name of a column of `X`, optional
            A weight of 2 counts a row twice.
        """
        check_limits(self.tol, self.max_iter, self.max_rank)
        if not (
            isinstance(self.field, bool | np.bool_) or (isinstance(self.field, str) and self.field == "auto")
        ):
            raise ValueError(f"field must be 'auto', True or False, not {self.field!r}.")
        columns, name, table, n_rows = table_inputs.training_set(X, y, sample_weight, self.kernels)
        form = self._checked_form([column.name for column in columns])
        options = engine.Options(
            isinstance(self.ranks, str),
            self._chooses_order(),
            None if isinstance(self.field, str) else bool(self.field),
            self.keep_outliers,
        )
        with progress_line(self.progress, type(self).__name__) as report, borrowed_threads():
            layout, table = Layout.of(columns, table, self.kernels, self._apart(form))
            form, priors = layout.by_mode(form), layout.priors(self.kernels)
            _check_sizes(form, priors, layout)
            noise_mode = None if self.noise_by is None else layout.mode_named(self.noise_by, "noise_by")
            rng = np.random.default_rng(0 if self.random_state is None else self.random_state)
            settings = Settings(self.tol, self.max_iter, self.max_rank, rng, report)
            problems = [Problem(table, priors, noise_mode, layout.graticule)]
            del table  # The engine frees the target in its own units once it has standardised it.
            result = engine.fitted(problems.pop(), form, options, settings)
        fitted = Fitted(
            layout,
            Target(name if isinstance(name, str) else None, result.units.offset, result.units.scale),
            result.posterior,
            result.components,
            result.history,
            result.converged,
            n_rows,
            result.n_outliers,
            result.outlier_limit,
            result.held_out_errors,
        )
        self._restore(functional_state.encoded(fitted))
        self._warn(result.limited, result.flat)
        return self

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The posterior mean at any coordinates, seen or not, and on request its standard deviation.

        Parameters
        ----------
        X : DataFrame, 2-D array, xarray object, Dask DataFrame, or the path of Parquet files
            Columns are found by name. An xarray object stands for the grid of its coordinates and gives
            DataArrays; Dask and Parquet give lazy Series.
        include_noise : bool
            Whether the standard deviation is that of a new measurement, or of the signal alone.
        """

        def mean(frame: pd.DataFrame) -> list[Array]:
            with borrowed_threads():
                return [self._in_own_units(self._fitted.posterior.mean(self._queries(frame)))]

        def mean_and_std(frame: pd.DataFrame) -> list[Array]:
            mean, signal, noise, _ = self._prediction(frame)
            return [
                self._in_own_units(mean),
                self._fitted.target.scale * np.sqrt(signal + include_noise * noise),
            ]

        if return_std:
            return tuple(self._answer(X, mean_and_std, ["mean", "std"]))
        return self._answer(X, mean, ["mean"])[0]

    def predict_grid(
        self, coordinates: Mapping[Hashable, Any], return_std: bool = False, **options: Any
    ) -> Any:
        """`predict` at every combination of `{column: values}`, as DataArrays. One value fixes its column."""
        import xarray as xr

        return self.predict(xr.Dataset(coords=coordinates), return_std, **options)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """The ends of the central interval that holds a new measurement with this probability."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")

        def ends(frame: pd.DataFrame) -> list[Array]:
            prediction = self._prediction(frame)
            mean, reach = prediction.mean, self._fitted.posterior.calibration.half_width(prediction, level)
            return [self._in_own_units(mean - reach), self._in_own_units(mean + reach)]

        lower, upper = self._answer(X, ends, ["lower", "upper"])
        return lower, upper

    def log_predictive_density(self, X: Any, y: Any) -> Array:
        """The log density of each measurement `y` at its row of `X`, in the target's own units."""
        prediction = self._prediction(X)
        _, offset, scale = self._fitted.target
        target = (tables.checked_target(y, len(prediction.mean)) - offset) / scale
        return self._fitted.posterior.calibration.log_density(prediction, target) - np.log(scale)

    def outliers(self, X: Any, y: Any) -> Array:
        """Which measurements `y` lie as far from the model as those that the fit left out, if any."""
        mean = self.predict(X)
        return np.abs(tables.checked_target(y, len(mean)) - mean) > self._fitted.outlier_limit

    def factor(self, column: Hashable, at: Any = None, return_std: bool = False) -> Any:
        """A mode's latent functions, one column for each component, the most important first.

        Each has unit root mean square over the training rows, and its largest value there is positive.

        Parameters
        ----------
        column : name or number
            Or `place_`, or any of its columns, for the functions of the place.
        at : values of that column, or a table of the place's columns, optional
            By default the distinct training values: `sites_[column]`, or `places_`.
        """
        check_is_fitted(self)
        mode = self._fitted.layout.mode_named(column, "factor")
        own, (order, scale) = self._fitted.layout.modes[mode], self._fitted.components[mode]
        if isinstance(own, Place):
            if at is not None and not isinstance(at, Mapping) and np.ndim(at) != 2:
                raise ValueError(
                    f"The columns {own.name} are one place, so `at` must be a table of them all."
                )
            query = own.query(tables.selected(own.sites if at is None else at, own.name, "The place"))
        else:
            values = pd.Series(own.sites if at is None else at, name=own.name)
            tables.require_complete(values.to_frame())
            query = (own if at is not None else replace(own, zoned=False)).query(values)
        with borrowed_threads():
            mean, std = self._fitted.posterior.functions(mode, query.coordinates)
        rows = np.ix_(query.at, order)
        return (mean[rows] * scale, std[rows] * np.abs(scale)) if return_std else mean[rows] * scale

    def sample(self, X: Any, n: int = 1, random_state: Seed = None) -> Array:
        """`n` joint posterior draws of the signal, `(n, len(X))`. Without `random_state`, the model's own."""
        check_count("n", n)
        queries, form = self._queries(X), self._fitted.posterior.form
        numbers = len(queries[0].at) + sum(len(q.coordinates) * form.width(k) for k, q in enumerate(queries))
        require_memory(16 * n * numbers, f"A sample of {n} draws", "Ask for fewer draws or rows at a time.")
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        with borrowed_threads():
            return self._in_own_units(self._fitted.posterior.sample(queries, n, rng))

    def _n_ranks(self, n_columns: int) -> int:
        raise NotImplementedError

    def _chooses_order(self) -> bool:
        return False

    def _apart(self, form: Form) -> Sequence[int]:
        """A number for each column. Those that the user's ranks or order tell apart have different ones."""
        return [0] * form.n_modes

    def _checked_form(self, names: list[Hashable]) -> Form:
        """At the given ranks, or at rank 1 if they are automatic."""
        count, given = (
            self._n_ranks(len(names)),
            1 if isinstance(self.ranks, str) and self.ranks == "auto" else self.ranks,
        )
        ranks = list(given) if np.iterable(given) else [given] * max(count, 1)
        if not all(isinstance(rank, Integral) and int(rank) >= 1 for rank in ranks):
            raise ValueError(
                f"ranks must be 'auto', a positive integer, or a list of them, not {self.ranks!r}."
            )
        if self._form_type is TensorTrain and len(ranks) == count + 2 and ranks[0] == ranks[-1] == 1:
            ranks = ranks[1:-1]
        if np.iterable(given) and len(ranks) != count:
            raise ValueError(
                f"On {len(names)} columns this form takes a list of {count} for ranks, not {self.ranks}."
            )
        return self._form_type(len(names), tuple(map(int, ranks[:count])))

    def _warn(self, limited: bool, flat: bool) -> None:
        if self.n_outliers_:
            message = (
                f"Outliers were left out of the fit: {self.n_outliers_:,} of {self.n_observations_:,} "
                "readings lie far from all that are near them. If they are real, use keep_outliers=True."
            )
            warnings.warn(message, stacklevel=3)
        if limited and self.max_rank in self.ranks_:
            message = (
                f"max_rank={self.max_rank} binds: the data supports ranks above {self.ranks_}. Raise it."
            )
            warnings.warn(message, RankWarning, stacklevel=3)
        elif limited:
            message = (
                f"The ranks reached {self.ranks_}, the limit that keeps the search quick. The data supports "
                "more. Give higher ranks, or try one of the other functional forms."
            )
            warnings.warn(message, RankWarning, stacklevel=3)
        if flat:
            message = "No structure stands above the noise: the model predicts little more than the mean."
            warnings.warn(message, RankWarning, stacklevel=3)
        if not self.converged_:
            message = (
                f"The fit had not converged after max_iter={self.max_iter} sweeps. Raise it, or raise tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _answer(self, X: Any, function: table_inputs.Answer, labels: list[str]) -> list[Any]:
        check_is_fitted(self)
        return table_inputs.answers(X, list(self.sites_), function, labels)

    def _queries(self, X: Any) -> list[Query]:
        check_is_fitted(self)
        frame = tables.selected(X, list(self.sites_), type(self).__name__)
        return self._fitted.layout.queries(frame)

    def _prediction(self, X: Any) -> Prediction:
        queries = self._queries(X)
        with borrowed_threads():
            return self._fitted.posterior.predict(queries)

    def _in_own_units(self, standardised: Array) -> Array:
        return self._fitted.target.offset + self._fitted.target.scale * standardised

    def _fitted_state(self) -> dict[str, Any]:
        return functional_state.encoded(self._fitted)

    def _restore(self, state: dict[str, Any]) -> None:
        self._fitted = fitted = functional_state.decoded(state, self._form_type)
        posterior, layout, names = fitted.posterior, fitted.layout, fitted.layout.names
        self.ranks_ = layout.by_column(posterior.form).ranks
        self.place_ = layout.place and layout.place.name
        self.places_ = layout.place and pd.DataFrame(layout.place.sites, columns=list(layout.place.name))
        self.field_ = posterior.field and field_summary(
            posterior.field, posterior.space, layout, fitted.target.scale
        )
        self.held_out_rmse_ = dict(fitted.held_out_errors)
        self.elbo_history_, self.elbo_ = fitted.history, float(fitted.history[-1])
        self.n_iter_, self.converged_ = len(fitted.history), fitted.converged
        self.noise_std_ = float(fitted.target.scale * np.sqrt(posterior.calibration.noise_variance))
        self.n_parameters_ = (
            1 + posterior.core_mean.size + sum(part.sites.shift.size for part in posterior.latents)
        )
        self.n_observations_, self.n_features_in_, self.target_name_ = (
            fitted.n_rows,
            len(names),
            fitted.target.name,
        )
        self.n_outliers_ = fitted.n_outliers
        self.sites_ = {column.name: column.sites for column in layout.columns}
        self.domains_ = {column.name: column.domain for column in layout.columns}
        self.zoned_ = {column.name: column.zoned for column in layout.columns}
        self.kernels_ = {
            mode.name: mode.kernel(latent.prior, components.order)
            for mode, latent, components in zip(
                layout.modes, posterior.latents, fitted.components, strict=True
            )
        }
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_


def _check_sizes(form: Form, priors: list[Prior], layout: Layout) -> None:
    for mode, prior in enumerate(priors):
        if len(prior.lengthscale) not in (1, form.width(mode)):
            raise ValueError(
                f"The kernel of {layout.modes[mode].name!r} has {len(prior.lengthscale)} length scales. Give "
                "one, or fix the ranks and give one for each component."
            )
    core_size, width = prod(form.core_shape), max(map(form.width, range(form.n_modes)))
    if width > _LARGEST_WIDTH:
        raise ValueError(
            f"Ranks {form.ranks} give a column {width} latent functions; the limit is {_LARGEST_WIDTH}. "
            "Use lower ranks, or ranks='auto'."
        )
    if core_size > _LARGEST_CORE or form.work() > _LARGEST_WORK:
        raise ValueError(
            f"A Tucker core of ranks {form.ranks} has {core_size:,} elements, too large to fit. Use "
            "FunctionalCP or FunctionalTensorTrain, whose size grows only in step with the number of "
            "columns, or lower ranks."
        )
