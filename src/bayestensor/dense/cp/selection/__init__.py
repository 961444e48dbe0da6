"""Where the components start, and how many of them are kept."""
