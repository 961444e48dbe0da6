"""Coordinate ascent at given ranks."""
