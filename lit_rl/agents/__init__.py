"""The algorithms. Each is a LightningModule with its networks and losses."""
