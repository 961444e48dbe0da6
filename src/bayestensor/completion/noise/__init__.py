"""Where the noise is not white: which cells are outliers, and how the others are weighted."""
