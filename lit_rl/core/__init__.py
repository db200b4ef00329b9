"""What every layer may use: contracts, batches, the clock, recipes, errors and collectives."""
