"""The variational fit at given ranks: the entry engine's sweep, on sums over a grid."""
