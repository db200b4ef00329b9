"""Saved weights as the start of a run, or to resume one."""
