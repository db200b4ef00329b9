"""The one description of how to make an environment, which DataModules, evaluation and checkpoints hold."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias, cast

import gymnasium as gym
import pettingzoo
import torch

from lit_rl.envs.base import Envs
from lit_rl.envs.games.game_checks import check_game
from lit_rl.envs.games.game_env import GameEnv
from lit_rl.envs.games.live import LiveAdapter, LiveEnvs
from lit_rl.envs.games.match import MatchAdapter
from lit_rl.envs.games.opponents import GroupOpponents, OneOpponent, Opponent, OpponentSource, make_opponent
from lit_rl.envs.games.players import without_checkers
from lit_rl.envs.games.saved_opponents import LIVE, opponent_from_plain, opponent_to_plain
from lit_rl.envs.games.sides import plays_as_team
from lit_rl.envs.games.teams import ParallelAdapter, TurnsAdapter
from lit_rl.envs.gym.adapter import EnvAdapter, layers_of
from lit_rl.envs.gym.batching import PythonEnvs
from lit_rl.envs.gym.hosts import constructing
from lit_rl.envs.gym.single_player import ExactObservations, GymAdapter
from lit_rl.envs.ids import Maker, accepts, make_explained, registered, single_maker, takes
from lit_rl.envs.keys import Keys
from lit_rl.envs.locks import EnvLock
from lit_rl.envs.simulators.libraries import simulator_for
from lit_rl.envs.simulators.making import takes_seed, vector_maker
from lit_rl.envs.simulators.simulator import is_vector_env
from lit_rl.envs.simulators.vector import VectorEnvs
from lit_rl.envs.tasks import TASKS
from lit_rl.envs.tasks.arrays import ArrayEnvs
from lit_rl.envs.wrappers import SuccessReward
from lit_rl.errors import ConfigError
from lit_rl.runs.options.fingerprints import Unsaved
from lit_rl.runs.options.recipes import Recipe, is_complete, to_factory, to_plain, typed_recipe
from lit_rl.runs.options.typed_values import from_typed, to_typed
from lit_rl.spaces.groups import Grouping
from lit_rl.types.games import Game, Partnerships, side_of_each_seat

NATIVE = "native"
SingleEnv: TypeAlias = gym.Env | pettingzoo.AECEnv | pettingzoo.ParallelEnv


@dataclass(frozen=True)
class EnvFactory:
    """Makes any number of equal environments: `env(**kwargs)`, each wrapper in turn, then frame stacking."""

    env: str | Callable[..., Any] | Game[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    wrappers: Sequence[Any] = ()
    frame_stack: int = 1
    cooperative: bool = False
    turn_based: bool = False  # of an id that PettingZoo offers in both forms, take that one
    native: bool = False  # of an id that has a vector environment of its own, take that
    observation_keys: Sequence[str] | None = None
    success_key: str | None = None
    hardware: bool = False  # a real machine: there is one copy, which may be the caller's own
    critic_keys: Sequence[str] | None = None
    info_keys: Sequence[str] | None = None
    groups: Grouping | None = None
    sides: Partnerships | None = None  # the agent moves all seats of one, or in a live game of each
    scripted: Mapping[str, OneOpponent] = field(default_factory=dict)  # who moves each of these groups
    borrowed: bool = False  # `env` returns the caller's own single instance, which is never closed or stored

    def __post_init__(self) -> None:
        is_maker = isinstance(self.env, str | Unsaved | Game) or callable(self.env)
        if not (is_maker or self.is_instance or self._is_callers_machine):
            raise ConfigError(
                f"env must be an id or a function that returns a new environment; got {self.env!r}. "
                "Training and evaluation need several copies, so pass `lambda: gym.make(...)`. For a real "
                "machine, set hardware=True."
            )
        for name in ("observation_keys", "critic_keys", "info_keys"):
            keys = getattr(self, name)
            if isinstance(keys, str) or (keys is not None and not keys):
                raise ConfigError(f"{name} must be a list of at least one key; got {keys!r}.")

    @property
    def keys(self) -> Keys:
        return Keys(self.observation_keys, self.success_key, critic=self.critic_keys or (), info=self.info_keys or ())

    @property
    def most_copies(self) -> int | None:
        return 1 if self.borrowed else None

    @property
    def is_instance(self) -> bool:
        """Whether `env` is a caller's own vector environment, of which there is no second."""
        return is_vector_env(self.env)

    @property
    def is_batched(self) -> bool:
        """Whether it is known to make all its copies as one vector environment."""
        return vector_maker(self.env, {}, count=1, native=self.native) is not None

    @property
    def _is_callers_machine(self) -> bool:
        return self.hardware and isinstance(self.env, gym.Env)

    @functools.cached_property
    def is_team_game(self) -> bool:
        """Whether it is a turn-based game whose seats all play together. This makes a copy to ask."""
        with constructing(self.name), contextlib.closing(self()) as env:
            return plays_as_team(env, self.name, cooperative=self.cooperative, has_opponent=False)

    def check_ranks(self, ranks: int) -> None:
        """Refuse to open a real machine on several ranks."""
        if self.hardware and ranks > 1:
            raise ConfigError(f"With hardware there is one {self.name}, but each of {ranks} ranks would open it.")

    @property
    def name(self) -> str:
        if self.is_instance or self._is_callers_machine or isinstance(self.env, Game):
            return type(getattr(self.env, "unwrapped", self.env)).__name__
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", "environment")

    def open(
        self,
        count: int,
        vectorization: str = "sync",
        opponent: OpponentSource | None = None,
        render_mode: str | None = None,
        device: torch.device | None = None,
        seed: int = 0,
        *,
        with_state: bool = False,
    ) -> Envs:
        """Make `count` copies. A vector environment that takes no `num_envs` has its own number of them.

        `seed` is for one that is seeded when it is made. `with_state` also reads a team's `state()`, for a critic.
        """
        if self.hardware:
            count = 1
        if self.scripted and (opponent is None or isinstance(opponent, Mapping)):
            opponent = cast(OpponentSource, {**self.scripted, **(opponent or {})})
        read_by_adapters = (opponent, self.groups, self.info_keys, self.observation_keys, self.critic_keys)
        needs_adapters = any(option is not None for option in read_by_adapters)
        if self.env in (*TASKS, *TASKS.values()) and not needs_adapters:
            return ArrayEnvs(self(render_mode), count, self.name)

        is_live = opponent == LIVE
        rival = None if opponent is None else make_opponent(opponent)
        make_vector = vector_maker(
            self.env, self._keywords(), count=count, native=self.native, render_mode=render_mode, device=device
        )
        made = []  # only what it returns tells what a function makes
        with constructing(self.name):
            if make_vector is not None:
                made.append(make_vector(seed))
            elif vectorization != "async":
                made.append(self._make_unwrapped(render_mode))
        if made and is_vector_env(made[0]):
            return self._open_vector(made[0], make_vector, vectorization, has_opponent=rival is not None)
        if vectorization == NATIVE:
            raise ConfigError(f"{self.name} has no vector environment of its own. Use vectorization: sync or async.")
        if make_vector is not None:
            self._single(made.pop()).close()

        keys = self.keys._replace(state=with_state)
        adapt = functools.partial(self._adapter_for, opponent=rival, keys=keys)
        if is_live:
            adapt = functools.partial(self._live_adapter_for, keys=keys)
        make_adapter = functools.partial(self._adapter, adapt, render_mode, made)
        envs = (LiveEnvs if is_live else PythonEnvs)(make_adapter, count, self.name, vectorization)
        envs.is_hardware = self.hardware
        return envs

    def __call__(self, render_mode: str | None = None) -> Any:
        """Make one Gymnasium or PettingZoo environment, in its wrappers."""
        return self._wrapped(self._make_unwrapped(render_mode))

    def sides_in(self, env: pettingzoo.AECEnv) -> Partnerships | None:
        """The partnerships that were given, or else those of a `Game`."""
        if self.sides is None and isinstance(env.unwrapped, GameEnv):
            return env.unwrapped.game.sides
        return self.sides

    def _wrapped(self, unwrapped: object) -> Any:
        env: Any = self._single(unwrapped)
        if not isinstance(env, gym.Env) and (self.wrappers or self.frame_stack > 1):
            raise ConfigError(
                "wrappers and frame_stack are for Gymnasium environments. Wrap a PettingZoo one in the function "
                "that makes it."
            )
        env = self._with_wrappers(env, gym.Wrapper, "lit_rl.envs", "gymnasium.wrappers")
        for layer in layers_of(env, gym.Wrapper):
            if isinstance(layer, SuccessReward):
                layer.key = layer.key or self.success_key
        if isinstance(env, gym.Env) and self.observation_keys is not None:
            env = gym.Wrapper(env)  # only the entries that a space declares are ever read
            env.observation_space = self.keys.read_from(env.observation_space)
        if self.frame_stack > 1:
            env = gym.wrappers.FrameStackObservation(ExactObservations(env), self.frame_stack)
        return env

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        """What `from_plain` takes. Code is there by its fingerprint, which is taken once, as code may keep state."""
        names = [option.name for option in dataclasses.fields(self) if option.name != "borrowed"]
        return {
            **to_plain({name: getattr(self, name) for name in names}),
            "env": self.env if isinstance(self.env, str) else Unsaved.of(self.env).to_plain(),
            "kwargs": {name: _whole_or_unsaved(to_typed(value), value) for name, value in self.kwargs.items()},
            "wrappers": [_whole_or_unsaved(typed_recipe(recipe), recipe) for recipe in self.wrappers],
            "scripted": opponent_to_plain(self.scripted),
        }

    def with_scripted(self, scripted: Mapping[str, OneOpponent]) -> "EnvFactory":
        """The same with other opponents for its groups. It keeps the fingerprints that it has."""
        changed = dataclasses.replace(self, scripted=scripted)
        vars(changed)["plain"] = {**self.plain, "scripted": opponent_to_plain(scripted)}
        return changed

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "EnvFactory":
        """The reverse of `plain`. It opens only once all that is `Unsaved` in it has been replaced."""
        restored = {
            "env": Unsaved.restore(plain["env"]),
            "kwargs": {name: Unsaved.restore(value) for name, value in plain["kwargs"].items()},
            "wrappers": [Unsaved.restore(recipe) for recipe in plain["wrappers"]],
            "scripted": opponent_from_plain(plain["scripted"]),
        }
        return cls(**{**plain, **restored})

    @classmethod
    def lending(cls, env: SingleEnv, like: "EnvFactory | None") -> "EnvFactory":
        """A factory of one copy, which is the caller's own environment, read as `like` reads its."""
        cooperative = like is not None and like.cooperative
        return cls(lambda: env, cooperative=cooperative, borrowed=True).reading_like(like)

    def reading_like(self, other: "EnvFactory | None") -> "EnvFactory":
        """The same with the keys, groups and opponents of another."""
        if other is None:
            return self
        kept = (
            "observation_keys",
            "success_key",
            "hardware",
            "critic_keys",
            "info_keys",
            "groups",
            "sides",
            "scripted",
        )
        return dataclasses.replace(self, **{name: getattr(other, name) for name in kept})

    def gymnasium_spec(self) -> Any:
        """What lets other tools make this environment, or None if that takes more than an id and its arguments."""
        spec = gym.registry.get(self.name)
        is_changed = self.wrappers or self.frame_stack > 1 or self.native or self.observation_keys or self.critic_keys
        if spec is None or self.env != spec.id or is_changed or not isinstance(spec.entry_point, str):
            return None
        return dataclasses.replace(spec, kwargs={**spec.kwargs, **self._keywords()})

    def _keywords(self) -> dict[str, Any]:
        return from_typed(dict(self.kwargs))

    def _with_wrappers(self, env: Any, base: type, *homes: str) -> Any:
        for recipe in self.wrappers:
            wrap: Maker = to_factory(recipe, base, "wrappers", *homes)
            try:
                env = wrap(env)
            except (TypeError, ValueError, AssertionError) as error:
                raise ConfigError(f"wrappers: cannot apply {recipe} to {self.name}: {error}") from error
        return env

    def _open_vector(
        self, env: object, make: Callable[[int], object] | None, vectorization: str, *, has_opponent: bool
    ) -> VectorEnvs:
        if has_opponent or self.cooperative or self.groups or vectorization == "async":
            raise ConfigError(
                f"{self.name} is a vector environment, so opponent, cooperative, groups and vectorization: async "
                "do not apply."
            )
        simulator = simulator_for(self._vector_wrapped(env), self.name, self.keys)
        simulator.is_borrowed = self.is_instance
        simulator.lock = EnvLock(simulator.instances())
        if self.is_instance:  # it is shared on purpose
            simulator.lock.release()
        if make is not None and takes_seed(self.env):
            simulator.remake = lambda seed: self._vector_wrapped(make(seed))
        return VectorEnvs(simulator, self.frame_stack)

    def _vector_wrapped(self, env: object) -> Any:
        return self._with_wrappers(env, gym.vector.VectorWrapper, "gymnasium.wrappers.vector")

    def _adapter(
        self, adapt: Callable[[SingleEnv], EnvAdapter], render_mode: str | None, made: list[object]
    ) -> EnvAdapter:
        """One more copy in its adapter. `made` holds an environment that is there already, if one is."""
        env = self._wrapped(made.pop()) if made else self(render_mode)
        adapter = adapt(env)
        adapter.is_borrowed = self.borrowed or self._is_callers_machine
        return adapter

    def _live_adapter_for(self, env: SingleEnv, keys: Keys) -> EnvAdapter:
        if not isinstance(env, pettingzoo.AECEnv) or self.groups is not None:
            raise ConfigError(f"opponent: live needs a turn-based game, and {self.name} is none. Drop the opponent.")
        sides = self.sides_in(env)
        if plays_as_team(env, self.name, cooperative=self.cooperative, has_opponent=False):
            if self.sides is not None and len(self.sides) > 1:
                raise ConfigError(f"{self.name} is played as one team, so it has no sides. Drop them.")
            sides = [list(range(len(env.possible_agents)))]
        return LiveAdapter(without_checkers(env), keys, sides)

    def _adapter_for(self, env: SingleEnv, opponent: Opponent | None, keys: Keys) -> EnvAdapter:
        if self.sides is not None and (self.cooperative or not isinstance(env, pettingzoo.AECEnv)):
            raise ConfigError(f"sides needs a turn-based game that is not cooperative; {self.name} is none.")
        if isinstance(env, pettingzoo.ParallelEnv) and (opponent is None or isinstance(opponent, GroupOpponents)):
            return ParallelAdapter(env, keys, self.groups, opponent.by_group if opponent else {})
        if self.groups is not None or isinstance(opponent, GroupOpponents):
            raise ConfigError(
                f"Groups, and opponents for them, need a PettingZoo Parallel environment; {self.name} is none."
            )
        if isinstance(env, pettingzoo.AECEnv):
            if not plays_as_team(env, self.name, cooperative=self.cooperative, has_opponent=opponent is not None):
                return MatchAdapter(without_checkers(env), opponent or Opponent(), keys, self.sides_in(env))
            if opponent is None:
                return TurnsAdapter(without_checkers(env), keys)
        if opponent is not None:
            message = f"An opponent needs a turn-based game that is not cooperative; {self.name} is none."
            if isinstance(env, pettingzoo.ParallelEnv):
                message += " In a team, name the group that it moves: {GROUP: random}."
            raise ConfigError(message)
        if self.cooperative:
            raise ConfigError(f"cooperative is for PettingZoo games, but {self.name} has one player.")
        return GymAdapter(env, keys)

    def _make_unwrapped(self, render_mode: str | None) -> Any:
        made = self._make(render_mode)
        if isinstance(made, Game):
            check_game(made)
            made = GameEnv(copy.copy(made), render_mode)
        if isinstance(made, GameEnv) and self.sides is not None:  # a search reads them from the rules
            side_of_each_seat(self.sides, made.game.seats)
            made.game.sides = self.sides
        return made

    def _make(self, render_mode: str | None) -> Any:
        if self._is_callers_machine or isinstance(self.env, Game):
            if isinstance(self.env, Game) and self.kwargs:
                raise ConfigError(f"env_kwargs do not apply to a game that has been made. Pass its class, {self.name}.")
            return self.env
        kwargs = self._keywords()
        if render_mode and (isinstance(self.env, str) or takes(self.env, "render_mode")):
            kwargs["render_mode"] = render_mode
        if not isinstance(self.env, str):
            return self.env(**kwargs)
        env_id = registered(self.env, renders="render_mode" in kwargs)
        return make_explained(single_maker(env_id, turn_based=self.turn_based), env_id, kwargs)

    def _single(self, env: object) -> SingleEnv:
        if is_vector_env(env):
            raise ConfigError(f"{self.name} is a vector environment, so vectorization: async does not apply.")
        if not isinstance(env, SingleEnv):
            message = f"{self.name} returned a {type(env).__name__}, not a Gymnasium, PettingZoo or vector environment"
            message += ", nor a lit_rl.Game."
            if hasattr(env, "step"):
                message += " For the old Gym API, wrap it in shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0."
            raise ConfigError(message)
        return env


def _whole_or_unsaved(plain: object, value: object) -> object:
    """A value's plain form, or its fingerprint if it holds code."""
    return plain if is_complete(plain) else Unsaved.of(Unsaved.restore(value)).to_plain()


def varied(
    base: EnvFactory | None,
    env: str | Callable[..., SingleEnv] | Game[Any] | None,
    kwargs: Mapping[str, Any] | None,
    wrappers: Sequence[Recipe] | None,
) -> EnvFactory | None:
    """A run's environment with other options. As in configs, `kwargs` add to its own unless `env` comes with them.

    A function that is the run's own, or stands in for it, gets those of the run's `kwargs` that it takes.
    """
    if base is None:
        return None if env is None else EnvFactory(env, kwargs or {}, wrappers=wrappers or ())
    if env is None and kwargs is None and wrappers is None:
        return base
    kept = base.kwargs
    is_passed_again = env is base.env or isinstance(base.env, Unsaved)
    if callable(env) and is_passed_again:
        kept = {name: value for name, value in base.kwargs.items() if accepts(env, name)}
    elif callable(env) or isinstance(env, Game) or (env is not None and kwargs is not None):
        kept = {}
    return dataclasses.replace(
        base,
        env=base.env if env is None else env,
        kwargs={**kept, **(kwargs or {})},
        wrappers=base.wrappers if wrappers is None else wrappers,
    )
