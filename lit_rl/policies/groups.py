"""The policy of a team whose groups each have networks of their own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.arrays import Array, arrays_of
from lit_rl.backend.devices import keeping_generators
from lit_rl.backend.modules import EvaluationMode, Module
from lit_rl.errors import ConfigError
from lit_rl.policies import queries
from lit_rl.policies.actor import Actor, TensorState
from lit_rl.policies.policy import Policy
from lit_rl.spaces import ObservationLayout, Spaces
from lit_rl.spaces.groups import GroupLayout, group_layouts
from lit_rl.types.batches import Observation
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import Decision, Exploring, Observed, PolicyState


class TeamPolicy(Policy):
    """One policy for each group that is not scripted. It steps through these, and predicts for all players."""

    pure = True
    ignores_mode = True
    acting: "TeamActor"

    def __init__(self, spaces: Spaces, policies: Mapping[str, Policy]) -> None:
        Module.__init__(self)  # the parts are its groups'
        self.spaces = spaces
        self.groups = dict(policies)
        self.members = nn.ModuleList(policies.values())
        self.acting = TeamActor(self, {name: policy.acting for name, policy in policies.items()})

    def group(self, name: str) -> Policy:
        if name not in self.groups:
            raise ConfigError(f"This policy has no networks for a group {name}. It has {', '.join(self.groups)}.")
        return self.groups[name]

    def initial_arrays(self, batch_size: int) -> NoReturn:
        self.acting.of_one_group()

    def step(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool = False) -> NoReturn:
        self.acting.of_one_group()


class RowSpec(NamedTuple):
    """The shape and kind of one row of a group's array.

    The team's array has room for the largest of its groups, and is of floats if any of them is.
    """

    shape: tuple[int, ...]
    dtype: type  # np.float32, np.int64 or bool

    @classmethod
    def of(cls, rows: Array | Tensor) -> "RowSpec":
        name = str(rows.dtype)
        if "float" in name:
            return cls(tuple(rows.shape[1:]), np.float32)
        return cls(tuple(rows.shape[1:]), bool if "bool" in name else np.int64)

    @property
    def entries(self) -> tuple[Any, ...]:
        """Picks the group's entries out of the team's array."""
        return (..., *map(slice, self.shape))

    def narrow(self, wide: Tensor) -> Tensor:
        """The group's entries of a team's tensor, in their own dtype."""
        if self.dtype is np.float32:
            return wide[self.entries]
        return wide[self.entries].to(torch.bool if self.dtype is bool else torch.int64)


class Emitted(NamedTuple):
    """The rows of what a group's policy gives beside its actions while it explores."""

    choice: RowSpec
    extras: dict[str, RowSpec]


class Member(NamedTuple):
    layout: GroupLayout
    actor: Actor


class TeamActor(Actor):
    """Hands each group's rows to its own actor. Scripted groups get actions of 0, which the environment ignores.

    Attributes:
        frozen: The groups that always act greedily.
        state_specs: For each group, the rows of its state.
        emitted: The same for its choice and extras, after `find_emitted`.
    """

    def __init__(self, policy: TeamPolicy, actors: Mapping[str, Actor]) -> None:
        self.policy = policy
        self.spaces = policy.spaces
        self.compiled = None
        self.started_trained = False
        self.evaluation_mode = EvaluationMode(())
        layouts = [layout for layout in group_layouts(self.spaces) if layout.name in actors]
        self.members = [Member(layout, actors[layout.name]) for layout in layouts]
        self.frozen: set[str] = set()
        self.state_specs = {
            layout.name: _specs(actor.initial_state(layout.spaces.team_size)) for layout, actor in self.members
        }
        self.emitted: dict[str, Emitted] = {}

    @property
    def device(self) -> torch.device:
        return self.members[0].actor.device

    def actor_of(self, player: str) -> Actor | None:
        """The actor that moves a player, unless its group is scripted."""
        for layout, actor in self.members:
            if player in layout.group.players:
                return actor
        return None

    def find_emitted(self) -> None:
        """Learn the rows of what each group emits from one blank step, as a resumed run may update before it acts."""
        for layout, actor in self.members:
            rows = layout.spaces.team_size
            obs = {name: np.stack([blank] * rows) for name, blank in layout.spaces.observations.blank().items()}
            mask = np.ones((rows, layout.spaces.actions.mask_size), bool) if layout.spaces.masked else None
            tensors = actor.tensors(Observed(obs, mask), actor.initial_state(rows))
            with torch.no_grad(), keeping_generators(self.device):
                sampled = actor.advance(*tensors, exploring=True)
            choice = sampled.actions if sampled.choice is None else sampled.choice
            self.emitted[layout.name] = Emitted(RowSpec.of(choice), _specs(sampled.extras))

    def of_one_group(self) -> NoReturn:
        raise ConfigError(f"The players are in groups. Ask one, as in agent.group({self.members[0].layout.name!r}).")

    def begin_run(self, clock: Clock, *, trained: bool) -> None:
        self.started_trained = trained
        for _, actor in self.members:
            actor.begin_run(clock, trained=trained)

    def initial_state(self, batch_size: int) -> PolicyState:
        teams = batch_size // self.spaces.team_size
        states = [actor.initial_state(teams * layout.spaces.team_size) for layout, actor in self.members]
        return self._merged_by_name(states)

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        decisions = [self._decide_for(member, observed, state, exploring) for member in self.members]
        teams = observed.rows // self.spaces.team_size
        shape = (teams, self.spaces.team_size, self.spaces.actions.dims)
        actions = arrays_of(decisions[0].actions).zeros(shape, self.spaces.actions.dtype)
        choices = []
        for (layout, _), decision in zip(self.members, decisions, strict=True):
            actions[:, layout.players, layout.dims] = decision.actions.reshape(teams, layout.spaces.team_size, -1)
            if decision.choice is not None:
                choices.append((layout, decision.choice))
        return Decision(
            actions=actions.reshape(observed.rows, -1),
            state=self._merged_by_name([decision.state for decision in decisions]),
            choice=_merged(choices) if choices else None,
            extras=self._merged_by_name([decision.extras for decision in decisions]),
        )

    def predict(self, request: queries.Request, state: PolicyState | None) -> tuple[Any, PolicyState | None]:
        if not queries.is_by_player(self.spaces, request.obs):
            raise ConfigError(
                "The players are in groups, so predict takes a dictionary by player. For one group's observations, "
                f"use agent.group({self.members[0].layout.name!r}).predict."
            )
        actions = {}
        next_state = {}
        for layout, actor in self.members:
            prefix = f"{layout.name}/"
            before = {name.removeprefix(prefix): row for name, row in (state or {}).items() if name.startswith(prefix)}
            group_actions, after = actor.predict(self._request_for(layout, request), before or None)
            actions.update(group_actions)
            next_state.update({prefix + name: array for name, array in (after or {}).items()})
        return actions, next_state or None

    def metrics(self) -> dict[str, float]:
        return self.members[0].actor.metrics()

    def _request_for(self, layout: GroupLayout, request: queries.Request) -> queries.Request:
        """A group's part of a request. Where the team's masks are known, all is legal for a player who has none."""
        obs = {player: seen for player, seen in request.obs.items() if str(player) in layout.group.players}
        request = request._replace(obs=obs)
        if not layout.spaces.masked or layout.spaces.observations.holds_mask:
            return request
        in_observations = any(ObservationLayout(group.observation_space).holds_mask for group in self.spaces.groups)
        if not (request.action_masks or request.infos or in_observations):
            return request
        masks = queries.apply_infos(layout.spaces, request).action_masks or {}
        anything = np.ones(layout.spaces.actions.mask_size, bool)
        completed = {player: anything if masks.get(player) is None else masks[player] for player in obs}
        return request._replace(action_masks=completed)

    def _decide_for(
        self, member: Member, observed: Observed, state: PolicyState, exploring: Exploring | None
    ) -> Decision:
        layout = member.layout
        shown = Observed(
            obs={name: layout.rows_of(leaf) for name, leaf in layout.leaves_of(observed.obs).items()},
            mask=None if observed.mask is None else layout.rows_of(observed.mask)[:, layout.choices],
            alive=None if observed.alive is None else layout.rows_of(observed.alive),
        )
        group_state = {}
        for name, spec in self.state_specs[layout.name].items():
            rows = layout.rows_of(state[name])
            group_state[name] = arrays_of(rows).cast(rows[spec.entries], spec.dtype)
        if layout.name in self.frozen:
            exploring = None
        elif exploring is not None and exploring.ladder is not None:
            exploring = exploring._replace(ladder=layout.rows_of(exploring.ladder))
        return member.actor.decide(shown, group_state, exploring)

    def _merged_by_name(self, of_members: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        parts: dict[str, list[tuple[GroupLayout, Array]]] = {}
        for member, arrays in zip(self.members, of_members, strict=True):
            for name, array in arrays.items():
                parts.setdefault(name, []).append((member.layout, array))
        return {name: _merged(of_groups) for name, of_groups in parts.items()}


def _specs(arrays: Mapping[str, Array | Tensor]) -> dict[str, RowSpec]:
    return {name: RowSpec.of(array) for name, array in arrays.items()}


def _merged(parts: Sequence[tuple[GroupLayout, Array]]) -> Array:
    """The team's rows from those of its groups, with zeros where none has anything."""
    specs = [RowSpec.of(array) for _, array in parts]
    shape = tuple(max(sizes) for sizes in zip(*(spec.shape for spec in specs), strict=True))
    dtype = np.float32 if any(spec.dtype is np.float32 for spec in specs) else np.int64
    first, first_rows = parts[0]
    teams = len(first_rows) // first.spaces.team_size
    merged = arrays_of(first_rows).zeros((teams, first.team_size, *shape), dtype)
    for (layout, array), spec in zip(parts, specs, strict=True):
        merged[:, layout.players][spec.entries] = array.reshape(teams, layout.spaces.team_size, *spec.shape)
    return merged.reshape(teams * first.team_size, *shape)
