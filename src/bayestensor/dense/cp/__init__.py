"""The variational CP decomposition: components whose loadings may be kept non-negative."""
