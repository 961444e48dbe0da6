"""Choosing a train's ranks and chain order."""
