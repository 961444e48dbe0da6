"""Structural time series: sums of Matérn processes, trends and cycles, as one linear stochastic system."""
