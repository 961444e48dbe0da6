"""A table as blocks of entries, and the sums over them through which the entry engine reads it."""
