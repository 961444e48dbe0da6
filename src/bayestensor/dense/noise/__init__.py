"""The noise of an array, for any engine: levels by slice, position and signal, heavy tails, and outliers."""
