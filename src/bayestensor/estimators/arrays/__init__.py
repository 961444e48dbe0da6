"""The estimators of arrays."""
