"""The choice of order and ranks: the dense engine proposes, and fits to the observed cells decide."""
