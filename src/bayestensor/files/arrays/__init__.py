"""Arrays on disk: `read` one, or `write` some."""
