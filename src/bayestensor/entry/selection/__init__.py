"""Choosing ranks, smoothness and chain order."""
