"""Distributions, mixtures, and the checks of samplers and of competing models."""
