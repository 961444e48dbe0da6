"""`BayesianCP`, and what stands between it and its engine."""
