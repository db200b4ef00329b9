"""A team of unlike players: one set of the agent's networks for each group, trained in the same updates."""

import copy
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Never, cast

import torch
from torch import Tensor, nn

from lit_rl.errors import ConfigError
from lit_rl.metrics import probe
from lit_rl.networks.inputs import Inputs
from lit_rl.policies.groups import RowSpec, TeamPolicy
from lit_rl.spaces import Spaces
from lit_rl.spaces.groups import GroupLayout, group_layouts
from lit_rl.training.acting import frozen_policy
from lit_rl.training.learner import Trainable, phase_loss
from lit_rl.training.networks import Networks
from lit_rl.training.phases import Phase
from lit_rl.training.rollout_steps import flat
from lit_rl.types.batches import (
    STATE_ROWS,
    Batch,
    Fields,
    Rollout,
    Trajectory,
    Transition,
    fields_of,
    from_fields,
    is_table,
    map_fields,
)
from lit_rl.types.protocols import Loss

MODULE = "by_group"  # the name of the groups' networks in an agent
OF_EACH_GROUP = ("spaces", "training", "scored_on", "_actor", "_team")  # a group never reads the agent's


class GroupNetworks(NamedTuple):
    key: str  # in the agent's ModuleDict
    layout: GroupLayout
    networks: Networks


class Team:
    """Learns for all groups. Batches hold whole teams: each group takes its own rows, and the groups' losses add."""

    pure = True  # leaving aside the agent's class

    def __init__(self, agent: nn.Module, spaces: Spaces) -> None:
        self.groups: list[GroupNetworks] = []
        for number, layout in enumerate(group_layouts(spaces)):
            if not layout.group.scripted:
                networks = _networks_from_constructor(agent)
                networks._make_all_networks(layout.spaces)
                self.groups.append(GroupNetworks(str(number), layout, networks))
        if not self.groups:
            raise ConfigError("Opponents move every group, so there is nothing to learn.")
        self.by_key = nn.ModuleDict({group.key: group.networks for group in self.groups})
        self.policy = TeamPolicy(spaces, {group.layout.name: group.networks.acting.policy for group in self.groups})
        self._agent = cast(Trainable, agent)
        self._learners = self.groups
        self._needs = self.groups[0].networks.data_needs()

    def begin_run(self, frozen: Collection[str]) -> None:
        """Get ready to learn. The `frozen` groups keep their weights, and act greedily."""
        self.policy.acting.find_emitted()
        self._learners = [group for group in self.groups if group.layout.name not in frozen]
        self.policy.acting.frozen = set(frozen)
        if not self._learners:
            raise ConfigError("Every group is frozen or scripted, so there is nothing to learn.")

    def follow_agent_in(self, attribute: str) -> None:
        """Have every group read an attribute that was just set on the agent, and not a value of its own."""
        for group in self.groups:
            if attribute not in OF_EACH_GROUP:
                vars(group.networks).pop(attribute, None)

    def frozen_policy(self, kept_hooks: Collection[int]) -> TeamPolicy:
        """A snapshot of every group's policy."""
        policies = {}
        weight_names = {}
        for position, (key, layout, networks) in enumerate(self.groups):
            policy = frozen_policy(networks, networks.acting.policy, kept_hooks)
            policies[layout.name] = policy
            for agent_name, name in policy.weight_names.items():
                weight_names[f"{MODULE}.{key}.{agent_name}"] = f"members.{position}.{name}"
        team = TeamPolicy(self.policy.spaces, policies).eval()
        team.weight_names = weight_names
        team.acting.frozen = set(self.policy.acting.frozen)
        return team

    # What the learner uses, as it would of an agent without groups.

    @property
    def inputs(self) -> Inputs:
        return self._agent.inputs

    @property
    def augmentation(self) -> None:
        """None, as each group's loss augments its own images."""

    @property
    def max_grad_norm(self) -> float | None:
        return self._agent.max_grad_norm

    def modules(self) -> Iterator[nn.Module]:
        return self._agent.modules()

    def _complete_phases(self) -> list[Phase[Batch]]:
        """One joint phase for each of the agent's."""
        joint = []
        for phases in zip(*(group.networks._complete_phases() for group in self._learners), strict=True):
            trains: list[nn.Module | nn.Parameter] = []
            for group, phase in zip(self._learners, phases, strict=True):
                trains += phase.parts() or [group.networks]
            loss = functools.partial(self._loss, phases)
            joint.append(Phase(loss, trains, every_updates=phases[0].every_updates, name=phases[0].name))
        return joint

    def observe(self, batch: Batch) -> None:
        for _, layout, networks in self._learners:
            networks.observe(self._part_of(batch, layout))

    def follow_progress(self, progress: float) -> None:
        for group in self._learners:
            group.networks.follow_progress(progress)

    def follow_returns(self, sizes: Tensor) -> None:
        for _, layout, networks in self._learners:
            networks.follow_returns(sizes[:, layout.players])

    def lr_scales(self) -> dict[str, float]:
        scales = {}
        for key, _, networks in self.groups:
            scales.update({f"{MODULE}.{key}.{name}": scale for name, scale in networks.lr_scales().items()})
        return scales

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [pair for group in self._learners for pair in group.networks.target_pairs()]

    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """A row holds as many prepared rows of each group as the group has players, or one whole episode."""
        parts: Fields = {}
        shared: Fields = {}
        for _, layout, networks in self._learners:
            fields = rollout.of_players(layout.players, layout.team_size)
            of_group = from_fields(Rollout, self._narrowed(fields, layout), fields["reward"].shape)
            prepared = fields_of(networks.prepare_rollout(of_group))
            if not self._needs.whole_episodes:
                by_team = functools.partial(Tensor.unflatten, dim=0, sizes=(-1, layout.spaces.team_size))
                prepared = map_fields(by_team, prepared)
            for name, field in prepared.items():
                if is_table(field):  # all groups read the same states, each by rows of its own
                    shared[name] = field
                    prepared[name] = field[STATE_ROWS]
            parts.update(_flattened(prepared, layout.players.start))
        return from_fields(Rollout, {"reward": prepared["reward"], "groups": parts, **shared})

    def finish_rollout(self, prepared: Rollout) -> None:
        for _, layout, networks in self._learners:
            networks.finish_rollout(self._part_of(prepared, layout))

    def _loss(self, phases: Sequence[Phase[Never]], batch: Batch) -> Loss:
        totals = []
        errors = []
        stats: dict[str, Tensor] = {}
        for (_, layout, networks), phase in zip(self._learners, phases, strict=True):
            part = self._part_of(batch, layout)
            with probe.named(f"{layout.name}/"):
                loss = phase_loss(networks, cast(Phase[Batch], phase), part, is_first=False)
            totals.append(loss.total)
            if loss.errors is not None and not isinstance(batch, Rollout):
                errors.append(_of_present_players(loss.errors, part, layout.spaces.team_size))
            stats.update({f"{layout.name}/{name}": value for name, value in loss.stats.items()})
            if "kl" in loss.stats:  # `max_kl` holds for each group
                kl = loss.stats["kl"].mean()
                stats["kl"] = torch.maximum(stats.get("kl", kl), kl)
        return Loss(torch.stack(totals).sum(), torch.stack(errors).mean(0) if errors else None, stats)

    def _part_of(self, batch: Batch, layout: GroupLayout) -> Batch:
        """One group's batch within the team's."""
        if not isinstance(batch, Rollout):
            return from_fields(type(batch), self._narrowed(batch.of_players(layout.players, layout.team_size), layout))
        fields = fields_of(batch)
        part = _nested(fields["groups"], layout.players.start)
        for name, field in fields.items():
            if is_table(field):
                part[name] = {**field, STATE_ROWS: part[name]}
        return from_fields(Rollout, part if self._needs.whole_episodes else map_fields(flat, part))

    def _narrowed(self, fields: Fields, layout: GroupLayout) -> Fields:
        """The rows of a group's players, without the room that they have for other groups."""
        actor = self.policy.acting
        chooses_actions = self._needs.action_values
        narrowed = dict(fields)
        for name, field in fields.items():
            if name in ("obs", "next_obs"):
                narrowed[name] = layout.spaces.observations.pack(layout.leaves_of(field))
            elif name == "action" or (name == "choice" and chooses_actions):
                actions = field[..., layout.dims]
                narrowed[name] = actions.long() if layout.spaces.actions.discrete else actions
            elif name in ("mask", "next_mask"):
                narrowed[name] = field[..., layout.choices]
            elif name == "choice":
                narrowed[name] = actor.emitted[layout.name].choice.narrow(field)
            elif name == "state":
                narrowed[name] = _narrowed_entries(field, actor.state_specs[layout.name])
            elif name == "extras":
                narrowed[name] = _narrowed_entries(field, actor.emitted[layout.name].extras)
        if narrowed.get("extras") == {}:  # only other groups emit any
            del narrowed["extras"]
            narrowed.pop("emitted", None)
        return narrowed


def frozen_in(run: Spaces, asked: Collection[str]) -> list[str]:
    """The groups that do not learn in a run. An agent may have networks for one that is scripted there."""
    names = [group.name for group in run.groups]
    for name in asked:
        if name not in names:
            raise ConfigError(f"frozen_groups: there is no group {name}. The run has {', '.join(names) or 'none'}.")
    return [*asked, *(group.name for group in run.groups if group.scripted)]


def _networks_from_constructor(agent: nn.Module) -> Networks:
    """A group's networks before `make_networks`: its own copy of each module that the agent's constructor made."""
    networks = Networks(type(agent), agent)
    vars(networks).update(_team=None, _actor=None, scored_on=None)
    memo: dict[int, Any] = {id(agent): networks}
    for register in ("_modules", "_parameters", "_buffers"):
        made = {name: value for name, value in vars(agent)[register].items() if name not in ("inputs", MODULE)}
        vars(networks)[register] = copy.deepcopy(made, memo)
    vars(networks)["_non_persistent_buffers_set"] |= vars(agent)["_non_persistent_buffers_set"]
    return networks


def _of_present_players(errors: Tensor, batch: Batch, players: int) -> Tensor:
    """The mean error `[teams]` of a group's present players. `errors` has one for each, or under a mixer each team."""
    assert isinstance(batch, Transition | Trajectory)
    weight: Tensor | None
    if isinstance(batch, Trajectory):
        teams = len(batch)
        weight = batch.weight.amax(1)
    else:
        teams = len(batch) // players
        weight = batch.weight
    errors = errors.view(teams, -1)
    if weight is None:
        return errors.mean(1)
    present = weight.view(teams, -1) > 0
    return (errors * present).sum(1) / present.sum(1).clamp(min=1)


def _narrowed_entries(wide: Mapping[str, Tensor], specs: Mapping[str, RowSpec]) -> dict[str, Tensor]:
    return {name: specs[name].narrow(tensor) for name, tensor in wide.items() if name in specs}


def _flattened(fields: Fields, group: int) -> dict[str, Tensor]:
    """A group's fields under keys like `0/obs/position`, so that one dictionary holds those of all groups."""
    by_key = {}
    for name, field in fields.items():
        if isinstance(field, dict):
            by_key.update({f"{group}/{name}/{leaf}": tensor for leaf, tensor in field.items()})
        else:
            by_key[f"{group}/{name}"] = field
    return by_key


def _nested(by_key: Mapping[str, Tensor], group: int) -> Fields:
    """The inverse of `_flattened`."""
    fields: Fields = {}
    for key, tensor in by_key.items():
        owner, name, *leaf = key.split("/", 2)
        if owner != str(group):
            continue
        if leaf:
            fields.setdefault(name, {})[leaf[0]] = tensor
        else:
            fields[name] = tensor
    return fields
