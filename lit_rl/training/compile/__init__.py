"""The fast path, which runs an update as a compiled graph."""
