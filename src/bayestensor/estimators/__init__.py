"""The estimators: validation, labels, units and scaling around the two engines."""
