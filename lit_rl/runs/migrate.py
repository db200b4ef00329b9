"""Turns what format 1 stored into format 2, as it is opened. All other code knows format 2 alone.

Nothing here imports or builds what a file names, and no file is changed. Replay files keep their layout.
"""

import copy
import functools
import hashlib
import importlib.resources
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from lit_rl.runs.layout import AGENT_KEY, DATA_KEY, FORMAT_KEY, FORMAT_VERSION, FROM_PYTHON, RUN_KEY, TASK_KEY

Stored = dict[str, Any]
"""A file's content, or a part of it."""

# The description of an environment, for the entries that not every checkpoint has.
_ENV_DEFAULTS: Stored = {
    "native": False,
    "observation_keys": None,
    "success_key": None,
    "hardware": False,
    "critic_keys": None,
    "info_keys": None,
    "groups": None,
    "sides": None,
    "scripted": {},
}
_UNSAVED = "unsaved_object"
_UNKNOWN = "unknown"  # in place of a fingerprint
_BESIDE_AVERAGE = "current_model_state"  # the weights that were trained
_STEP_CAP = 30_000
_COOPERATIVE_GAMES = (
    *("bridge_uncontested_bidding", "hanabi", "lewis_signaling"),
    *("tiny_bridge_2p", "tiny_hanabi", "trade_comm"),
)
_GENERAL_SUM_GAMES = (
    *("bargaining", "battleship", "colored_trails", "crazy_eights", "first_sealed_auction", "hearts"),
    *("negotiation", "oh_hell", "sheriff", "spades"),
)
_SPACES_DEFAULTS: Stored = {
    "critic": None,
    "groups": [],
    "listed_players": [],
    "samples": False,
    "framing": [None, None],
    "frame_stack": 1,  # only views depend on it
    "tasks": [],
}
_MERGED_TYPES: dict[str, Stored] = {
    "numpy_scalar": {"as_type": "array", "shape": [], "form": "scalar"},
    "tensor": {"as_type": "array", "form": "tensor"},
    "numpy_type": {"as_type": "dtype", "form": "scalar"},
    "class": {"as_type": "import"},
    "enum": {"as_type": "import"},
}
_PATH_IN_PACKAGE = re.compile(r"lit_rl(?:\.\w+)+([.:])(\w+)")
_CORE_PARTS = {"embed": "embed", "rnn": "rnn", "cell": "cell", "own": "dense", "heard": "messages.layers"}
_USERS_OWN = ("env_kwargs", "kwargs")  # these hold the user's data, whatever it looks like


def migrated_config(config: Stored) -> Stored:
    """A stored config, with every option that its run had. Any other config is returned as it is."""
    if config.get(FORMAT_KEY) != 1:
        return config
    config = {**_with_old_recipes(_with_present_tags(config)), FORMAT_KEY: FORMAT_VERSION}
    _migrate_model_options(config.get("model"))
    if not isinstance(config.get("data"), dict):
        return config
    sections = {
        "data": _data_class(config["data"]),
        "evaluation": "lit_rl.callbacks.Evaluation",
        "checkpoint": "lit_rl.callbacks.RunCheckpoint",
    }
    for section, class_path in sections.items():
        if class_path is not None and isinstance(config.get(section), dict):
            config[section] = _with_old_defaults(class_path, config[section])
    _migrate_data_options(config["data"])
    return config


def with_earlier_defaults(config: Stored) -> Stored:
    """A config in which each option that it lacks is what it would have been in format 1."""
    return migrated_config({**config, FORMAT_KEY: 1})


def defaults_in_format(version: int) -> dict[str, Stored]:
    """The defaults of each of our classes, by its path, in the release that wrote an earlier format."""
    assert version == 1
    return copy.deepcopy(_old_defaults())


def migrated_checkpoint(checkpoint: Stored, read_config: Callable[[], Stored | None]) -> Stored:
    """A checkpoint as it was read from its file, whose content may be changed.

    Args:
        checkpoint: Of any format that this release reads.
        read_config: Gives the migrated config of the checkpoint's run, or None for a checkpoint that lies alone.
    """
    if checkpoint[FORMAT_KEY] != 1:
        return checkpoint
    checkpoint = _with_present_tags(checkpoint)
    checkpoint[FORMAT_KEY] = FORMAT_VERSION
    checkpoint[RUN_KEY] = {"id": None, "origin": _old_origin(checkpoint), "ended_by": []}
    _migrate_agent(checkpoint)
    if not checkpoint["state_dict"]:  # WeightAveraging had copied the agent before it had networks
        checkpoint["state_dict"] = checkpoint.get(_BESIDE_AVERAGE, {})
    for weights in _all_weights(checkpoint):
        _migrate_weights(weights)
        _rename_cores(weights)
    config = read_config()
    if config is not None and not isinstance(config.get("data"), dict):
        config = None
    env = None
    for state in _data_states(checkpoint):
        _migrate_data(state)
        _migrate_task_of_training(state[DATA_KEY], config)
        env = state[DATA_KEY]["env"]
    checkpoint[TASK_KEY] = _task_of_evaluation(env, config)
    return checkpoint


def _old_origin(checkpoint: Stored) -> str:
    """Runs had no id. All checkpoints of one agree in these, and runs that agree in them are not independent."""
    seeds = [state[DATA_KEY]["seed"] for state in _data_states(checkpoint)]
    run = (checkpoint[AGENT_KEY]["class_path"], checkpoint["hyper_parameters"], seeds)
    return hashlib.sha256(repr(run).encode()).hexdigest()[:32]


def _migrate_model_options(model: object) -> None:
    """Which of our classes a user's agent hands its options on to is known only by those options."""
    options = model.get("init_args") if isinstance(model, dict) else None
    if not isinstance(options, dict):
        return
    if {"frozen_groups", "threads", "lr_scheduler"} & set(options):  # it may have fixed any of them itself
        options.setdefault("embedding_size", None)
        options.setdefault("split_views", False)
        options.setdefault("matmul_precision", "highest")
        options.setdefault("max_convolution_lr", None)
    if {"double", "dueling", "munchausen"} <= set(options):
        options.setdefault("bellman_weight", 1.0)
        options.setdefault("act_with_target", False)
    if {"plan_length", "plan_decay", "temporal_ensemble"} <= set(options):
        options.setdefault("plan_padding", "repeat")
    if {"target_noise_clip", "actor_every_updates", "ensemble", "residual"} <= set(options):
        options.setdefault("saturation_weight", 0.0)


def _migrate_data_options(options: Stored) -> None:
    """Options that format 1 did not have get the values that stand for what it did."""
    for name, class_path in (("hindsight", "lit_rl.Hindsight"), ("demonstrations", "lit_rl.Demonstrations")):
        part = options.get(name)
        if isinstance(part, dict) and "class_path" not in part:  # it was given as its arguments alone
            options[name] = _with_old_defaults(class_path, part)
    if _goes_against_its_type(options.get("env"), options.get("cooperative")):
        options["env_kwargs"] = {**(options.get("env_kwargs") or {}), "ignore_type": True}


def _goes_against_its_type(env: object, cooperative: object) -> bool:
    """Any game could be played against opponents, and any as a team."""
    if not isinstance(env, str) or not env.startswith(("openspiel/", "classic/")):
        return False
    game = re.sub(r"-v\d+$", "", env.partition("/")[2])
    if game in _COOPERATIVE_GAMES:
        return not cooperative
    return bool(cooperative) and game not in _GENERAL_SUM_GAMES


def migrated_study(identity: Stored) -> Stored:
    """What a study stores of the command that began it: a run's config, the space and the goal."""
    if identity[FORMAT_KEY] != 1:
        return identity
    config = migrated_config({**identity["config"], FORMAT_KEY: 1})
    # Another rule chose between whole numbers and fractions, and the study goes on with its choice.
    return {**identity, FORMAT_KEY: FORMAT_VERSION, "config": config, "keeps_ranges": True}


def _migrate_agent(checkpoint: Stored) -> None:
    agent = checkpoint[AGENT_KEY]
    recipe = _with_old_recipes({"class_path": agent["class_path"], "init_args": checkpoint["hyper_parameters"]})
    agent["class_path"] = recipe["class_path"]
    checkpoint["hyper_parameters"] = recipe["init_args"]
    agent["arguments"] = _with_old_recipes(agent.get("arguments", {}))
    agent.setdefault("started_trained", False)
    agent["defaults_format"] = 1
    agent["backbone"] = None
    agent["total_steps"] = agent["env_steps"]  # no schedule followed it
    agent["spaces"] = copy.deepcopy(_SPACES_DEFAULTS) | agent["spaces"]
    if "optimization" in agent:  # it holds a run, and not only weights
        agent.setdefault("logbook", [])
        agent.setdefault("stale", None)
        agent["compiles"] = bool(checkpoint["hyper_parameters"].get("fast"))
        agent["statistics"] = _migrated_summaries(agent["statistics"])


def _all_weights(checkpoint: Stored) -> list[Stored]:
    """Those of the agent, averaged or not, and of the snapshots in its pool of self-play."""
    pool = checkpoint.get("callbacks", {}).get("SelfPlay", {}).get("pool", [])
    return [checkpoint["state_dict"], checkpoint.get(_BESIDE_AVERAGE, {}), *pool]


def _migrate_weights(weights: Stored) -> None:
    """A normaliser worked its scale out at each use, also for a dimension that never varied."""
    for name, variance in list(weights.items()):
        if re.search(r"(^|\.)inputs\.leaves\.\d+\.variance$", name):
            normalizer = name.removesuffix("variance")
            weights[f"{normalizer}scale"] = (variance + 1e-8).rsqrt()
            weights[f"{normalizer}rounding"] = variance.new_zeros(())


def _rename_cores(weights: Stored) -> None:
    """The memory of Q agents, PQN and IC3Net was their `core`. A user's own module of that name keeps it."""
    for name in list(weights):
        match = re.fullmatch(r"((?:by_group\.\w+\.)?)((?:target_)?)core\.(\w+)\.(.+)", name)
        if match is None:
            continue
        group, target, part, rest = match.groups()
        if part in _CORE_PARTS and _has_our_core(weights, group):
            weights[f"{group}{target}memory.{_CORE_PARTS[part]}.{rest}"] = weights.pop(name)


def _has_our_core(weights: Stored, group: str) -> bool:
    """By the layers that it came with, under either name."""
    names = " ".join(name.removeprefix(group) for name in weights if name.startswith(group))
    has_recurrence = all(re.search(rf"\b(core|memory)\.{layer}\.", names) for layer in ("embed.0", "rnn"))
    is_ic3net = all(re.search(rf"(^| ){layer}", names) for layer in ("embed.", "critic.weight", "policy."))
    return has_recurrence or is_ic3net


def _data_states(checkpoint: Stored) -> Iterator[Stored]:
    """Lightning files a DataModule's state under the name of its class."""
    for state in checkpoint.values():
        if isinstance(state, dict) and DATA_KEY in state:
            yield state


def _mark_valid_steps(fields: Stored) -> None:
    """A rollout that was half learned from told its real steps by their weight alone, also in each group."""
    for name in list(fields):
        if name.rpartition("/")[2] == "weight":
            fields[name.removesuffix("weight") + "valid"] = fields[name] > 0
    if "groups" in fields:
        _mark_valid_steps(fields["groups"])


def _migrate_data(state: Stored) -> None:
    data = state[DATA_KEY]
    data["defaults_format"] = 1
    data["clock"]["rollout_start"] = None
    for rollout in data.get("rollouts", ()):
        _mark_valid_steps(rollout["prepared"])
    if data["env"] is not None:
        data["env"] = copy.deepcopy(_ENV_DEFAULTS) | _with_old_recipes(data["env"])
        if _goes_against_its_type(data["env"]["env"], data["env"]["cooperative"]):
            data["env"]["kwargs"]["ignore_type"] = True
    data["spaces"] = copy.deepcopy(_SPACES_DEFAULTS) | data["spaces"]
    if "replay_files" in state:  # each row holds the whole of a team's state
        data["shares_state"] = False
    if "episodes" in data:  # it steps environments
        data["episodes"] = _migrated_summaries(data["episodes"])
        data["actors"] = 0
        for rank in data["ranks"]:
            rank["collector"].update(returns=None, stagger=None)
            if "envs" in rank["collector"]:
                rank["collector"].setdefault("seats", list(range(data["num_envs"])))
                _count_cars_from_here(rank["collector"]["envs"])


def _count_cars_from_here(envs: object) -> None:
    """Traffic Junction's world did not count the cars that got through."""
    if isinstance(envs, dict) and {"dice", "crashed", "time"} <= set(envs):
        envs["cars_through"] = np.zeros_like(envs["time"])


def _migrate_task_of_training(data: Stored, config: Stored | None) -> None:
    """Only the config has the opponent."""
    env = data["env"]
    if env is not None:
        env["scripted"] = {group: opponent or _code("code") for group, opponent in env["scripted"].items()}
    if config is not None:
        data["opponent"] = _opponent_in(config["data"])
    elif env is not None and env["turn_based"] and not env["cooperative"]:
        data["opponent"] = _code("opponent")
    else:
        data["opponent"] = None
    checksum = data.get("dataset", data.get("demonstrations"))
    data["data"] = None if checksum is None else f"{checksum:08x}"


def _task_of_evaluation(env: Stored | None, config: Stored | None) -> Stored | None:
    """The config of a run from Python has nothing of its callbacks."""
    data = {} if config is None else config["data"]
    is_known = not (config is None or FROM_PYTHON in config or "Evaluation" in str(config.get("trainer")))
    evaluation = config.get("evaluation", {}) if config is not None and is_known else {}
    if env is None and (data.get("env") or evaluation.get("env")):
        env = _env_in(data)
    if env is None:
        return None
    env = copy.deepcopy(env)
    if evaluation.get("env") is not None:
        env["env"] = evaluation["env"]
        if evaluation.get("env_kwargs") is not None:
            env["kwargs"] = {}
    env["kwargs"].update(evaluation.get("env_kwargs") or {})
    if evaluation.get("wrappers") is not None:
        env["wrappers"] = evaluation["wrappers"]
    opponent = _opponent_in(data)
    return {
        "env": env,
        "opponents": evaluation.get("opponents") or [None if opponent == "self" else opponent],
        "sampled": evaluation.get("sampled", False),
        "max_episode_steps": evaluation.get("max_episode_steps", _STEP_CAP),
        "is_known": is_known,
    }


def _env_in(data: Stored) -> Stored:
    """From a config's options, as a checkpoint held no environment that had code in it."""
    opponent = data.get("opponent")
    by_group = opponent if isinstance(opponent, dict) and _UNSAVED not in opponent else {}
    env = data.get("env")
    return {
        **{name: data.get(name, default) for name, default in _ENV_DEFAULTS.items()},
        "env": _code("code") if isinstance(env, dict) else env,
        "kwargs": {name: _data_or_code(value) for name, value in (data.get("env_kwargs") or {}).items()},
        "wrappers": list(map(_data_or_code, data.get("wrappers") or ())),
        "frame_stack": data.get("frame_stack", 1),
        "cooperative": data.get("cooperative", False),
        "turn_based": data.get("cooperative", False) or _opponent_in(data) is not None,
        "native": data.get("vectorization") == "native",
        "scripted": {group: _data_or_code(one) for group, one in by_group.items()},
    }


def _opponent_in(data: Stored) -> object:
    """That of a turn-based game. Those of a team's groups are part of the environment."""
    opponent = data.get("opponent")
    if isinstance(opponent, dict) and _UNSAVED not in opponent:
        return None
    return _data_or_code(opponent)


def _data_or_code(value: object) -> object:
    return _code("code") if repr(_UNSAVED) in repr(value) else value


def _code(name: str) -> Stored:
    return {_UNSAVED: name, "fingerprint": _UNKNOWN}


def _migrated_summaries(pending: Stored | None) -> list[Stored] | None:
    """The sums of all ranks become those of rank zero, with their squares about 0."""
    if pending is None:
        return None
    moments = {}
    for name, (size, total, squares, low, high) in zip(pending["names"], pending["moments"].tolist(), strict=True):
        if size:
            moments[name] = [size, total, squares, 0.0, low, high]
    return [moments]


def _with_present_tags(value: Any) -> Any:
    """A copy with today's tags. Format 1 had more: for options, and for arrays in the state of callbacks."""
    if type(value) is dict:
        renamed = {"foreign_numpy_array": "numpy_array"}
        entries = {renamed.get(name, name): _with_present_tags(item) for name, item in value.items()}
        if isinstance(entries.get("as_type"), str):
            entries.update(copy.deepcopy(_MERGED_TYPES.get(entries["as_type"], {})))
        return entries
    if type(value) in (list, tuple):
        return type(value)(map(_with_present_tags, value))
    return value


def _with_old_recipes(value: Any) -> Any:
    """A copy in which each of our classes has its public path, and the defaults that it had."""
    if isinstance(value, str):
        return _public_path(value)
    if isinstance(value, list):
        return list(map(_with_old_recipes, value))
    if not isinstance(value, dict):
        return value
    options = {name: item if name in _USERS_OWN else _with_old_recipes(item) for name, item in value.items()}
    if isinstance(options.get("class_path"), str) and isinstance(options.get("init_args"), dict):
        options["init_args"] = _with_old_defaults(options["class_path"], options["init_args"])
    return options


def _public_path(text: str) -> str:
    """A class or function of ours could be named by the module that held it then."""
    match = _PATH_IN_PACKAGE.fullmatch(text)
    if match is None:
        return text
    separator, name = match.groups()
    for path in _old_defaults():
        home, _, public_name = path.rpartition(".")
        if public_name == name:
            return f"{home}{separator}{name}"
    return text


def _with_old_defaults(class_path: str, options: Mapping[str, object]) -> Stored:
    filled = dict(options)
    for name, default in _old_defaults().get(class_path, {}).items():
        if name not in filled:
            filled[name] = _with_old_recipes(copy.deepcopy(default))
    return filled


def _data_class(options: Mapping[str, object]) -> str | None:
    """A config does not name its DataModule, but each has an option of its own."""
    classes = {"dataset": "OfflineDataModule", "rollout_length": "RolloutDataModule", "capacity": "ReplayDataModule"}
    for option, name in classes.items():
        if option in options:
            return f"lit_rl.{name}"
    return None


@functools.cache
def _old_defaults() -> dict[str, Stored]:
    table = importlib.resources.files("lit_rl.runs") / "format_1_defaults.yaml"
    return yaml.safe_load(table.read_bytes())
