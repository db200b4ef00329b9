"""Callbacks for target networks, evaluation, checkpoints and progress. Installed as `lit_rl.callbacks`."""

from lit_rl.callbacks.checkpoint import RunCheckpoint
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.progress import ProgressBar
from lit_rl.callbacks.targets import TargetUpdate

__all__ = ["Evaluation", "ProgressBar", "RunCheckpoint", "TargetUpdate"]
