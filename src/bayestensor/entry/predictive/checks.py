"""A fit's predictions for its held-out rows: as they lie, and as if their place had never been read."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from bayestensor.entry.data.blocks import N_FOLDS, block_of
from bayestensor.entry.data.folds import of_places
from bayestensor.entry.field.neighbours import FOR_PREDICTING
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.priors import PlacePrior
from bayestensor.foundations.typing import Array

KINDS = ("rows", "blocks", "places")
"""What is held out with a row: nothing, a patch around it, or all readings of its place."""


class Checks(NamedTuple):
    """n predictions."""

    kind: Array
    """Into `KINDS`."""
    group: Array
    """The patch or the place, within which errors go together."""
    weight: Array
    target: Array
    mean: Array
    variance: Array
    """Of the signal."""
    noise: Array
    """The noise variance, as a multiple of the overall one."""
    lower: Array
    upper: Array
    """The interval that the reading leaves for the target."""
    last_site: Array
    """Which target it is of, if there are several."""

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return (
            cls(*map(np.concatenate, zip(*parts, strict=True)))
            if parts
            else cls(*np.zeros((len(cls._fields), 0)))
        )

    def where(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in self))

    def errors(self, errors: Array) -> dict[str, float]:
        """The root mean square of these, for each kind that has any that are not NaN."""
        kinds = {name: (self.kind == kind) & ~np.isnan(errors) for kind, name in enumerate(KINDS)}
        return {
            name: float(linalg.norm(np.sqrt(self.weight[rows] / self.weight[rows].sum()) * errors[rows]))
            for name, rows in kinds.items()
            if rows.any()
        }


def checked(
    fit: TableFit, share: float, field: Precision | None, relative_noise: tuple[int, Array] | None
) -> Checks:
    """For the predictions share × tensor + field. The noise may vary by the sites of a mode."""
    rows = fit.entries.held_out
    if rows is None:
        return Checks.joined([])
    moments = fit.moments()
    kriging = None
    if field is not None:
        kriging = field.kriging(
            field.readings.residuals(fit.entries, moments, share, with_variance=False).mean
        )
    noise = (
        np.ones(len(rows.patch))
        if relative_noise is None
        else relative_noise[1][rows.index[relative_noise[0]]]
    )

    def predicted(moments: Moments, chosen: Array, *groups: Array) -> tuple[Array, ...]:
        index = [sites[chosen] for sites in rows.index]
        mean, variance = moments.signal(block_of(index, rows.n_sites).merged(fit.entries.strides))
        mean, variance = share * mean, share**2 * variance
        if field is not None and kriging is not None:
            points = field.readings.cells.space.at_sites(index)
            given = field.neighbourhood.conditionals(points, field.noise, FOR_PREDICTING, None, *groups)
            mean, variance = kriging.added_to(
                (mean, variance), (given.mean(kriging.residuals), given.variance)
            )
        rest = (part[chosen] for part in (noise, rows.lower, rows.upper, rows.index[-1]))
        return rows.count[chosen], rows.target[chosen], mean, variance, *rest

    parts = [
        Checks((rows.patch >= 0).astype(int), rows.patch, *predicted(moments, np.arange(len(rows.patch))))
    ]
    for mode, factor in enumerate(fit.factors):
        if not isinstance(factor.prior, PlacePrior):
            continue
        folds = of_places(len(factor.mean))
        by_cell = field and folds[field.readings.cells.sites[field.readings.seen, mode]]
        for fold in range(N_FOLDS):
            chosen = np.flatnonzero((folds[rows.index[mode]] == fold) & (rows.patch < 0))
            if not len(chosen):
                continue
            blind = factor.prior.without(factor.sites, folds == fold)
            without = replace(moments, means=list(moments.means), seconds=list(moments.seconds))
            without.means[mode], without.seconds[mode] = blind.mean, blind.second
            groups = () if by_cell is None else (by_cell, np.full(len(chosen), fold))
            place = rows.index[mode][chosen].astype(np.int64)
            parts.append(Checks(np.full(len(chosen), 2), place, *predicted(without, chosen, *groups)))
    return Checks.joined(parts)
