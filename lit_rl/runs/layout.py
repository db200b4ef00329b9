"""The names in a run's directory. Reading them needs no torch, so commands that only read runs start at once."""

CONFIG = "config.yaml"
METRICS = "metrics.csv"
LAST_CHECKPOINT = "checkpoints/last.ckpt"
LOCK = ".lock"

# Keys of a config.
FORKED_FROM = "forked_from"  # the checkpoint from which the run starts if it has none of its own
FROM_PYTHON = "from_python"  # its Trainer and callbacks were code, so the config only describes the run
