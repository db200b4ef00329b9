"""What the layers hand to one another: batches, protocols, the needs of an agent, and the clock."""
