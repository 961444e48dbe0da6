"""The estimators of tables."""
