"""The limits on a fit that every estimator takes, and the warning that one of them binds."""

import math
from numbers import Integral, Real
from typing import Any


class RankWarning(UserWarning):
    """The data is not low-rank, or the ranks were held below what it needs."""


def check_limits(tol: Any, max_iter: Any, max_rank: Any) -> None:
    if not (isinstance(tol, Real) and 0 <= float(tol) < math.inf):
        raise ValueError(f"tol must be a number of zero or more, not {tol!r}.")
    check_count("max_iter", max_iter)
    if max_rank is not None:
        check_count("max_rank", max_rank)


def check_count(name: str, value: Any) -> None:
    if not (is_integer(value) and value >= 1):
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
