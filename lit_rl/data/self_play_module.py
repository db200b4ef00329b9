"""Self-play by a game's rules, as a DataModule."""

import contextlib
import math
from typing import Any

import numpy as np
import torch

from lit_rl.backend.distributed import Stream, gather
from lit_rl.backend.transfers import download
from lit_rl.backend.trees import map_tree
from lit_rl.data.base import RunData
from lit_rl.data.collection.games import RunningGames
from lit_rl.data.loader import Loader, UpdateRun
from lit_rl.data.option_types import EnvSource, UpdatesPerBatch
from lit_rl.data.replay.positions import PositionRing
from lit_rl.envs.base import quantities
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.game_env import GameEnv
from lit_rl.envs.games.search_checks import check_for_search
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.evaluation.scores import describe_episodes, prefixed
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.policies.search.players import check_searchable
from lit_rl.runs.files import from_storable, to_storable
from lit_rl.runs.layout import DATA_KEY
from lit_rl.runs.options.recipes import Keywords
from lit_rl.types.batches import Batch, Drawn, Fields, Rollout, fields_of, from_fields
from lit_rl.types.clock import Clock, Workload
from lit_rl.types.games import Game
from lit_rl.types.protocols import LearnsFromRules


class SelfPlayDataModule(RunData):
    """Has the agent move every seat of many games, and yields batches of the latest positions with their targets.

    It works in rounds: `rollout_length` moves in each game, and then the updates that those have earned.
    """

    takes_update_runs = True
    make_env: EnvFactory

    def __init__(
        self,
        env: EnvSource,
        total_steps: int = 100_000,
        *,
        steps_per_epoch: int = 20_000,
        num_envs: int = 256,
        rollout_length: int = 8,
        env_kwargs: Keywords | None = None,
        sides: list[list[int]] | None = None,
        opening_moves: int = 8,
        capacity: int = 65_536,
        batch_size: int = 256,
        updates_per_step: float = 0.02,
        seed: int | None = None,
        updates_per_batch: UpdatesPerBatch = "auto",
        save_replay: bool = True,
    ) -> None:
        """A step is one move, summed over all games and ranks. An epoch ends with the first round that completes it.

        Args:
            env: `openspiel/<game>`, or `module:name` for a `lit_rl.Game` of your own. In Python also such a game,
                its class, or a function that returns one.
            total_steps: The length of the run, in moves.
            steps_per_epoch: Moves between evaluations and checkpoints.
            num_envs: Games that each rank plays at once. More make larger, and so cheaper, batches for the network.
            rollout_length: Moves of each game in a round. No λ-return reaches further.
            env_kwargs: Keyword arguments for the game.
            sides: The seats of the two partnerships, such as `[[0, 2], [1, 3]]`. By default the game's own.
            opening_moves: Each game opens with up to so many random moves, which are no steps.
            capacity: The latest positions that batches are drawn from, over all ranks.
            batch_size: Positions for each update, on each rank.
            updates_per_step: Updates for each move.
            seed: Seeds chance, exploration and sampling. By default torch's seed.
            updates_per_batch: Make up to this many updates in one of Lightning's batches, which saves its overhead
                and changes no result. `auto` is 64, or 1 if a hook must see each batch.
            save_replay: Save the positions with checkpoints. Without them a resume is not exact.
        """
        clock = Clock(check_count("total_steps", total_steps), check_count("steps_per_epoch", steps_per_epoch))
        super().__init__(clock, EnvFactory(env, env_kwargs or {}, sides=sides), seed, updates_per_batch)
        self.num_envs = check_count("num_envs", num_envs)
        self.rollout_length = check_count("rollout_length", rollout_length, minimum=2)
        self.opening_moves = check_count("opening_moves", opening_moves, minimum=0)
        self.capacity = check_count("capacity", capacity)
        self.batch_size = check_count("batch_size", batch_size)
        self.updates_per_step = check_number("updates_per_step", updates_per_step, "(0, inf)")
        self.save_replay = save_replay

    def prepare_run(self) -> None:
        assert self.trainer is not None
        if not isinstance(self._agent, LearnsFromRules):
            raise ConfigError(
                f"{type(self._agent).__name__} uses no rules, so it cannot learn from SelfPlayDataModule. "
                "For self-play, give its usual DataModule opponent: live."
            )
        self._player = self._agent
        self.game = self._rules()
        with contextlib.ExitStack() as opened:
            self.spaces = self._envs_to_look_at(self.make_env, opened, borrow=False).spaces

        moves = self.num_envs * self.rollout_length * self._ranks
        if self.capacity < moves:
            raise ConfigError(f"capacity={self.capacity:,} is less than the {moves:,} moves of a round. Raise it.")
        self._updates_per_round = max(round(moves * self.updates_per_step), 1)
        self._updates_due = 0
        self._summaries = RunningSummaries()
        self._ring = PositionRing(
            self.capacity // self._ranks, self.game.symmetries or (), self._ranks // self.trainer.num_nodes
        )
        self._begin_games()

    def train_dataloader(self) -> Loader[Batch | UpdateRun]:
        most_rounds = math.ceil(self.clock.per_epoch / (self.num_envs * self.rollout_length * self._ranks))
        return self._loader(most_rounds * self._updates_per_round + self._updates_due + 1)

    def workload(self) -> Workload:
        return Workload(round(self.clock.total * self.updates_per_step), self.batch_size)

    def next_batch(self) -> Drawn | None:
        if not self._updates_due:
            if self.clock.now >= self.clock.epoch_end:
                return None
            self._play_round()
        return self.further_batch()

    def further_batch(self) -> Drawn | None:
        """A run of updates ends with its round."""
        if not self._updates_due:
            return None
        self._updates_due -= 1
        self.clock.updates += 1
        rows = self._ring.draw(self._sampling_rng, self.batch_size)
        return Drawn(Rollout, map_tree(torch.from_numpy, rows))

    def take_metrics(self) -> dict[str, float]:
        return prefixed("train", describe_episodes(self._summaries.take()))

    def save_run(self) -> dict[str, Any]:
        of_rank = {
            "games": self._games.state_dict(),
            "generators": [rng.bit_generator.state for rng in self._generators],
            "positions": self._ring.state_dict() if self.save_replay else None,
        }
        state = super().save_run()
        state[DATA_KEY].update(
            episodes=self._summaries.pending(),
            num_envs=self.num_envs,
            updates_due=self._updates_due,
            ranks=to_storable(gather(of_rank)),
        )
        return state

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        super().resume_run(state_dict)
        saved = state_dict[DATA_KEY]
        self._summaries = RunningSummaries.resumed(saved["episodes"], self._rank)
        ranks = from_storable(saved["ranks"])
        if ranks[0]["positions"] is None:
            self._warn("The checkpoint was saved without its positions, so the resume is not exact.")
        else:
            for of_rank in ranks[self._rank :: self._ranks] or [ranks[self._rank % len(ranks)]]:
                self._ring.load_state_dict(of_rank["positions"])
            self._updates_due = saved["updates_due"]

        if (len(ranks), saved["num_envs"], saved["seed"]) != (self._ranks, self.num_envs, self.seed):
            self._warn("The ranks, num_envs or the seed have changed, so the run goes on with new games.")
            self._begin_games()
            return
        self._games.load_state_dict(ranks[self._rank]["games"])
        for rng, state in zip(self._generators, ranks[self._rank]["generators"], strict=True):
            rng.bit_generator.state = state

    @property
    def _generators(self) -> tuple[np.random.Generator, ...]:
        return self._games.rng, self._exploration_rng, self._sampling_rng

    def _rules(self) -> Game[Any]:
        with contextlib.closing(self.make_env()) as env:
            if not isinstance(env, GameEnv):
                raise ConfigError(
                    f"{type(self._agent).__name__} needs a game's rules, which {self.make_env.name} does not give. Use "
                    "an OpenSpiel game such as openspiel/connect_four, or a lit_rl.Game."
                )
        check_searchable(env.game)
        check_for_search(env.game, afterstates=self._agent.data_needs().afterstates)
        return env.game

    def _begin_games(self) -> None:
        self._exploration_rng = self._generator(Stream.EXPLORATION)
        self._sampling_rng = self._generator(Stream.SAMPLING)
        self._games = RunningGames(self.game, self.num_envs, self.opening_moves, self._generator(Stream.EPISODES))

    def _play_round(self) -> None:
        if self.game.mirror is not None:
            self._player.adopt_mirror(self.game.mirror)
        self.clock.rollout_start = self.clock.env_steps
        steps = [self._move() for _ in range(self.rollout_length)]
        fields = map_tree(lambda *arrays: torch.from_numpy(np.stack(arrays, 1)), *steps)
        prepared = self._player.prepare_rollout(from_fields(Rollout, fields, fields["reward"].shape))
        self._ring.append(download(fields_of(prepared)))
        self._summaries.update(quantities(self._games.finished))
        self._games.finished.clear()
        self.clock.env_steps += self.num_envs * self.rollout_length * self._ranks
        self._updates_due = self._updates_per_round

    def _move(self) -> Fields:
        """Make one move in every game, and give its fields `[G, ...]`."""
        planned = self._player.game_policy.plan(self.game, self._games.states, self._exploration_rng)
        outcome = self._games.play(planned.moves)
        fields = {
            "obs": planned.obs,
            "action": planned.moves[:, None].astype(np.int64),
            "reward": outcome.reward,
            "terminated": outcome.terminated,
            "next_sign": outcome.sign,
            "extras": {**planned.extras, "side": outcome.side},
        }
        if planned.mask is not None:
            fields["mask"] = planned.mask
        return fields
