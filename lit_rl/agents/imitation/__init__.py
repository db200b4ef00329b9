"""Agents that copy demonstrations."""
