"""Whole episodes that only measure or show a policy."""
