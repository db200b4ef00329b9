"""What `--init_from` takes over from the run whose weights it starts from."""

from pathlib import Path
from typing import Any

import lit_rl
from lit_rl.data.resuming import data_states
from lit_rl.envs.games.saved_opponents import SavedAgent, map_opponents, opponent_from_plain
from lit_rl.runs.checkpoints import RECIPES, read_checkpoint, read_weights
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.runs.options.fingerprints import Unsaved
from lit_rl.runs.options.recipes import defaults_of, is_complete
from lit_rl.training.weights.layer_norm import LAYER_NORM, saved_layer_norm


def config_in(checkpoint_path: Path) -> dict[str, Any]:
    """A config of a checkpoint's agent and environment, as far as it could hold them."""
    checkpoint = read_checkpoint(checkpoint_path)
    typed = checkpoint[AGENT_KEY]["arguments"]
    options = {**checkpoint["hyper_parameters"], **{name: typed[name] for name in RECIPES if name in typed}}
    options = {name: value for name, value in options.items() if is_complete(value)}
    config: dict[str, Any] = {"model": {"class_path": checkpoint[AGENT_KEY]["class_path"], "init_args": options}}
    for state in data_states(checkpoint).values():
        if state["env"] is not None:
            config["data"] = _data_options(state["env"], state["opponent"])
    return config


def options_of_weights(source: str, agent: "type[lit_rl.Agent]") -> dict[str, bool]:
    """Those that an agent takes from saved weights by itself in Python. Here it cannot, as it is given every option."""
    if not agent.takes_policies or LAYER_NORM not in defaults_of(agent):
        return {}
    saved = saved_layer_norm(read_weights(source))
    return {} if saved is None else {LAYER_NORM: saved}


def _data_options(env: dict[str, Any], opponent: object) -> dict[str, object]:
    """The `data` section for a stored environment.

    What was code stays marked, so that the run is refused unless a flag replaces it.
    """

    def as_option(one: object) -> object:
        if isinstance(one, SavedAgent):
            return one.path
        return one.to_plain() if isinstance(one, Unsaved) else one

    options = {name: value for name, value in env.items() if name not in ("kwargs", "scripted", "turn_based", "native")}
    options["env"] = env["env"] if isinstance(env["env"], str) else None
    options["env_kwargs"] = env["kwargs"]
    options["opponent"] = map_opponents(as_option, opponent_from_plain(env["scripted"] or opponent))
    return {name: value for name, value in options.items() if value}


def keep_what_applies(config: dict[str, Any], data_class: str) -> None:
    """Drop the options that the new run's DataModule does not have, as when an offline run goes on online."""
    known = {"env", *defaults_of(getattr(lit_rl, data_class))}
    data = config.get("data", {})
    if ("rollout_length" in data) != ("rollout_length" in known):
        known.discard("batch_size")  # it means another thing there
    config["data"] = {name: value for name, value in data.items() if name in known and value is not None}
    for name in ("init_from", "init_partial"):
        config.pop(name, None)
