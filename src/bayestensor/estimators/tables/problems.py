"""From a user's table and options to the engine's problem."""

from collections.abc import Hashable, Sequence
from typing import Any

from bayestensor.entry.data.problem import Problem
from bayestensor.estimators.tables.data.training import Training
from bayestensor.estimators.tables.modes.layout import Layout

_MOST_COLUMNS = 500


def posed(
    training: Training, kernels: Any, apart: Sequence[int], noise_by: Hashable
) -> tuple[Layout, Problem]:
    """Columns with different numbers in `apart` are not joined by default."""
    plan, table = training.plan, training.table
    if len(plan.columns) > _MOST_COLUMNS:
        raise ValueError(
            f"The table has {len(plan.columns):,} columns, and the limit is {_MOST_COLUMNS}. Choose some."
        )
    layout, table = Layout.of(plan.stacked_columns, table, kernels, [*apart, 0], plan.n_latents > 1)
    return layout, Problem(
        table,
        layout.priors(kernels),
        None if noise_by is None else layout.mode_named(noise_by, "noise_by"),
        layout.graticule,
        layout.periods(kernels),
        plan.latent_likelihoods,
        list(layout.mode_of.values()),
    )
