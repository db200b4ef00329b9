"""Where a run's experience comes from: the collector, its recorders, and demonstrations."""
