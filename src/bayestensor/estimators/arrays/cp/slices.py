"""New slices for fitted components: their scores and concentrations, in the caller's axes and labels."""

from typing import Any

import numpy as np

from bayestensor.dense.cp.predictive.calibration import calibrated
from bayestensor.dense.cp.predictive.new_slices import ScoredSlices
from bayestensor.dense.cp.predictive.posterior import CPPosterior
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.estimators.arrays.labels import Labels, is_labelled
from bayestensor.estimators.arrays.slices import SliceStack
from bayestensor.foundations.typing import Array


class ComponentSlices:
    def __init__(
        self,
        posterior: CPPosterior,
        noise: NoiseModel,
        labels: Labels | None,
        stack: SliceStack,
        is_white: bool,
    ) -> None:
        self.posterior, self.noise, self.labels, self.stack = posterior, noise, labels, stack
        self.scored = ScoredSlices(posterior, noise, stack.axis, stack.values, stack.observed, is_white)

    def denoised(self, *, with_std: bool, include_noise: bool) -> Any:
        arrays = [self.scored.signal]
        if with_std:
            noise = self.noise.for_new_slices(self.stack.axis).block_std(arrays[0])
            arrays.append(np.hypot(self.scored.signal_std(), noise * include_noise))
        return self.stack.like_given(arrays)

    def misfit(self) -> Any:
        return self.stack.misfit(self.scored.signal, self.noise)

    def scores(self, *, with_std: bool) -> Any:
        weights = self.posterior.sizes * self.posterior.unit
        mean = self.stack.by_slice(self.scored.rows * weights, "scores", "component")
        if not with_std:
            return mean
        return mean, self.stack.by_slice(self.scored.row_std() * weights, "scores_std", "component")

    def concentrations(self, known: Any) -> tuple[Any, Any]:
        import pandas as pd

        axis = self.stack.axis
        is_pandas = isinstance(known, pd.DataFrame | pd.Series)
        if is_labelled(known) and self.labels is not None and self.labels.dims[axis] in known.dims:
            known = known.transpose(self.labels.dims[axis], ...)
        table = self._checked(known.to_pandas() if is_labelled(known) else known)
        fitted = self.posterior.factors[axis], self.posterior.errors.scores[axis] ** 2
        new = self.scored.rows, self.scored.own_variances
        columns = [calibrated(column, *fitted, *new) for column in table.T]
        results = [
            np.column_stack(parts) if np.ndim(known) == 2 else parts[0]
            for parts in zip(*columns, strict=True)
        ]
        if is_pandas:
            labels = self.stack.labels
            index = (
                None
                if labels is None or self.stack.is_single
                else labels.coords.indexes.get(labels.dims[axis])
            )
            kind = {"columns": known.columns} if known.ndim == 2 else {"name": known.name}
            mean, std = (type(known)(values, index=index, **kind) for values in results)
        elif is_labelled(known):
            names, analytes = ("concentration", "concentration_std"), known.dims[1:]
            mean, std = (self.stack.by_slice(*pair, *analytes) for pair in zip(results, names, strict=True))
            if is_labelled(mean):
                coords = {dim: known[dim] for dim in analytes if dim in known.coords}
                mean, std = mean.assign_coords(coords), std.assign_coords(coords)
        else:
            mean, std = results
        return mean, std

    def _checked(self, known: Any) -> Array:
        """`(fitted slices, analytes)`."""
        import pandas as pd

        size, labels = self.posterior.shape[self.stack.axis], self.labels
        index = None if labels is None else labels.coords.indexes.get(labels.dims[self.stack.axis])
        is_keyed = isinstance(known, pd.DataFrame | pd.Series) and not known.index.equals(pd.RangeIndex(size))
        if is_keyed and index is not None and not known.index.equals(index):
            strangers = known.index[~known.index.isin(index) | known.index.duplicated()]
            if len(strangers):
                raise ValueError(
                    f"known has a row {strangers[0]!r} that is repeated, or is not among the fitted slices "
                    f"({index[0]!r}, …). Label its rows alike, or pass a plain array to match by position."
                )
            known = known.reindex(index)
        try:
            table = np.asarray(known, dtype=float)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"known must hold numbers only, with NaN where one is not known: {error}"
            ) from None
        if table.ndim not in (1, 2) or len(table) != size or not table.size:
            raise ValueError(
                f"known needs a row for each of the {size} fitted slices, with NaN for what is not known, "
                f"but has shape {table.shape}."
            )
        table = table.reshape(size, -1)
        if np.isinf(table).any():
            raise ValueError("known holds infinite values. Use NaN where a concentration is not known.")
        for number, column in enumerate(table.T):
            if np.count_nonzero(~np.isnan(column)) < 2 or not np.nan_to_num(column).any():
                name = known.columns[number] if isinstance(known, pd.DataFrame) else number
                raise ValueError(
                    f"A calibration needs two or more known values, not all zero, and column {name!r} "
                    "of known lacks them."
                )
        return table
