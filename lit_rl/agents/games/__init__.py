"""Agents that learn a game from its rules."""
