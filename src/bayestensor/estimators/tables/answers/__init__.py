"""What a fitted model answers, in the table's own columns and units."""
