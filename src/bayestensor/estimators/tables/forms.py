"""From the user's ranks to the engine's form, and the sizes at which one is refused."""

from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from bayestensor.entry.forms import Form, TensorTrain, Tucker
from bayestensor.entry.priors import Prior
from bayestensor.estimators.tables.modes.layout import Layout

_LARGEST_CORE, _LARGEST_WORK, _LARGEST_WIDTH = 5000, 200_000, 150


def at_ranks(form_type: type[Form], ranks: Any, count: int, n_columns: int) -> Form:
    """At the `count` ranks given, or at rank 1 if they are automatic."""
    given = 1 if isinstance(ranks, str) and ranks == "auto" else ranks
    numbers = list(given) if np.iterable(given) else [given] * max(count, 1)
    if not all(isinstance(rank, Integral) and int(rank) >= 1 for rank in numbers):
        raise ValueError(f"ranks must be 'auto', a positive integer, or a list of them, not {ranks!r}.")
    if form_type is TensorTrain and len(numbers) == count + 2 and numbers[0] == numbers[-1] == 1:
        numbers = numbers[1:-1]
    if np.iterable(given) and len(numbers) != count:
        raise ValueError(f"On {n_columns} columns this form takes a list of {count} for ranks, not {ranks}.")
    return form_type(n_columns, tuple(map(int, numbers[:count])))


def with_target_mode(form: Form, n_latents: int) -> Form:
    """Which target a reading is of is one more mode, the last, whose rank is as high as any other."""
    rank, n_modes = min(max(form.ranks, default=n_latents), n_latents), form.n_modes + 1
    if isinstance(form, TensorTrain):
        return TensorTrain(n_modes, (*form.ranks, rank), (*form.order, form.n_modes))
    return type(form)(n_modes, (*form.ranks, rank) if isinstance(form, Tucker) else form.ranks)


def check_sizes(form: Form, priors: list[Prior], layout: Layout) -> None:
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
