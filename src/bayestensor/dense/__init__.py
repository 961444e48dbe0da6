"""The dense engine: the probabilistic tensor train of a complete array."""
