"""Arrays, devices, collectives, and the private calls into our libraries."""
