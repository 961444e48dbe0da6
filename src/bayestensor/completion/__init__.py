"""Arrays with gaps: the one place where the dense and the entry engine meet."""
