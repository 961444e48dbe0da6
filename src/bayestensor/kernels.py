"""Priors for the columns of the functional models."""

from bayestensor.foundations.kernels import Categorical, Matern, Periodic

__all__ = ["Categorical", "Matern", "Periodic"]
