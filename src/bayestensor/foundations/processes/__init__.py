"""Gaussian processes: their kernels, their state-space form and the smoother."""
