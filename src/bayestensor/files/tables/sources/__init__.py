"""From each format of table to its cells."""
