"""What a policy remembers of its episode."""
