"""Accuracy and speed beside the peer libraries: `python -m benchmarks`."""
