"""The probabilistic tensor train at given ranks: its sweeps, its sampler and its posterior."""
