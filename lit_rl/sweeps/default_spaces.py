"""What `lit-rl tune` searches over for each family of agents, unless it is given a space."""

from collections.abc import Sequence

import lit_rl
from lit_rl.analysis.settings import Options

_GAMMAS = [0.9, 0.95, 0.98, 0.99, 0.995]
_SIZES = [[64, 64], [128, 128], [256, 256]]
_COMMON: dict[str, object] = {
    "model.lr": {"low": 1e-4, "high": 5e-3, "log": True},
    "model.normalize_obs": [True, False],
}
_VALUES = {**_COMMON, "model.gamma": _GAMMAS, "model.reward_scale": [0.01, 0.1, 1.0]}
_REPLAY = {
    **_VALUES,
    "model.hidden_sizes": _SIZES,
    "model.n_step": [1, 3, 5, 10],
    "model.target_tau": {"low": 0.005, "high": 0.2, "log": True},
    "data.batch_size": [64, 128, 256],
}
_ROLLOUTS = {**_VALUES, "model.passes": [2, 4, 10], "data.rollout_length": [16, 32, 64, 128]}
_SELF_PLAY = {**_COMMON, "model.trace_lambda": [0.3, 0.6, 0.9], "data.updates_per_step": [0.01, 0.02, 0.04]}
_ENTROPY = {"model.entropy_weight": [0.0, 0.001, 0.01, 0.05]}
_EPSILON = {"model.exploration.end": [0.01, 0.05, 0.1]}

# The first class that fits counts, so subclasses come first. A key that a run does not have is left out.
DEFAULT_SPACES: dict[str, dict[str, object]] = {
    "CQL": {**_REPLAY, "model.conservative.weight": {"low": 0.1, "high": 10.0, "log": True}},
    "BCQ": {**_REPLAY, "model.constraint.threshold": [0.1, 0.3, 0.5]},
    "QAgent": {**_REPLAY, **_EPSILON},
    "SAC": {**_REPLAY, "model.layer_norm": [True, False], "model.temperature": {"low": 0.01, "high": 1.0, "log": True}},
    "TD3BC": {**_REPLAY, "model.q_weight": {"low": 0.1, "high": 10.0, "log": True}},
    "TD3": {**_REPLAY, "model.layer_norm": [True, False], "model.exploration.std": [0.05, 0.1, 0.3]},
    "IQL": {**_REPLAY, "model.expectile": [0.7, 0.8, 0.9], "model.inverse_temperature": [1.0, 3.0, 10.0]},
    "BC": {**_COMMON, "model.hidden_sizes": _SIZES, "model.layer_norm": [True, False]},
    "PPO": {**_ROLLOUTS, **_ENTROPY, "model.gae_lambda": [0.8, 0.9, 0.95], "model.clip_range": [0.1, 0.2, 0.3]},
    "PQN": {**_ROLLOUTS, **_EPSILON, "model.q_lambda": [0.5, 0.65, 0.8, 0.95]},
    "IC3Net": {**_VALUES, **_ENTROPY, "model.value_weight": [0.5, 2.0, 10.0], "model.initial_gate_rate": [0.5, 0.97]},
    "AlphaZero": {**_SELF_PLAY, "model.value_scale": [0.05, 0.15, 0.5]},
    "AfterstateTD": {**_SELF_PLAY, "model.epsilon": [0.0, 0.05, 0.2]},
    "Agent": _VALUES,
}


def default_space(agent: type, options: Options, flags: Sequence[str]) -> dict[str, object]:
    """The usual space of the agent's family, without the options that the run lacks or that a flag sets."""
    family = next(space for name, space in DEFAULT_SPACES.items() if issubclass(agent, getattr(lit_rl, name)))
    fixed = {flag.lstrip("-").partition("=")[0].replace(".init_args", "") for flag in flags if flag.startswith("--")}
    present = set(options)
    # These two may be None, which leaves them out of the options.
    if issubclass(agent, lit_rl.OffPolicyAgent):
        present.add("model.target_tau")
    if "data.capacity" not in options and "data.total_updates" not in options:
        present.add("data.rollout_length")
    return {key: values for key, values in family.items() if key in present and key not in fixed}
