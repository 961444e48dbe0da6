"""`Train`, its algebra, and the search over the order of its modes."""
