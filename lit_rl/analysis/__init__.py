"""Scores and statistics of finished runs."""
