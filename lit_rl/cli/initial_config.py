"""What `--init_from` takes over from the run whose weights it starts from."""

from pathlib import Path
from typing import Any

import lit_rl
from lit_rl.core.recipes import defaults_of, is_complete
from lit_rl.data.base import saved_env
from lit_rl.runs.checkpoints import AGENT_KEY, RECIPES, read_checkpoint


def config_in(checkpoint_path: Path) -> dict[str, Any]:
    """For a checkpoint without a `config.yaml`: its agent and environment, as far as it could hold them."""
    checkpoint = read_checkpoint(checkpoint_path)
    typed = checkpoint[AGENT_KEY].get("arguments", {})
    options = {**checkpoint["hyper_parameters"], **{name: typed[name] for name in RECIPES if name in typed}}
    options = {name: value for name, value in options.items() if is_complete(value)}
    config: dict[str, Any] = {"model": {"class_path": checkpoint[AGENT_KEY]["class_path"], "init_args": options}}
    if (env := saved_env(checkpoint)) is not None:
        data: dict[str, object] = {
            "env": env.env,
            "env_kwargs": env.kwargs,
            "wrappers": env.wrappers,
            "cooperative": env.cooperative,
        }
        data.update(observation_keys=env.observation_keys, success_key=env.success_key, hardware=env.hardware)
        data.update(critic_keys=env.critic_keys, info_keys=env.info_keys, groups=env.groups, opponent=env.scripted)
        config["data"] = {"frame_stack": env.frame_stack, **{name: value for name, value in data.items() if value}}
    return config


def keep_what_applies(config: dict[str, Any], data_class: str) -> None:
    """An offline run may go on online, or another agent may learn from other data."""
    known = {"env", *defaults_of(getattr(lit_rl, data_class))}
    data = config.get("data", {})
    if ("rollout_length" in data) != ("rollout_length" in known):
        known.discard("batch_size")  # it means another thing there
    config["data"] = {name: value for name, value in data.items() if name in known and value is not None}
    for name in ("init_from", "init_partial"):
        config.pop(name, None)
