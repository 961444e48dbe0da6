"""The local field: a nearest-neighbour Gaussian process for what readings share beyond the tensor."""
