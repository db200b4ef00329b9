"""An agent for a team of unlike players: one agent of its kind for each group, trained in the same updates."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Never, Protocol, cast

import torch
from torch import Tensor, nn

from lit_rl.errors import ConfigError
from lit_rl.metrics import probe
from lit_rl.policies.actor import Actor
from lit_rl.policies.groups import Form, GroupActor, Member
from lit_rl.spaces import Spaces
from lit_rl.spaces.groups import Place, places_in
from lit_rl.training.learner import Trainable, phase_loss
from lit_rl.training.phases import Phase
from lit_rl.training.rollout_steps import Fields, flat
from lit_rl.types.batches import STATE_ROWS, Batch, Rollout, fields_of, from_fields, is_table, map_fields
from lit_rl.types.needs import DataNeeds, RolloutNeeds
from lit_rl.types.protocols import LearnsFromRollouts, Loss

MODULE = "by_group"  # the name of the groups' networks in an agent
TAKEN_OVER = ("phases", "observe", "lr_scales", "target_pairs", "prepare_rollout", "finish_rollout")
"""The methods of an agent that its `Team` answers, as the agent then has no networks of its own."""


class GroupAgent(Trainable, Protocol):
    """What a team uses of its agents."""

    @property
    def acting(self) -> Actor: ...

    def build(self, spaces: Spaces) -> None: ...

    def _prepare_fit(self) -> None: ...

    def _complete_phases(self) -> Sequence[Phase[Never]]: ...

    def data_needs(self) -> DataNeeds | RolloutNeeds: ...

    def lr_scales(self) -> Mapping[str, float]: ...

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]: ...


class Learning(NamedTuple):
    path: str  # of its agent among the team's modules
    place: Place
    agent: GroupAgent


class Team:
    """Batches hold whole teams. Each group takes its own rows from them, and the groups' losses add."""

    def __init__(self, spaces: Spaces, make_agent: Callable[[], GroupAgent]) -> None:
        places = {str(at): place for at, place in enumerate(places_in(spaces)) if not place.group.scripted}
        if not places:
            raise ConfigError("Opponents move every group, so there is nothing to learn.")
        agents = {key: make_agent() for key in places}
        for key, agent in agents.items():
            agent.build(places[key].spaces)
        self.networks = nn.ModuleDict(cast(dict[str, nn.Module], agents))
        self.groups = self._learners = [
            Learning(f"{MODULE}.{key}", places[key], agent) for key, agent in agents.items()
        ]
        self._needs = self.groups[0].agent.data_needs()  # the groups' agents have equal options
        self.actor = GroupActor(spaces, [Member(place, agent.acting) for _, place, agent in self.groups])

    def begin_run(self, frozen: Collection[str], **shared: object) -> None:
        """The `frozen` groups keep their weights. All agents get the `shared` attributes, such as the run's clock."""
        for _, _, agent in self.groups:
            vars(agent).update(shared)
        self._learners = [group for group in self.groups if group.place.group.name not in frozen]
        self.actor.frozen = set(frozen)
        if not self._learners:
            raise ConfigError("Every group is frozen or scripted, so there is nothing to learn.")

    def phases(self) -> list[Phase[Batch]]:
        joint = []
        for own in zip(*(agent._complete_phases() for _, _, agent in self._learners), strict=True):
            trains = [
                part
                for (_, _, agent), phase in zip(self._learners, own, strict=True)
                for part in phase.parts() or [cast(nn.Module, agent)]
            ]
            joint.append(Phase(functools.partial(self._loss, own), trains, own[0].every_updates, own[0].name))
        return joint

    def observe(self, batch: Batch) -> None:
        for _, place, agent in self._learners:
            agent.observe(self._part_of(batch, place))

    def lr_scales(self) -> dict[str, float]:
        return {f"{path}.{name}": scale for path, _, agent in self.groups for name, scale in agent.lr_scales().items()}

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [pair for _, _, agent in self._learners for pair in agent.target_pairs()]

    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """A row holds as many prepared rows of each group as the group has players, or one whole episode."""
        parts: Fields = {}
        shared: Fields = {}
        for _, place, agent in self._learners:
            own = map_fields(lambda tensor, place=place: tensor[:, :, place.players], fields_of(rollout))
            own = from_fields(Rollout, self._narrowed(own, place), own["reward"].shape)
            prepared = fields_of(cast(LearnsFromRollouts, agent).prepare_rollout(own))
            if not self._needs.whole_episodes:
                prepared = map_fields(lambda rows, size=place.spaces.team_size: rows.unflatten(0, (-1, size)), prepared)
            if is_table(table := prepared.get("critic_obs")):  # all groups read the same states
                shared["critic_obs"] = table
                prepared["critic_obs"] = table[STATE_ROWS]
            parts.update(_flattened(prepared, place.players.start))
        return from_fields(Rollout, {"reward": prepared["reward"], "groups": parts, **shared})

    def finish_rollout(self, prepared: Rollout) -> None:
        for _, place, agent in self._learners:
            cast(LearnsFromRollouts, agent).finish_rollout(cast(Rollout, self._part_of(prepared, place)))

    def _loss(self, phases: Sequence[Phase[Never]], batch: Batch) -> Loss:
        teams, totals, errors = len(fields_of(batch)["reward"]) // self.actor.spaces.team_size, [], []
        stats: dict[str, Tensor] = {}
        for (_, place, agent), phase in zip(self._learners, phases, strict=True):
            with probe.named(f"{place.group.name}/"):
                loss = phase_loss(agent, cast(Phase[Batch], phase), own := self._part_of(batch, place), is_first=False)
            totals.append(loss.total)
            if loss.errors is not None and not isinstance(batch, Rollout):
                errors.append(_of_present_players(loss.errors.view(teams, -1), fields_of(own).get("weight")))
            stats.update({f"{place.group.name}/{name}": value for name, value in loss.stats.items()})
            if "kl" in loss.stats:  # `max_kl` holds for each group
                stats["kl"] = torch.maximum(stats.get("kl", kl := loss.stats["kl"].mean()), kl)
        return Loss(torch.stack(totals).sum(), torch.stack(errors).mean(0) if errors else None, stats)

    def _part_of(self, batch: Batch, place: Place) -> Batch:
        fields = fields_of(batch)
        if not isinstance(batch, Rollout):
            return from_fields(type(batch), self._narrowed(map_fields(place.rows_of, fields), place))
        own = _nested(fields["groups"], place.players.start)
        if is_table(batch.critic_obs):
            own["critic_obs"] = {**batch.critic_obs, STATE_ROWS: own["critic_obs"]}
        return from_fields(Rollout, own if self._needs.whole_episodes else map_fields(flat, own))

    def _narrowed(self, fields: Fields, place: Place) -> Fields:
        """The rows of a group's players, without the room that they have for other groups."""
        needs, name = self._needs, place.group.name
        takes_actions = isinstance(needs, RolloutNeeds) and needs.action_values

        def actions(wide: Tensor) -> Tensor:
            return wide[..., place.dims].long() if place.spaces.actions.discrete else wide[..., place.dims]

        narrow: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("obs", "next_obs"), lambda obs: place.spaces.observations.pack(place.leaves_of(obs))),
            **dict.fromkeys(("action", "last_action"), actions),
            **dict.fromkeys(("mask", "next_mask"), lambda mask: mask[..., place.choices]),
            "choice": actions if takes_actions else lambda choice: _in_form(choice, self.actor.choice_forms[name]),
            "state": lambda state: {
                key: _in_form(own, self.actor.state_forms[name][key]) for key, own in state.items()
            },
        }
        return {key: narrow[key](field) if key in narrow else field for key, field in fields.items()}


def with_groups(names: Collection[str], spaces: Spaces) -> list[str]:
    """Some statistics, and each group's of them."""
    return [*names, *(f"{group.name}/{name}" for group in spaces.groups for name in names)]


def frozen_in(run: Spaces, asked: Collection[str]) -> list[str]:
    """The groups that do not learn in a run. An agent may have networks for one that is scripted there."""
    names = [group.name for group in run.groups]
    if unknown := [name for name in asked if name not in names]:
        raise ConfigError(f"frozen_groups: there is no group {unknown[0]}. The run has {', '.join(names) or 'none'}.")
    return [*asked, *(group.name for group in run.groups if group.scripted)]


def _of_present_players(errors: Tensor, weight: Tensor | None) -> Tensor:
    """The mean `[teams]` of `errors [teams, players]`, or `[teams, 1]` under a mixer."""
    if weight is None:
        return errors.mean(1)
    present = weight.view(len(errors), -1) > 0
    return (errors * present).sum(1) / present.sum(1).clamp(min=1)


def _in_form(tensor: Tensor, form: Form) -> Tensor:
    return tensor[form.corner] if form.is_float else tensor[form.corner].long()


def _flattened(fields: Fields, group: int) -> Iterator[tuple[str, Tensor]]:
    for name, field in fields.items():
        leaves = {f"/{leaf}": tensor for leaf, tensor in field.items()} if isinstance(field, dict) else {"": field}
        yield from ((f"{group}/{name}{leaf}", tensor) for leaf, tensor in leaves.items())


def _nested(by_key: Mapping[str, Tensor], group: int) -> Fields:
    fields: Fields = {}
    for key, tensor in by_key.items():
        owner, name, *leaf = key.split("/", 2)
        if owner == str(group):
            fields[name] = {**fields.get(name, {}), leaf[0]: tensor} if leaf else tensor
    return fields
