"""Which terms a model has: modes, trends and cycles, smoothness, a likelihood and uneven noise."""
