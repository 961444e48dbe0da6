"""A table's columns as the engine's modes."""
