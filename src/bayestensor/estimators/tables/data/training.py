"""Checked rows as the engine's entries: gaps filled from donors, and several targets stacked into one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayestensor.entry.data.blocks import marked, observed_blocks
from bayestensor.entry.data.donors import MISSING, Donors, RowSample
from bayestensor.entry.data.entries import MemoryTable, Table
from bayestensor.entry.likelihoods import LIKELIHOODS, angle
from bayestensor.entry.predictive.targets import CheckedTarget
from bayestensor.entry.selection.terms.likelihood import crosses_seam
from bayestensor.estimators.tables.data import frames
from bayestensor.estimators.tables.data.frames import CheckedRows
from bayestensor.estimators.tables.modes.columns import Column
from bayestensor.estimators.tables.modes.layout import columns_of
from bayestensor.estimators.tables.targets import Target, likelihood_names
from bayestensor.foundations.typing import Array

TARGET_MODE = "(target)"

# The points of an eight-point compass span this much.
_LEAST_ARC = 315.0
# A model whose rows had no gaps keeps only so many donors.
_FEW_DONORS = 2048


class Request(NamedTuple):
    kernels: Any
    likelihood: Any


def n_lacking(rows: CheckedRows, names: list[Hashable]) -> int:
    """How many have no value in one of these columns."""
    return int(rows.frame[names].isna().any(axis=1).sum())


class Counts(NamedTuple):
    rows: int
    incomplete: int
    censored: int
    readings: Array
    """Of each target."""

    @classmethod
    def of(cls, rows: CheckedRows) -> Self:
        return cls(
            len(rows.target),
            n_lacking(rows, list(rows.frame)),
            int(np.count_nonzero(rows.censored)),
            np.isfinite(rows.target).sum(axis=0),
        )

    def check(self, names: Sequence[Hashable]) -> None:
        if not self.rows:
            raise ValueError(
                "There is nothing to fit: the table has no rows, or all sample weights are zero."
            )
        if not self.readings.all():
            raise ValueError(
                f"The target {names[int(self.readings.argmin())]!r} has no values. Leave it out."
            )
        if self.censored == self.readings.sum():
            raise ValueError("All readings are censored, which leaves their size unknown.")


class Indexed(NamedTuple):
    """Rows by their sites."""

    sites: Array
    """(n, columns)"""
    target: Array
    weight: Array
    censored: Array

    @classmethod
    def of(cls, columns: list[Column], rows: CheckedRows) -> Self:
        sites = np.full((len(rows.target), len(columns)), MISSING, np.int32, order="F")
        for column, along in zip(columns, sites.T, strict=True):
            values = rows.frame[column.name]
            along[values.notna().to_numpy()] = column.site_of(values.dropna())
        return cls(sites, *rows[1:])

    def sample(self) -> RowSample:
        return RowSample.of(self.sites, self.target)


@dataclass(frozen=True)
class Plan:
    columns: list[Column]
    names: Sequence[Hashable]
    counts: Counts
    donors: Donors
    likelihoods: list[str]
    turn_starts: list[float | None]
    """For each target that is an angle."""

    @classmethod
    def of(
        cls,
        columns: list[Column],
        names: Sequence[Hashable],
        counts: Counts,
        sample: RowSample,
        likelihood: Any,
    ) -> Self:
        likelihoods, donors = likelihood_names(likelihood, names), donors_of(columns, sample.complete())
        starts = [
            _turn_start(name, donors, sample.sites, values)
            if name == "angle" or (name == "auto" and not counts.censored)
            else None
            for name, values in zip(likelihoods, sample.values.T, strict=True)
        ]
        return cls(columns, names, counts, donors, likelihoods, starts)

    @property
    def latent_likelihoods(self) -> list[str]:
        pairs = zip(self.likelihoods, self.turn_starts, strict=True)
        return [each for name, start in pairs for each in ([name] if start is None else ["gaussian"] * 2)]

    @property
    def n_latents(self) -> int:
        return len(self.latent_likelihoods)

    @property
    def stacked_columns(self) -> list[Column]:
        latents = Column(TARGET_MODE, "category", np.arange(self.n_latents).astype(object), False, 1.0)
        return self.columns + [latents] * (self.n_latents > 1)

    @property
    def n_sites(self) -> list[int]:
        return [len(column.sites) for column in self.stacked_columns]

    @property
    def kept_donors(self) -> Array:
        sites = self.donors.sites[: None if self.counts.incomplete else _FEW_DONORS]
        return sites.astype(np.min_scalar_type(max(self.n_sites)))

    def entries(self, rows: Indexed) -> tuple[list[Array], list[Array]]:
        """Each mode's site; and the reading, the weight and any marks."""
        sites, missing = rows.sites.copy(order="F"), rows.sites == MISSING
        if (gaps := missing.any(axis=1)).any():
            # The readings only tell rows apart, so that they do not all get one donor.
            keys = [*sites[gaps].T, np.nan_to_num(rows.target[gaps]).sum(axis=1).view(np.int64) >> 32]
            donor = self.donors.nearest(np.where(missing[gaps], np.nan, sites[gaps]), 1, keys)[:, 0]
            sites[missing] = self.donors.sites[donor][missing[gaps]]

        values, censored = self._latent_readings(rows)
        row, latent = np.nonzero(~np.isnan(values))
        index = [along[row] for along in sites.T] + [latent] * (self.n_latents > 1)
        index = [at.astype(np.min_scalar_type(size)) for at, size in zip(index, self.n_sites, strict=True)]
        parts = [values[row, latent], rows.weight[row]]
        if self.counts.incomplete or self.counts.censored:
            parts.append(marked(censored[row, latent], missing[row]))
        return index, parts

    def targets(self, checked: Sequence[CheckedTarget]) -> list[Target]:
        targets, latents = [], iter(checked)
        for name, start in zip(self.names, self.turn_starts, strict=True):
            own = next(latents)
            if start is None:
                targets.append(Target(name, [own.likelihood], None, own.noise_std, own.errors))
                continue
            sine = next(latents)
            errors = {kind: angle.spread(own.errors[kind], sine.errors.get(kind, 0.0)) for kind in own.errors}
            noise_std = angle.spread(own.noise_std, sine.noise_std)
            targets.append(Target(name, [own.likelihood, sine.likelihood], start, noise_std, errors))
        return targets

    def _latent_readings(self, rows: Indexed) -> tuple[Array, Array]:
        readings: list[Array] = []
        codes: list[Array] = []
        for k, (values, censored) in enumerate(zip(rows.target.T, rows.censored.T, strict=True)):
            kind = LIKELIHOODS.get(self.likelihoods[k], LIKELIHOODS["gaussian"])
            if kind.name in ("binary", "angle") and censored.any():
                raise ValueError(f"likelihood={kind.name!r} takes no censored values.")
            refused = ~(kind.allows(values) | np.isnan(values) | ((censored != 0) & (values >= 0)))
            if refused.any():
                raise ValueError(
                    f"likelihood={kind.name!r} needs readings that are {kind.requirement}, but "
                    f"{self.names[k] or 'y'} has {refused.sum():,} others, such as {values[refused][0]:g}."
                )
            readings += [values] if self.turn_starts[k] is None else list(angle.components(values).T)
            codes += [censored] * (len(readings) - len(codes))
        return np.column_stack(readings), np.column_stack(codes)


class Training(NamedTuple):
    plan: Plan
    table: Table
    """In the targets' own units."""
    n_lacking: Callable[[list[Hashable]], int]
    """Of its rows. It reads them again."""

    def n_incomplete(self, names: list[Hashable]) -> int:
        """How many rows have a gap in one of these columns."""
        in_all = self.plan.counts.incomplete
        return self.n_lacking(names) if in_all and len(names) < len(self.plan.columns) else in_all


def in_memory(X: Any, y: Any, sample_weight: Any, censored: Any, request: Request) -> Training:
    X, y, sample_weight, censored = frames.split_off_named(X, y, sample_weight, censored)
    rows = frames.checked_rows(frames.as_frame(X), y, sample_weight, censored)
    names, counts = frames.target_names(y), Counts.of(rows)
    counts.check(names)
    columns = columns_of({name: values.dropna() for name, values in rows.frame.items()}, request.kernels)
    indexed = Indexed.of(columns, rows)
    plan = Plan.of(columns, names, counts, indexed.sample(), request.likelihood)
    index, values = plan.entries(indexed)
    table = MemoryTable(observed_blocks(index, plan.n_sites, *values), plan.n_sites)
    return Training(plan, table, partial(n_lacking, rows))


def donors_of(columns: Sequence[Column], sites: Array) -> Donors:
    n_sites, is_category = np.array([(len(each.sites), each.kind == "category") for each in columns]).T
    return Donors(sites, n_sites, is_category > 0)


def _turn_start(likelihood: str, donors: Donors, sites: Array, values: Array) -> float | None:
    """Where the target's turn starts, if it is an angle: given as one, or seen to pass from end to end."""
    start = -angle.TURN / 2 if (values < 0).any() else 0.0
    if likelihood == "angle":
        return start
    known = ~np.isnan(values) & (sites != MISSING).all(axis=1)
    sites, values = sites[known], values[known]
    if (
        len(values) < 2
        or np.ptp(values) < _LEAST_ARC
        or not start <= values.min() <= values.max() <= start + angle.TURN
    ):
        return None
    first, second = replace(donors, sites=sites).nearest(sites.astype(float), 2).T
    return (
        start
        if crosses_seam(values, values[np.where(first == np.arange(len(first)), second, first)], start)
        else None
    )
