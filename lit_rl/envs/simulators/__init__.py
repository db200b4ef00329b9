"""Environments that step all their copies in one call."""
