"""Copies of an environment that are stepped one by one."""
