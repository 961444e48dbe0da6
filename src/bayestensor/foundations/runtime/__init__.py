"""Compiled loops, threads, memory and interrupts."""
