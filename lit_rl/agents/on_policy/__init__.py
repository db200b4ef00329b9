"""Agents that learn from rollouts."""
