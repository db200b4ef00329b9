"""Looking ahead by the rules of a game."""
