"""What a fit says of any cell, seen or not."""
