"""One column of a table as a mode: its values as the engine's coordinates, and its kernel as a prior."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayestensor.entry.predictive.posterior import Query
from bayestensor.entry.priors import CategoricalPrior, MaternPrior, PeriodicPrior, Prior
from bayestensor.entry.priors.structural import CycleTerm, StructuralPrior, Term, TrendTerm
from bayestensor.foundations.processes.kernels import (
    Categorical,
    Cycle,
    Kernel,
    Matern,
    Periodic,
    Sum,
    Trend,
    terms_of,
)
from bayestensor.foundations.processes.sphere import western_edge, wrapped
from bayestensor.foundations.typing import Array

_DAY = timedelta(days=1)
_FIRST_LENGTHSCALE = 0.1
# Squares of distances must not overflow.
_FARTHEST = 1e100
_CALENDAR_DAYS = (1.0, 7.0, 365.2425)
_KINDS = {
    "number": ("integer", "floating", "mixed-integer-float", "decimal"),
    "datetime": ("datetime64", "datetime", "date", "period"),
    "duration": ("timedelta64", "timedelta"),
}


@dataclass(frozen=True, eq=False)
class Column:
    name: Hashable
    kind: str
    """One of "number", "datetime", "duration" and "category"."""
    sites: Array
    """The distinct values of the training rows, in order. Datetimes with a time zone are in UTC."""
    zoned: bool
    unit: float
    """What the engine calls 1: about the sites' span, or the period. In days for times and durations."""
    west: float | None = None
    """Of a longitude: where the one turn begins into which its values are brought."""
    is_latitude: bool = False
    codes: Array | None = None
    """Of categories: the engine's number for each of the `sites`, if that is not its position."""

    @classmethod
    def of(cls, name: Hashable, values: pd.Series, kernel: Kernel | None, is_longitude: bool = False) -> Self:
        """From training values without gaps; their distinct ones are enough."""
        kind = "category" if isinstance(kernel, Categorical) else kind_of(values)
        if kind == "category":
            if kernel is not None and not isinstance(kernel, Categorical):
                raise ValueError(
                    f"Column {name!r} holds categories, with no distances for a {type(kernel).__name__} "
                    "kernel. Convert it to numbers or datetimes, or give kernels by column."
                )
            distinct = sorted(
                pd.unique(values.astype(object)), key=lambda label: (isinstance(label, str), label)
            )
            return cls(name, kind, np.fromiter(distinct, object), False, 1.0)
        plain, zoned = _plain(name, kind, values)
        west = western_edge(plain) if is_longitude else None
        unscaled = cls(
            name, kind, np.unique(plain if west is None else wrapped(plain, west)), zoned, 1.0, west
        )
        if isinstance(kernel, Periodic):
            return replace(unscaled, unit=unscaled._distance(kernel.period, "period"))
        return replace(unscaled, unit=_span(unscaled.coordinates))

    @property
    def coordinates(self) -> Array:
        return (
            np.arange(len(self.sites), dtype=float) if self.kind == "category" else self._scaled(self.sites)
        )

    @property
    def domain(self) -> Array:
        return self.sites if self.kind == "category" else self.sites[[0, -1]]

    def site_of(self, values: pd.Series) -> Array:
        """For values that are among the sites."""
        small = np.min_scalar_type(len(self.sites))
        if self.kind == "category" or values.empty:
            return self._category_codes(values).astype(small)
        codes, distinct = pd.factorize(self.plain(values), sort=True)
        return np.searchsorted(self.sites, distinct).astype(small)[codes]

    def position_of(self, values: pd.Series) -> Array:
        """Any values as site numbers, which are fractions between the sites."""
        if self.kind == "category":
            return self._category_codes(values)
        return np.interp(self._scaled(self.plain(values)), self.coordinates, np.arange(len(self.sites)))

    def filled(self, values: pd.Series, sites: Array) -> pd.Series:
        """Each value once for each column of `sites` (len(values), n), whose own values fill the gaps."""
        known, filled = values.notna().to_numpy(), self.sites[sites]
        if known.any():
            own = values[known].to_numpy(object) if self.kind == "category" else self.plain(values[known])
            filled = filled.astype(np.result_type(filled, own))
            filled[known] = own[:, None]
        result = pd.Series(filled.T.ravel(), name=self.name, dtype=filled.dtype)
        return result.dt.tz_localize("UTC") if self.zoned else result

    def is_outside(self, values: pd.Series) -> Array:
        """Of the range of the training values, or not among their categories."""
        if self.kind == "category":
            return self._category_codes(values) >= len(self.sites)
        plain = self.plain(values)
        return (plain < self.sites[0]) | (plain > self.sites[-1])

    def query(self, values: pd.Series) -> Query:
        """For any values. Each category that is new gets a coordinate of its own."""
        if self.kind != "category":
            return Query(*np.unique(self.scaled(self.plain(values)), return_inverse=True))
        codes = self._category_codes(values)
        if self.codes is not None:
            codes = np.where(codes < len(self.codes), self.codes.take(codes, mode="clip"), codes)
        return Query(*np.unique(codes.astype(float), return_inverse=True))

    def scaled(self, plain: Array) -> Array:
        """Any `plain` values as the engine's coordinates."""
        with np.errstate(over="ignore"):
            return self._scaled(plain).clip(-_FARTHEST, _FARTHEST)

    def plain(self, values: pd.Series) -> Array:
        """Continuous values, as the `sites` hold them."""
        plain, zoned = _plain(self.name, self.kind, values)
        if zoned != self.zoned:
            had, has = ("a", "no") if self.zoned else ("no", "a")
            raise ValueError(
                f"Column {self.name!r} had {had} time zone in training and has {has} zone here, so the "
                "times cannot be compared. Use tz_localize to add or remove it."
            )
        return plain if self.west is None else wrapped(plain, self.west)

    def prior(self, kernel: Kernel | None) -> Prior:
        if self.kind == "category":
            return CategoricalPrior(self.coordinates, np.ones(1), np.ones(1), learns_lengthscale=False)
        if isinstance(kernel, Sum | Trend | Cycle):
            matern = Sum(terms_of(kernel)).matern
            terms = [self._term(term) for term in terms_of(kernel) if term is not matern]
            return replace(
                StructuralPrior.of(self._stationary(matern or Matern(0.5)), terms), has_matern=bool(matern)
            )
        assert not isinstance(kernel, Categorical)
        return self._stationary(kernel or Matern())

    @property
    def periods(self) -> list[float] | None:
        """The cycles to try, besides a trend, if the kernel is left open. None if it is to have neither."""
        if self.kind == "category" or self.west is not None or self.is_latitude:
            return None
        return [days / self.unit for days in _CALENDAR_DAYS if self.kind == "datetime"]

    def _stationary(self, kernel: Matern | Periodic) -> Any:
        given = kernel.lengthscale
        lengthscale = np.array([_FIRST_LENGTHSCALE])
        if given is not None:
            each = given if isinstance(given, tuple | list | np.ndarray) else [given]
            lengthscale = np.array([self._distance(one, "lengthscale") for one in each]) / self.unit
        if isinstance(kernel, Periodic):
            return PeriodicPrior(self.coordinates, np.ones(1), lengthscale, given is None)
        return MaternPrior(
            self.coordinates, np.ones(1), lengthscale, given is None, kernel.nu or 0.5, not kernel.nu
        )

    def _term(self, kernel: Trend | Cycle | Periodic) -> Term:
        term: Term = TrendTerm.started(self.coordinates)
        if not isinstance(kernel, Trend):
            period = self._distance(kernel.period, "period") / self.unit
            term = CycleTerm.started(self.coordinates, period, int(getattr(kernel, "harmonics", 0) or 0))
        if kernel.lengthscale is None and not isinstance(kernel, Periodic):
            return term
        given = (
            np.inf
            if isinstance(kernel, Periodic)
            else self._distance(kernel.lengthscale, "lengthscale") / self.unit
        )
        return replace(
            term, lengthscale=np.array([min(given, term.lengthscale_range()[1])]), learns_lengthscale=False
        )

    def kernel(self, prior: Prior, order: Array) -> Kernel:
        """A fitted prior in this column's units, with its length scales in the components' `order`."""
        lengthscale = tuple(map(self._in_own_units, prior.lengthscale[order]))
        if isinstance(prior, StructuralPrior):
            terms = [self._fitted_term(term, order) for term in prior.terms if term.variance.any()]
            if terms:
                return Sum((*[Matern(prior.nu, lengthscale)] * prior.has_matern, *terms))
        if isinstance(prior, MaternPrior):
            return Matern(prior.nu, lengthscale)
        return (
            Periodic(self._in_own_units(1.0), lengthscale)
            if isinstance(prior, PeriodicPrior)
            else Categorical()
        )

    def _fitted_term(self, term: Term, order: Array) -> Trend | Cycle:
        """With the length scale of the first component that has it."""
        lengthscale = self._in_own_units(term.lengthscale[order][term.variance[order] > 0][0])
        if isinstance(term, CycleTerm):
            return Cycle(self._in_own_units(term.period), lengthscale, term.harmonics)
        return Trend(lengthscale)

    def _scaled(self, plain: Array) -> Array:
        offsets = plain - self.sites[0]
        return (offsets if self.kind == "number" else offsets / np.timedelta64(1, "D")) / self.unit

    def _category_codes(self, values: pd.Series) -> Array:
        codes, distinct = pd.factorize(values)
        known = {label: code for code, label in enumerate(self.sites)}
        as_text = {str(label) for label in known}
        for label in distinct:
            if label not in known and str(label) in as_text:
                raise ValueError(
                    f"Column {self.name!r} has {label!r} here, a {type(label).__name__}, but another type in "
                    "training. Convert it, or it would count as a new category."
                )
        return np.array([known.setdefault(label, len(known)) for label in distinct], np.intp)[codes]

    def _distance(self, value: Any, what: str) -> float:
        if isinstance(value, str | timedelta | np.timedelta64) and self.kind != "number":
            value = (value if isinstance(value, timedelta) else pd.Timedelta(value)) / _DAY
        if isinstance(value, np.timedelta64) or not (isinstance(value, Real) and 0 < float(value) < np.inf):
            expected = "number" if self.kind == "number" else "time span or number of days"
            raise ValueError(
                f"The {what} of column {self.name!r} must be a positive {expected}, not {value!r}."
            )
        return float(value)

    def _in_own_units(self, distance: float) -> float | timedelta:
        own = float(distance * self.unit)
        return own if self.kind == "number" else timedelta(days=min(own, timedelta.max.days))


def _span(coordinates: Array) -> float:
    """From the inner nine tenths of the sites, so that a wild coordinate does not squeeze the others."""
    last = len(coordinates) - 1
    outer = -(-last // 20) if last > 2 else 0
    return float(coordinates[last - outer] - coordinates[outer]) * last / max(last - 2 * outer, 1) or 1.0


def kind_of(values: pd.Series) -> str:
    found = pd.api.types.infer_dtype(values)
    for kind, names in _KINDS.items():
        if found in names:
            return kind
    if found in ("string", "boolean", "categorical", "bytes"):
        return "category"
    if found == "complex":
        raise ValueError(f"Complex data not supported, in column {values.name!r}.")
    types = ", ".join(sorted({type(value).__name__ for value in values}))
    raise TypeError(
        f"Column {values.name!r} holds values of type {types}. Each value of this argument must be a string, "
        "a number or a datetime, with one kind in each column."
    )


def _plain(name: Hashable, kind: str, values: pd.Series) -> tuple[Array, bool]:
    """Floats, or NumPy times in UTC; and whether they had a time zone."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    found = kind_of(values)
    if found != kind and not (found == "category" and kind == "datetime"):
        raise ValueError(f"Column {name!r} held a {kind} in each training row, but holds a {found} here.")
    if kind == "number":
        numbers = values.to_numpy(float)
        if count := np.count_nonzero(np.isinf(numbers)):
            raise ValueError(f"Column {name!r} contains infinity in {count} rows. Drop those rows.")
        return numbers, False
    if kind == "duration":
        return pd.to_timedelta(values).to_numpy(), False
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    try:
        times = pd.to_datetime(values, format="ISO8601")
    except ValueError as error:
        raise ValueError(
            f"Column {name!r} needs datetimes of one time zone, or text like 2020-01-31."
        ) from error
    zoned = times.dt.tz is not None
    return (times.dt.tz_convert(None) if zoned else times).to_numpy(), zoned
