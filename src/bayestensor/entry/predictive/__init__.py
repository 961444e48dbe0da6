"""What a fitted model says at new coordinates."""
