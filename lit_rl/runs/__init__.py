"""What a run keeps on disk: checkpoints, replay files, metrics and its directory."""
