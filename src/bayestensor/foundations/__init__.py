"""Trains, distributions, kernels, the smoother, the search over orders and the model file."""
