"""Reinforcement learning on PyTorch Lightning.

Names are imported on first use: loading Lightning takes seconds, and `lit-rl --help` should not.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "actions.codecs": ("CoarseToFine", "GriddedBox"),
    "actions.exploration": ("EpsilonGreedy", "EpsilonLadder", "EpsilonZGreedy", "GaussianNoise"),
    "actions.sequences": ("ActionSequence",),
    "agents.base": ("Agent",),
    "agents.bellman": ("Munchausen",),
    "agents.export": ("export",),
    "agents.ic3net": ("IC3Net",),
    "agents.loading": ("load",),
    "agents.off_policy": ("OffPolicyAgent",),
    "agents.ppo": ("PPO",),
    "agents.presets": ("BCQ", "C51", "CQL", "CQN", "CQNAS", "DQN", "FQF", "IQN", "QRDQN", "R2D2", "Rainbow"),
    "agents.q": ("QAgent",),
    "agents.sac": ("SAC",),
    "agents.terms": ("BatchConstraint", "Conservative", "Imitation"),
    "agents.updater": ("Loss",),
    "data.batches": ("Rollout", "Sequences", "Transition"),
    "data.demonstrations": ("Demonstrations",),
    "data.offline": ("OfflineDataModule",),
    "data.replay": ("ReplayDataModule",),
    "data.rollouts": ("RolloutDataModule",),
    "data.samplers": ("PrioritizedSampler", "UniformSampler"),
    "errors": ("CheckpointError", "ConfigError", "DatasetError", "DivergenceError", "EnvError", "LitRLError"),
    "networks.ensembles": ("Ensemble",),
    "networks.heads": (
        "CategoricalHead",
        "ImplicitQuantileHead",
        "LearnedFractionHead",
        "MeanHead",
        "QuantileHead",
    ),
    "networks.inputs": ("RandomShift",),
    "networks.recurrence": ("Recurrence",),
    "runs.metrics_file": ("MetricsFile",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = ("callbacks", "envs", "functional")

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"lit_rl.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'lit_rl' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"lit_rl.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
