"""A table ready to be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayestensor.entry.data import folds
from bayestensor.entry.data.entries import Table
from bayestensor.entry.field.space import Graticule, Space
from bayestensor.entry.priors import Prior


@dataclass(frozen=True)
class Problem:
    table: Table
    priors: list[Prior]
    """With one component each, or all of them where the user gave their length scales."""
    noise_mode: int | None = None
    graticule: Graticule | None = None
    periods: Sequence[Sequence[float] | None] = ()
    """For each mode, the cycles to try, besides a trend; or None to try nothing."""
    likelihoods: Sequence[str] = ("gaussian",)
    """The name of each target's, or "auto". Several targets are the sites of the last mode."""
    mode_of: Sequence[int] = ()
    """For each column of the user's, which is how gaps are marked."""
    patches: folds.Patches | None = None
    _by_fold: dict[int | None, Table] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def n_entries(self) -> int:
        return self.table.size()[0]

    @property
    def first_fold(self) -> int | None:
        """The fold that the model is chosen on, if the table can spare one."""
        return 0 if self.n_entries >= folds.FEWEST_TO_HOLD_OUT else None

    @property
    def space(self) -> Space:
        return Space(self.priors, self.graticule)

    def with_folds(self) -> Self:
        return replace(self, table=folds.assigned(self.table))

    def keeping(self, modes: list[int]) -> Self:
        """Of these modes alone. They must include any that the noise or the graticule has."""
        if len(modes) == len(self.priors):
            return self
        graticule = self.graticule
        if graticule is not None:
            east, north = map(modes.index, graticule.modes)
            graticule = graticule._replace(modes=(east, north))
        return replace(
            self,
            table=self.table.keeping(modes, np.isin(self.mode_of, modes)),
            priors=[self.priors[mode] for mode in modes],
            noise_mode=None if self.noise_mode is None else modes.index(self.noise_mode),
            graticule=graticule,
            periods=[each for mode, each in enumerate(self.periods) if mode in modes],
        )

    def without(self, fold: int | None) -> Table:
        """The rows that a fit sees. The last such table is remembered."""
        if fold not in self._by_fold:
            self._by_fold.clear()
            self._by_fold[fold] = folds.holding_out(self.table, self.patches, self.n_entries, fold)
        return self._by_fold[fold]
