"""The policy of a team whose groups each have an actor of their own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lit_rl.backend.arrays import Array, arrays_of
from lit_rl.backend.modules import EvaluationMode
from lit_rl.errors import ConfigError
from lit_rl.policies import queries
from lit_rl.policies.actor import Actor
from lit_rl.spaces import ObservationLayout, Spaces
from lit_rl.spaces.groups import Place
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import Decision, Exploring, Observed, PolicyState


class Member(NamedTuple):
    place: Place
    actor: Actor


class Form(NamedTuple):
    """Of one row of a group's array. The team's array has room for the largest, and is of floats if any is."""

    shape: tuple[int, ...]
    is_float: bool

    @classmethod
    def of(cls, rows: Array) -> "Form":
        return cls(tuple(rows.shape[1:]), "float" in str(rows.dtype))

    @property
    def corner(self) -> tuple[Any, ...]:
        return (..., *map(slice, self.shape))

    @property
    def dtype(self) -> type:
        return np.float32 if self.is_float else np.int64


class GroupActor(Actor):
    """Scripted groups have no actor. Their rows get actions of 0, which the environment ignores."""

    def __init__(self, spaces: Spaces, members: Sequence[Member]) -> None:
        self.spaces, self.members, self.compiled = spaces, members, None
        self.evaluation_mode = EvaluationMode(())
        self.frozen: set[str] = set()  # these groups always act greedily
        self.state_forms = {
            place.group.name: _forms(actor.initial_state(place.spaces.team_size)) for place, actor in members
        }
        self.choice_forms: dict[str, Form] = {}  # known once the group has explored
        self.started_trained = False

    @property
    def device(self) -> torch.device:
        return self.members[0].actor.device

    def actor_of(self, player: str) -> Actor | None:
        return next((actor for place, actor in self.members if player in place.group.players), None)

    def begin_run(self, clock: Clock, *, trained: bool) -> None:
        self.started_trained = trained
        for _, actor in self.members:
            actor.begin_run(clock, trained=trained)

    def initial_state(self, batch_size: int) -> PolicyState:
        teams = batch_size // self.spaces.team_size
        return self._merged_states(
            [actor.initial_state(teams * place.spaces.team_size) for place, actor in self.members]
        )

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        decisions = [self._decide_for(member, observed, state, exploring) for member in self.members]
        xp, layout = arrays_of(decisions[0].actions), self.spaces.actions
        actions = xp.zeros((observed.rows // self.spaces.team_size, self.spaces.team_size, layout.dims), layout.dtype)
        choices = []
        for (place, _), (own, _, choice) in zip(self.members, decisions, strict=True):
            actions[:, place.players, place.dims] = own.reshape(len(actions), place.spaces.team_size, -1)
            if choice is not None:
                self.choice_forms[place.group.name] = Form.of(choice)
                choices.append((place, choice))
        state = self._merged_states([decision.state for decision in decisions])
        return Decision(actions.reshape(observed.rows, -1), state, _merged(choices) if choices else None)

    def predict(self, request: queries.Request, state: PolicyState | None) -> tuple[Any, PolicyState | None]:
        if not queries.is_by_player(self.spaces, request.obs):
            raise ConfigError(
                "The players are in groups, so predict takes a dictionary by player. For one group's observations, "
                f"use agent.group({self.members[0].place.group.name!r}).predict."
            )
        actions, after = {}, {}
        for place, actor in self.members:
            prefix = f"{place.group.name}/"
            obs = {name: own for name, own in request.obs.items() if str(name) in place.group.players}
            memory = {name.removeprefix(prefix): own for name, own in (state or {}).items() if name.startswith(prefix)}
            own_actions, own_state = actor.predict(self._request_for(place, request, obs), memory or None)
            actions.update(own_actions)
            after.update({prefix + name: array for name, array in (own_state or {}).items()})
        return actions, after or None

    def metrics(self) -> dict[str, float]:
        return self.members[0].actor.metrics()

    def _request_for(self, place: Place, request: queries.Request, obs: dict[Any, Any]) -> queries.Request:
        """Only some groups may have masks, so all is legal for a player who has none where the team's are known."""
        own = request._replace(obs=obs)
        if not place.spaces.masked or place.spaces.observations.holds_mask:
            return own
        in_observations = any(ObservationLayout(group.observation_space).holds_mask for group in self.spaces.groups)
        if not (request.action_masks or request.infos or in_observations):
            return own
        masks = queries.apply_infos(place.spaces, request.infos or {}, obs, None, request.action_masks)[2]
        anything = np.ones(place.spaces.actions.mask_size, bool)
        return own._replace(action_masks={name: anything if masks.get(name) is None else masks[name] for name in obs})

    def _decide_for(
        self, member: Member, observed: Observed, state: PolicyState, exploring: Exploring | None
    ) -> Decision:
        (place, actor), (obs, mask, alive) = member, observed
        own = Observed(
            {name: place.rows_of(leaf) for name, leaf in place.leaves_of(obs).items()},
            None if mask is None else place.rows_of(mask)[:, place.choices],
            None if alive is None else place.rows_of(alive),
        )
        memory = {
            name: arrays_of(state[name]).cast(place.rows_of(state[name])[form.corner], form.dtype)
            for name, form in self.state_forms[place.group.name].items()
        }
        if exploring is not None and exploring.ladder is not None:
            exploring = exploring._replace(ladder=place.rows_of(exploring.ladder))
        return actor.decide(own, memory, None if place.group.name in self.frozen else exploring)

    def _merged_states(self, states: Sequence[PolicyState]) -> PolicyState:
        pairs = list(zip(self.members, states, strict=True))
        return {name: _merged([(member.place, own[name]) for member, own in pairs]) for name in states[0]}


def _forms(state: Mapping[str, Array]) -> dict[str, Form]:
    return {name: Form.of(array) for name, array in state.items()}


def _merged(parts: Sequence[tuple[Place, Array]]) -> Array:
    """The team's rows from those of its groups, with zeros where none has anything."""
    (first, rows), forms = parts[0], [Form.of(array) for _, array in parts]
    whole = Form(tuple(map(max, zip(*(form.shape for form in forms), strict=True))), any(f.is_float for f in forms))
    teams = len(rows) // first.spaces.team_size
    merged = arrays_of(rows).zeros((teams, first.team_size, *whole.shape), whole.dtype)
    for (place, array), form in zip(parts, forms, strict=True):
        merged[:, place.players][form.corner] = array.reshape(teams, place.spaces.team_size, *form.shape)
    return merged.reshape(teams * first.team_size, *whole.shape)
