"""What the DataModules that step environments share."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lit_rl.backend.arrays import Arrays, arrays_for
from lit_rl.backend.distributed import Stream, derive_seed, gather
from lit_rl.backend.promises import promises
from lit_rl.data.actors.collector import ActorCollector
from lit_rl.data.base import RunData
from lit_rl.data.collection.collector import Behaviour, Collector, Recorder
from lit_rl.data.collection.local import TrainingEnvs
from lit_rl.data.option_types import EnvSource, OpponentOption, UpdatesPerBatch
from lit_rl.data.return_sizes import ReturnSizes
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import NATIVE, EnvFactory
from lit_rl.envs.games.openspiel import partnerships_of
from lit_rl.envs.games.saved_opponents import LIVE
from lit_rl.envs.gym.batching import HOSTS
from lit_rl.envs.keys import logged_names
from lit_rl.errors import ConfigError, check_choice, check_count
from lit_rl.evaluation.scores import describe_episodes, prefixed
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.runs.files import from_storable, to_storable
from lit_rl.runs.layout import DATA_KEY
from lit_rl.runs.options.recipes import Keywords, Recipe
from lit_rl.spaces.observations import present
from lit_rl.types.clock import Clock, Workload
from lit_rl.types.games import Game


class OnlineData(RunData):
    """Collects from environments. A subclass gives the collector its recorder in `prepare_recording`."""

    make_env: EnvFactory

    def __init__(
        self,
        env: EnvSource,
        total_steps: int = 100_000,
        *,
        steps_per_epoch: int = 5_000,
        num_envs: int = 8,
        env_kwargs: Keywords | None = None,
        wrappers: list[Recipe] | None = None,
        frame_stack: int = 1,
        opponent: OpponentOption | None = None,
        cooperative: bool = False,
        vectorization: str = "sync",
        seed: int | None = None,
        action_range: list[float] | None = None,
        updates_per_batch: UpdatesPerBatch = "auto",
        observation_keys: list[str] | None = None,
        success_key: str | None = None,
        hardware: bool = False,
        critic_keys: list[str] | None = None,
        critic_state: bool | None = None,
        groups: dict[str, list[str]] | str | None = None,
        info_keys: list[str] | None = None,
        bootstrap_success: bool | None = None,
        sides: list[list[int]] | None = None,
        actors: int = 0,
    ) -> None:
        """Steps are environment steps, summed over all environments and ranks.

        Args:
            env: A Gymnasium or PettingZoo id, `openspiel/<game>`, or `module:name` for an id, class or function
                of your own. In Python also a function that returns an environment or a vector environment, or the one
                instance of a vector environment.
            total_steps: The length of the run, in environment steps.
            steps_per_epoch: Environment steps between evaluations and checkpoints.
            num_envs: Environments on each rank.
            env_kwargs: Keyword arguments for the environment.
            wrappers: Wrapper classes, innermost first: names, or `class_path` with `init_args`.
            frame_stack: Observations in a stack.
            opponent: Who takes the other seats of a turn-based game: `random` (the default), `live` for the learning
                policy, `self` for its snapshots, `mcts-100`, a run or checkpoint, or a function `module:name` of the
                observation, the mask and a NumPy generator. In a team: who moves some groups in place of the agent, as
                in `{prey: random}`.
            cooperative: The agent moves all players of a turn-based game, as a team. OpenSpiel's and PettingZoo's
                own cooperative games need no flag.
            vectorization: `sync` steps environments in this process, `async` each in its own, and `native` uses
                the id's own vector environment.
            seed: Seeds episodes, exploration and sampling. By default torch's seed.
            action_range: `[low, high]` for every dimension of Box actions, for a simulator that leaves them open.
            updates_per_batch: Make up to this many updates in one of Lightning's batches, which saves its overhead
                and changes no result. `auto` is 64, or 1 if a hook must see each batch.
            observation_keys: The entries of a Dict observation that the agent sees, with dots for nested ones. By
                default all.
            success_key: The entry of `info` that tells success at an episode's end. By default `is_success`, or else
                `success`.
            hardware: `env` is a real machine. There is one instance, whatever `num_envs` says, and evaluation shares
                it. A resume plays no old actions again, and a pre-trained policy never warms up at random.
            critic_keys: Entries of a Dict observation that the critic reads in training, and the policy never does.
            critic_state: In a team or a live game, the critic also reads the environment's `state()`, or without one
                the observations of all players. By default only those of MAPPO and QMIX do.
            groups: In a team, who shares a network: a list of players for each group's name, or `each` for a network
                each. By default those with equal spaces.
            info_keys: Numeric entries of `info` to log, each as its mean over an episode and as its last value.
            bootstrap_success: Learn from an episode that terminates in success as from one that met a time limit, for
                tasks whose rewards would go on. By default only with ManiSkill's dense rewards.
            sides: The seats of each partnership in a turn-based game, such as `[[0, 2], [1, 3]]`. Partners share their
                rewards, and the agent moves them all. In a live game of bridge they are set by themselves.
            actors: Processes on each rank that share its `num_envs`, and step them while the agent learns. Their
                weights lag a little. With `hardware`, the one actor never waits for an update.
        """
        clock = Clock(check_count("total_steps", total_steps), check_count("steps_per_epoch", steps_per_epoch))
        scripted = {}
        if isinstance(opponent, Mapping):
            scripted = dict(opponent)
            opponent = None
        if sides is None and opponent == LIVE:
            sides = partnerships_of(env)
        if critic_keys and critic_state:
            raise ConfigError("A critic reads either critic_keys or critic_state. Drop one.")
        self.vectorization = check_choice("vectorization", vectorization, [*HOSTS, NATIVE])
        make_env = EnvFactory(
            env,
            env_kwargs or {},
            wrappers=wrappers or (),
            frame_stack=check_count("frame_stack", frame_stack),
            cooperative=cooperative,
            turn_based=cooperative or opponent is not None,
            native=vectorization == NATIVE,
            observation_keys=observation_keys,
            success_key=success_key,
            hardware=hardware,
            critic_keys=critic_keys,
            info_keys=info_keys,
            groups=groups,
            sides=sides,
            scripted=scripted,
        )
        super().__init__(clock, make_env, seed, updates_per_batch)
        self.num_envs = 1 if hardware else check_count("num_envs", num_envs)
        self.actors = check_count("actors", actors, minimum=0)
        self._check_actors()
        self.opponent = opponent
        if action_range is not None:
            is_pair = np.shape(action_range) == (2,)
            if not (is_pair and -np.inf < action_range[0] < action_range[1] < np.inf):
                raise ConfigError(f"action_range must be a finite [low, high], such as [-1, 1]; got {action_range}.")
        self.action_range = action_range
        self.critic_state = critic_state
        self.bootstrap_success = bootstrap_success
        self._running = False

    def prepare_recording(self) -> None:
        """Make what the collected steps go into, and attach its recorder to the collector."""
        raise NotImplementedError

    def prepare_run(self) -> None:
        self.make_env.check_ranks(self._ranks)
        self._summaries = RunningSummaries()
        self._unseen_info = list(self.make_env.info_keys or ())
        self._ended_since_lending = 0
        with_state = self._wants_state()
        self.collector = self._open_collector(with_state=with_state)
        self.envs = self.collector.envs
        self._sampling_rng = self._generator(Stream.SAMPLING)
        self._running = True
        try:
            self._check_simulators_device()
            if self.trainer is not None and self.trainer.checkpoint_callbacks:
                to_storable(self.envs.state_dict())  # so that what cannot be saved is refused now
            self.spaces = self._spaces_of(self.envs, with_state=with_state)
            self._check_critic(with_state=with_state)
            self._check_seats()
            self.prepare_recording()
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def lending_envs(self) -> Iterator[Envs]:
        """The training environments, for an evaluation. The episodes that were running end as truncated."""
        self._count_episodes()
        if self._ended_since_lending < self.num_envs / 2:
            self._warn(
                "Evaluation shares the training environments and cuts their episodes short, most of them before "
                "their end. Raise steps_per_epoch to several times num_envs × the length of an episode."
            )
        self._ended_since_lending = 0
        self.collector.pause()
        yield self.envs
        if self.envs.autoresets:
            self.envs.report(RunningSummaries())  # it has added up the evaluation's episodes too
        self.collector.restart_all()

    def halt(self) -> None:
        if self._running:
            self.collector.halt()

    def teardown(self, stage: str) -> None:
        if self._running:
            self.collector.finish()
        self.close()

    def close(self) -> None:
        if self._running:
            self._running = False
            self.envs.close()

    def take_metrics(self) -> dict[str, float]:
        self._count_episodes()
        summaries = self._summaries.take()
        metrics = describe_episodes(summaries)
        if "interventions" in summaries:
            self._summaries.update({"interventions": [0]})  # so that later rows show a share of 0 too
        self._unseen_info = [key for key in self._unseen_info if f"{logged_names(key)[0]}_mean" not in metrics]
        if metrics and self._unseen_info:
            self._warn(f"info_keys: no episode of {self.envs.name} has given {', '.join(self._unseen_info)} so far.")
            self._unseen_info = []
        return prefixed("train", metrics) | self.collector.take_metrics()

    def save_run(self) -> dict[str, Any]:
        summaries = self._summaries.copy()
        self.collector.report(summaries, keep=True)  # a save must not regroup any sum
        of_rank = {
            "collector": self.collector.state_dict(),
            "generators": [rng.bit_generator.state for rng in self._generators],
        }
        state = super().save_run()
        state[DATA_KEY].update(episodes=summaries.pending(), num_envs=self.num_envs, actors=self.actors)
        state[DATA_KEY]["ranks"] = to_storable(gather(of_rank))
        return state

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        super().resume_run(state_dict)
        self._summaries = RunningSummaries.resumed(state_dict[DATA_KEY]["episodes"], self._rank)

    def _resume_episodes(self, saved: dict[str, Any], *, with_recorder: bool) -> bool:
        """Bring the environments back, and say whether that could be exact."""
        before = (len(saved["ranks"]), saved["num_envs"], saved["actors"])
        now = (self._ranks, self.num_envs, self.actors)
        if before == now and self.seed == saved["seed"]:
            of_rank = from_storable(saved["ranks"][self._rank])
            for rng, state in zip(self._generators, of_rank["generators"], strict=True):
                rng.bit_generator.state = state
            self.collector.load_state_dict(of_rank["collector"], with_recorder=with_recorder)
            return True
        self._warn(
            f"The run had {before[0]} rank(s) of {before[1]} environment(s), {before[2]} actor(s) and seed "
            f"{saved['seed']}, and now has {now[0]} of {now[1]}, {now[2]} and seed {self.seed}. It continues with new "
            "episodes, so the resume is not exact."
        )
        self._sampling_rng = self._generator(Stream.SAMPLING)
        self.collector.behaviour.rng = self._generator(Stream.EXPLORATION)
        self.collector.start_anew(self._generator(Stream.EPISODES))
        return False

    @property
    def _generators(self) -> tuple[np.random.Generator, np.random.Generator]:
        return self.collector.behaviour.rng, self._sampling_rng

    def _workload(self, updates: int, batch_size: int, policy_calls: int) -> Workload:
        if self.actors:
            return Workload(updates, batch_size)
        return Workload(updates, batch_size, policy_calls, holds_up_hardware=self.make_env.hardware)

    def _open_collector(self, *, with_state: bool) -> Collector:
        envs = TrainingEnvs(
            make_env=self.make_env,
            count=self.num_envs,
            vectorization=self.vectorization,
            opponent=self.opponent,
            device=self._device,
            seed=derive_seed(self.seed, Stream.EPISODES, self._rank),
            with_state=with_state,
            bootstrap_success=self.bootstrap_success,
            is_in_actor=self.actors > 0,
        )
        places = self._rank * self.num_envs + np.arange(self.num_envs)  # among the copies of all ranks
        ladder = places / max(self._ranks * self.num_envs - 1, 1)
        behaviour = Behaviour(self._agent, self.clock, self._generator(Stream.EXPLORATION), ladder)
        seeds = self._generator(Stream.EPISODES)
        if not self.actors:
            return envs.open_collector(self._agent.data_needs(), behaviour, seeds)
        return ActorCollector(self.actors, envs, self._agent, behaviour, seeds, self._ranks)

    def _check_actors(self) -> None:
        if self.actors > self.num_envs:
            raise ConfigError(f"Each actor needs an environment, but there are {self.num_envs}. Lower actors.")
        if self.actors and not (isinstance(self.make_env.env, str | Game) or callable(self.make_env.env)):
            raise ConfigError(
                "An actor makes its environments in its own process, so it cannot use an instance. "
                "Pass the class, or a function that makes one."
            )

    def _check_critic(self, *, with_state: bool) -> None:
        spaces = self.spaces
        keys = self.make_env.critic_keys or ()
        found = () if spaces.critic_space is None else present(spaces.critic_space, keys)
        missing = [key for key in keys if key not in found]
        if missing:
            raise ConfigError(f"critic_keys: there is no {missing[0]}. The policy sees {spaces.observation_space}.")
        if self.critic_state and not spaces.players and self.opponent != LIVE:
            raise ConfigError(f"critic_state needs a team, but {self.envs.name} has one player. Use critic_keys.")
        if with_state and spaces.players and self.envs.frame_stack > 1:
            raise ConfigError("A team's state cannot be stacked. Drop frame_stack, and give the agent a recurrence.")

    def _check_seats(self) -> None:
        """Refuse an agent that would carry what one seat has seen or planned over to another."""
        needs = self._agent.data_needs()
        if self.envs.moves_several_seats and (needs.has_memory or needs.whole_episodes):
            raise ConfigError(
                "With opponent: live or with sides, one policy moves several seats, so it can have no memory. Drop the "
                "recurrence, and in OpenSpiel's card games set env_kwargs: {information_state: true}. Or use "
                "opponent: self."
            )

    def _seats_with_own_values(self) -> int:
        """In a live game whose moves are linked to the same seat's next turn: the number of seats. Otherwise 0.

        The other way links a move to the next one, with a sign. It needs an agent that knows of signs.
        """
        if not self.envs.table_size:
            return 0
        if self.envs.has_one_value and promises(type(self._agent), "takes_signs"):
            return 0
        return self.envs.table_size

    def _check_simulators_device(self) -> None:
        theirs = self.envs.arrays.device
        ours = arrays_for(self._device).device
        if theirs is not None and ours is not None and theirs != ours:
            raise ConfigError(
                f"{self.envs.name} runs on {theirs}, but this rank trains on {ours}. Pass a function that takes "
                "`num_envs` and `device`, and make the simulator there."
            )

    def _attach(self, recorder: Recorder, arrays: Arrays, block_length: int) -> None:
        """Have the collector's steps recorded, and unless they are whole episodes, the size of their returns too.

        Actors play `block_length` steps of each copy with one set of weights.
        """
        self.collector.block_length = block_length
        self.collector.attach(recorder, arrays)
        needs = self._agent.data_needs()
        self._told_sizes: np.ndarray | None = None
        if self._agent.follows_returns and not (needs.on_policy and needs.whole_episodes):
            self.collector.returns = ReturnSizes(self.collector.observed.rows, arrays, self._agent.gamma)

    def _follow_returns(self) -> None:
        """Bring the agent's reward scale up to date with the steps so far. All ranks must call this."""
        returns = self.collector.returns
        if returns is None:
            return
        sizes = returns.sizes()
        if self._ranks == 1 and isinstance(sizes, np.ndarray):  # they seldom grow, and torch's calls cost more
            if self._told_sizes is not None and sizes.tobytes() == self._told_sizes.tobytes():
                return
            self._told_sizes = sizes
        self._tell_return_sizes(self.collector.arrays.to_tensor(sizes).view(2, self.num_envs, -1).amax(1))

    def _count_episodes(self) -> None:
        self._ended_since_lending += self.collector.report(self._summaries)
