"""The configs in `sb3/` hold the defaults of the installed Stable-Baselines3."""

import pytest
import stable_baselines3 as sb3
from torch import nn

from lit_rl.cli.fit import config_of


@pytest.mark.parametrize("name", ["DQN", "SAC", "TD3", "PPO"])
def test_each_has_the_peer_s_values(name):
    config = config_of([f"--config=sb3/{name.lower()}"])
    model, data = config["model"]["init_args"], config["data"]
    peer = getattr(sb3, name)("MlpPolicy", data["env"], device="cpu")
    network = {"DQN": "q_net", "PPO": "mlp_extractor"}.get(name, "critic")
    widths = [layer.out_features for layer in getattr(peer.policy, network).modules() if isinstance(layer, nn.Linear)]
    pairs = [(model["lr"], peer.learning_rate), (model["gamma"], peer.gamma), (data["batch_size"], peer.batch_size)]
    pairs += [(model["hidden_sizes"], widths[:2]), (data["num_envs"], peer.n_envs)]
    pairs += [(model["normalize_obs"], False), (model["reward_scale"], 1), (model["lr_scheduler"], None)]
    pairs += [(model["layer_norm"], False)]
    if name == "PPO":
        pairs += [(data["rollout_length"], peer.n_steps), (model["passes"], peer.n_epochs)]
        pairs += [(model["clip_range"], peer.clip_range(1)), (model["gae_lambda"], peer.gae_lambda)]
        pairs += [(model["value_weight"], peer.vf_coef), (model["entropy_weight"], peer.ent_coef)]
        pairs += [(model["max_grad_norm"], peer.max_grad_norm)]
    else:
        pairs += [(data["capacity"], peer.buffer_size), (data["warmup_steps"], peer.learning_starts)]
        pairs += [(data["updates_per_step"], peer.gradient_steps / peer.train_freq.frequency)]
        pairs += [(model["target_tau"], peer.tau), (model["n_step"], peer.n_steps)]
    if name == "DQN":
        exploration = model["exploration"]["init_args"]
        pairs += [(model["target_every_updates"] / data["updates_per_step"], peer.target_update_interval)]
        pairs += [(exploration["decay_share"], peer.exploration_fraction)]
        pairs += [(exploration["end"], peer.exploration_final_eps), (model["max_grad_norm"], peer.max_grad_norm)]
    if name == "TD3":
        pairs += [(model["actor_every_updates"], peer.policy_delay), (model["target_noise"], peer.target_policy_noise)]
    assert [ours for ours, _ in pairs] == [theirs for _, theirs in pairs]
