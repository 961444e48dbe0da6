"""What the estimators of arrays share: labels, the noise, and every answer that follows from a posterior."""

import importlib.util
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayestensor.dense import results
from bayestensor.dense.noise.cells import CellRecord
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.estimators.arrays import checks, predictive
from bayestensor.estimators.arrays.labels import Labels, as_one_array, contraction, is_labelled, values_of
from bayestensor.estimators.base import Model
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.trains.train import checked_weights
from bayestensor.foundations.typing import Array


class FittedSlices(Protocol):
    def denoised(self, *, with_std: bool, include_noise: bool) -> Any: ...
    def misfit(self) -> Any: ...


class ArrayModel[Signal: results.ArrayPosterior](Model):
    """A subclass fits, hands the result to `_adopt_array`, and says how it fits new slices."""

    def reconstruct(
        self,
        return_std: bool = False,
        *,
        include_noise: bool = False,
        leave_empty: bool = False,
        lazy: bool | None = None,
    ) -> Any:
        """The denoised array in the caller's axis order, and on request each cell's standard deviation.

        `include_noise` makes that the spread of a new measurement. `leave_empty` puts NaN in the fibres that
        were never observed, such as land in a map of the sea. With `lazy` the results are Dask arrays: by
        default when the data was on disk or in Dask, and Dask is installed.
        """
        check_is_fitted(self)
        if lazy is None:
            lazy = self._lazy and importlib.util.find_spec("dask") is not None
        arrays = results.whole_array(
            self._posterior,
            with_std=return_std,
            noise=self.noise_ if include_noise else None,
            empty=self._record.unobserved if leave_empty else None,
            lazy=lazy,
        )
        return returned(arrays, self.labels_)

    def predict(self, indices: ArrayLike, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The cells at `indices`, `(n, M)` integers, and on request the spread of a new measurement there.

        If no fitted cell was negative, no prediction is.
        """
        cells = self._cells(indices)
        noise = self.noise_ if include_noise else None
        mean, *std = predictive.moments(self._posterior, noise, cells, with_std=return_std)
        return returned([self._in_range(mean), *std])

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, *, include_noise: bool = True
    ) -> tuple[Array, Array]:
        """`(lower, upper)`: the central interval that holds a new measurement with probability `level`."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        cells = self._cells(X)
        noise = self.noise_ if include_noise else None
        lower, upper = self._in_range(predictive.interval(self._posterior, noise, cells, float(level)))
        return lower, upper

    def log_predictive_density(self, X: ArrayLike, y: ArrayLike) -> Array:
        """The log density of the measurements `y` at the cells `X`, one value a row."""
        cells, values = self._cells(X), np.asarray(y, dtype=float)
        if values.shape != (len(cells),):
            raise ValueError(
                f"Give one value for each of the {len(cells)} cells; y has shape {values.shape}."
            )
        return predictive.log_density(self._posterior, self.noise_, cells, values)

    def contract(self, weights: Mapping[Any, ArrayLike], return_std: bool = False) -> Any:
        """Weighted sums of the signal over axes, `{axis: weights}`, and on request their standard deviation.

        A vector removes its axis; a matrix `(k, n)` leaves it with length k. An axis may be a dimension's
        name, and weights that are a DataArray are matched by coordinate.
        """
        check_is_fitted(self)
        by_axis, labels = contraction(weights, self.labels_, len(self.shape_))
        checked = checked_weights(by_axis, self.shape_)
        return returned(results.weighted_sums(self._posterior, checked, with_std=return_std), labels)

    def outliers(self, X: Any) -> Any:
        """A mask over the fitted array `X`, with its labels: true in the cells that were set aside."""
        check_is_fitted(self)
        X = as_one_array(X)
        dims = self.dims_ if is_labelled(X) and set(X.dims) == set(self.dims_ or ()) else None
        ordered = X if dims is None else X.transpose(*dims)
        if np.shape(ordered) != self.shape_:
            raise ValueError(f"X has shape {np.shape(ordered)}, but the fitted array has {self.shape_}.")
        require_memory(np.prod(self.shape_, dtype=float), "This mask", "outlier_cells_ lists the same cells.")
        mask = np.zeros(self.shape_, dtype=bool)
        mask[tuple(self.outlier_cells_.T)] = True
        if not is_labelled(X):
            return mask
        return Labels(ordered.dims, ordered.coords, "outlier", {}).on(mask).transpose(*X.dims)

    def transform(
        self, X: Any, axis: Any = 0, return_std: bool = False, *, include_noise: bool = False
    ) -> Any:
        """New slices along `axis`, denoised and with gaps filled, and on request their standard deviation.

        `X` has the model's shape but for any length along `axis`, or is one slice without that axis. The
        other axes are held fixed; the standard deviation allows for the doubt in them too.
        """
        return self._new_slices(X, axis).denoised(with_std=return_std, include_noise=include_noise)

    def misfit(self, X: Any, axis: Any = 0) -> Any:
        """Each new slice's root mean square residual, in noise levels: near 1 if it is like those fitted."""
        return self._new_slices(X, axis).misfit()

    def _new_slices(self, X: Any, axis: Any) -> FittedSlices:
        raise NotImplementedError

    def _cells(self, indices: ArrayLike) -> Array:
        check_is_fitted(self)
        return checks.checked_cells(indices, self.shape_, self.dims_ or ())

    def _in_range(self, values: Array) -> Array:
        return np.maximum(values, 0.0) if self._record.is_nonnegative else values

    def _adopt_array(
        self,
        posterior: Signal,
        noise: NoiseModel,
        record: CellRecord,
        labels: Labels | None,
        *,
        elbo_history: Array,
        converged: bool,
        n_observations: int,
        lazy: bool,
    ) -> None:
        """Set the fitted attributes that all models of arrays have. Everything is in the data's units."""
        self._posterior, self._record, self._lazy = posterior, record, lazy
        self.shape_, self.labels_ = posterior.shape, labels
        self.dims_: tuple[Hashable, ...] | None = labels.dims if labels else None
        self.coords_ = labels.dimension_coordinates() if labels else None
        self.noise_std_, self.noise_, self.n_outliers_ = posterior.noise_std, noise, record.n_outliers
        none = np.zeros((0, len(self.shape_)), dtype=np.intp)
        self.outlier_cells_ = none if record.outliers is None else record.outliers
        self.unobserved_, self.empty_slices_ = record.unobserved, record.empty_slices
        self.elbo_history_, self.elbo_ = elbo_history, float(elbo_history[-1])
        self.converged_, self.n_observations_ = converged, n_observations

    def _array_state(self) -> dict[str, Any]:
        """The part of the saved state that `_restore_array` takes: see docs/model-file.md."""
        return {
            "labels": self.labels_ and self.labels_.state(),
            "noise": self.noise_.state(),
            "record": self._record.state(),
            "elbo_history": self.elbo_history_,
            "converged": self.converged_,
            "n_observations": self.n_observations_,
            "lazy": self._lazy,
        }

    def _restore_array(self, posterior: Signal, state: dict[str, Any]) -> None:
        self._adopt_array(
            posterior,
            NoiseModel.restored(state["noise"], posterior.shape),
            CellRecord.restored(state["record"], posterior.shape),
            state["labels"] and Labels.restored(state["labels"], posterior.shape),
            **{key: state[key] for key in ("elbo_history", "converged", "n_observations", "lazy")},
        )


def unlabelled(X: Any) -> tuple[Any, Labels | None]:
    """What `fit` was given, checked, and its labels."""
    X = as_one_array(X)
    labels = Labels.of(X) if is_labelled(X) else None
    return checks.checked_array(X if labels is None else values_of(X)), labels


def returned(arrays: list[Array], labels: Labels | None = None) -> Any:
    """A mean alone, or with its standard deviation."""
    labelled = arrays if labels is None else labels.on_results(arrays)
    return tuple(labelled) if len(arrays) > 1 else labelled[0]
