"""Q-learning from parts, and its named settings."""
