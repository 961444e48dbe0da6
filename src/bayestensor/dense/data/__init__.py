"""Where an array lives, and the few products through which the dense engine reads it."""
