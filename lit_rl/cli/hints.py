"""What an unknown option may have meant."""

import lit_rl
from lit_rl.data.base import RunData
from lit_rl.errors import did_you_mean
from lit_rl.runs.options.recipes import Part, defaults_of

SB3_NAMES = {
    "buffer_size": "data.capacity",
    "ent_coef": "model.entropy_weight (SAC: model.temperature)",
    "learning_rate": "model.lr",
    "learning_starts": "data.warmup_steps",
    "n_envs": "data.num_envs",
    "n_epochs": "model.passes",
    "n_steps": "data.rollout_length (Q agents: model.n_step)",
    "net_arch": "model.hidden_sizes",
    "seed": "seed_everything",
    "target_kl": "model.max_kl",
    "target_update_interval": "model.target_every_updates",
    "tau": "model.target_tau",
    "total_timesteps": "data.total_steps",
    "train_freq": "data.updates_per_step",
    "vf_coef": "model.value_weight",
}


def hint_for(key: str, section: str, known: list[str], data_class: str) -> str:
    """A sentence, with a leading space, on what an unknown key may have meant. Empty if nothing comes near.

    `known` has the dotted keys of all sections but the agent's.
    """
    name = key.rpartition(".")[2]
    nearby = {other.rpartition(".")[2] for other in known if other.startswith(f"{section}.")} or set(known)
    if section == "model":
        nearby = _options_of(lit_rl.Agent, Part)
    elif section == "data":
        nearby |= _options_of(Part)
    if name in nearby:
        return ""
    if name in SB3_NAMES:
        return f" Did you mean {SB3_NAMES[name]}?"
    if section == "data" and name in _options_of(RunData):
        return f" This run has {data_class}, which has no {name}."
    for other in known:
        if other.endswith(f".{name}"):
            return f" Did you mean {other}?"
    if name in _options_of(lit_rl.Agent):
        return f" Did you mean model.{name}?"
    return did_you_mean(name, nearby)


def _options_of(*bases: type) -> set[str]:
    exports = (getattr(lit_rl, name) for name in lit_rl.__all__)
    return {name for cls in exports if isinstance(cls, type) and issubclass(cls, bases) for name in defaults_of(cls)}
