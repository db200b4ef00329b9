"""What acts: the policy, its exploration, and its export."""
