"""Environments that hold all their copies, on the host or on a device."""
