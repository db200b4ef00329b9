"""Data sets: reading, checking and writing recorded episodes."""
