"""Callbacks for target networks, evaluation, checkpoints, self-play and more. Installed as `lit_rl.callbacks`."""

from lit_rl.callbacks.checkpoint import RunCheckpoint
from lit_rl.callbacks.curriculum import AddRateCurriculum, PenaltyCurriculum
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.exploitability import Exploitability
from lit_rl.callbacks.progress import ProgressBar
from lit_rl.callbacks.self_play import SelfPlay
from lit_rl.callbacks.targets import TargetUpdate

__all__ = [
    "AddRateCurriculum",
    "Evaluation",
    "Exploitability",
    "PenaltyCurriculum",
    "ProgressBar",
    "RunCheckpoint",
    "SelfPlay",
    "TargetUpdate",
]
