"""What a fitted CP model answers: moments, error bars, the scores of new slices, and concentrations."""
