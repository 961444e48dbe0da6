"""Priors for the columns of the functional models."""

from bayestensor.foundations.processes.kernels import Categorical, Cycle, Matern, Periodic, Sum, Trend

__all__ = ["Categorical", "Cycle", "Matern", "Periodic", "Sum", "Trend"]
