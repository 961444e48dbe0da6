"""The ranks, and the order of a train."""
