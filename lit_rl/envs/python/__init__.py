"""Environments that are stepped one by one, in this process or in workers."""
