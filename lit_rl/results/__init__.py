"""Finished runs as numbers: their settings, their scores, and what can be said of them. It needs no torch."""
