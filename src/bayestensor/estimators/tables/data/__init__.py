"""The tables that users pass: their kinds, their checks, and their rows as the engine's entries."""
