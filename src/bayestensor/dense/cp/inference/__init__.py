"""The sweeps of a CP model at one rank: the sums over its data, the updates, and the weights of its cells."""
