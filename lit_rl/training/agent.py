"""The LightningModule that all agents are. It joins their networks to an actor, a learner and the Trainer."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import lightning as L
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lit_rl.backend import lightning_internals as internals
from lit_rl.backend.allocation import explaining_allocations
from lit_rl.backend.devices import keeping_generators, one_thread
from lit_rl.callbacks.averaging import choose_weights, start_averages, store_average_alone
from lit_rl.callbacks.defaults import put_in_order
from lit_rl.callbacks.placement import join_run
from lit_rl.callbacks.run_directory import run_directory
from lit_rl.data.base import RunData, run_data
from lit_rl.data.loader import UpdateRun
from lit_rl.envs.factory import EnvFactory
from lit_rl.errors import CheckpointError, ConfigError, check_choice, check_count, check_number
from lit_rl.evaluation.task import Task, saved_task
from lit_rl.metrics.logbook import Logbook
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.layers import ACTIVATIONS
from lit_rl.policies.actor import Actor, TensorState
from lit_rl.policies.queries import Request
from lit_rl.policies.tensor_queries import Tensors, greedy_actions
from lit_rl.runs.checkpoint_io import SafeCheckpointIO, check_callback_states
from lit_rl.runs.checkpoints import AGENT_KEY, RECIPES, agent_arguments
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, TASK_KEY, check_format
from lit_rl.runs.options.recipes import Recipe, class_path, records_arguments, to_plain, typed_arguments
from lit_rl.spaces import Spaces
from lit_rl.training.algorithm import Algorithm
from lit_rl.training.groups import MODULE, TAKEN_OVER, Team, frozen_in, with_groups
from lit_rl.training.optimization import Optimization
from lit_rl.training.run import Run
from lit_rl.training.statistics import Statistics, check_finite
from lit_rl.training.stock_parts import adapt_saved_callbacks, check_checkpoint_folders
from lit_rl.training.trainer_checks import callbacks_for
from lit_rl.training.weights.fine_tuning import InitialWeights, kept_spaces
from lit_rl.training.weights.resuming import check_weights_fit, trains_other_parameters
from lit_rl.types.batches import Batch
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import Learns, PolicyState, Update

if TYPE_CHECKING:
    EncoderSource = Recipe | nn.Module
else:
    EncoderSource = Recipe


class Agent(Algorithm):
    """A subclass makes its networks in `make_networks`, and defines `act`, and `loss` or `phases`."""

    arguments: dict[str, object]

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = records_arguments(cls.__init__)  # type: ignore[method-assign]

    @records_arguments
    def __init__(
        self,
        gamma: float = 0.99,
        lr: float = 1e-3,
        optimizer: Recipe = "Adam",
        lr_scheduler: Recipe | None = None,
        max_grad_norm: float | None = None,
        encoder: EncoderSource = "auto",
        activation: str = "relu",
        normalize_obs: bool = False,
        reward_scale: float = 1.0,
        fast: bool = False,
        threads: int | None = None,
        residual: bool = False,
        frozen_groups: Sequence[str] = (),
    ) -> None:
        """Options of every agent.

        Args:
            gamma: The discount for one environment step.
            lr: The learning rate.
            optimizer: A name in `torch.optim`, or `class_path` with `init_args`. In Python also a class or a
                function of the parameters.
            lr_scheduler: The same for `torch.optim.lr_scheduler`. It is stepped once an update.
            max_grad_norm: Clip the gradient to this norm.
            encoder: What turns observations into features: `auto`, `flatten`, `nature`, `impala`, `grid`, `drq`,
                or a module of your own.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
            normalize_obs: Scale Box observations, except images, by running statistics that are saved.
            reward_scale: Multiplies rewards for learning. Scores and Q-values stay in the environment's units.
            fast: Compile the whole update, and on CUDA replay it as a graph.
            threads: CPU threads for torch. By default one for small networks, unless OMP_NUM_THREADS is set.
            residual: SimBa's network: each of the equal `hidden_sizes` is a residual block, with its own LayerNorm.
            frozen_groups: In a team, these groups keep their weights, as from `init_from`, and act greedily.
        """
        super().__init__()
        self.gamma = check_number("gamma", gamma, "[0, 1]")
        self.optimization = Optimization(check_number("lr", lr, "(0, inf)"), optimizer, lr_scheduler)
        self.max_grad_norm = None if max_grad_norm is None else check_number("max_grad_norm", max_grad_norm, "(0, inf)")
        self.activation = check_choice("activation", activation, ACTIVATIONS)
        self.reward_scale = check_number("reward_scale", reward_scale, "(0, inf)")
        self.fast, self.threads = fast, None if threads is None else check_count("threads", threads)
        self._encoder_source, self._normalizes, self.residual = encoder, normalize_obs, residual
        self.automatic_optimization, self.clock = False, Clock()
        self.scored_on: Task | None = None  # what its run was evaluated on, which `Evaluation` tells it
        self._actor: Actor | None = None
        self._run: Run | None = None
        self._team: Team | None = None
        self._frozen_groups = [frozen_groups] if isinstance(frozen_groups, str) else list(frozen_groups)
        self._initial_weights: InitialWeights | None = None
        self._has_learned = False

    # What subclasses and users call.

    @property
    def env_steps(self) -> int:
        return self.clock.env_steps

    @property
    def make_env(self) -> EnvFactory | None:
        return None if self.scored_on is None else self.scored_on.make_env

    @property
    def acting(self) -> Actor:
        if self._actor is None:
            raise ConfigError("This agent has no networks yet. Train it, or use lit_rl.load.")
        return self._actor

    def group(self, name: str) -> Self:
        """In a team with groups: the agent of one of them, with its networks, `predict` and `q_values`."""
        agents = {place.group.name: agent for _, place, agent in (self._team.groups if self._team else ())}
        if name not in agents:
            raise ConfigError(
                f"This agent has no networks for a group {name}. It has {', '.join(agents) or 'no groups'}."
            )
        return cast(Self, agents[name])

    def forward(self, obs: Tensors, action_masks: Tensor | None = None, state: TensorState | None = None) -> Tensors:
        """Greedy actions for `env.step`, as tensors, from one raw observation or a batch on the agent's device.

        Args:
            obs: Tensors, nested like the observation space.
            action_masks: The legal actions, unless they are part of `obs`.
            state: For an agent with memory: a dictionary, empty at an episode's start, that each call updates.
        """
        return greedy_actions(self.acting, obs, action_masks, state)

    def predict(
        self,
        obs: Any,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
        reward: Any = None,
        infos: Mapping[Any, Any] | None = None,
    ) -> tuple[Any, PolicyState | None]:
        """Actions for `env.step` and the next state, from one raw observation or a batch.

        An agent for a team also takes dictionaries by player, as PettingZoo gives them, and then returns one.

        Args:
            obs: As the environment gives it; a batch has a leading axis on every leaf.
            state: What the last call returned. It is None for agents without memory.
            episode_start: True where `obs` begins an episode, which clears the state there.
            deterministic: False explores, as at the end of training.
            action_masks: The legal actions, unless they are part of `obs`.
            reward: What the last action earned, for an agent that was trained with `last_reward`.
            infos: What came with `obs`, for its `action_mask`; by player also for `alive` and `new_agent`.
        """
        return self.acting.predict(Request(obs, episode_start, deterministic, action_masks, reward, infos), state)

    def init_from(self, path: str | os.PathLike[str], partial: bool = False) -> Self:
        """Start the next `fit` from the weights, normalisers and targets of a checkpoint or a run.

        Args:
            path: A checkpoint, or a run directory, which means its `last.ckpt`.
            partial: Where spaces or networks differ, load the layers that fit and list the others.
        """
        self._initial_weights = InitialWeights(path, partial=partial)
        return self

    def snapshot(self, weights: dict[str, Tensor] | None = None) -> Self:
        """A frozen twin on the CPU, with the present weights or the given ones."""
        with keeping_generators(self.device):
            twin = type(self)(**copy.deepcopy(self.arguments))
            twin.build(self.acting.spaces)
        twin.load_state_dict(weights or self.state_dict())
        return twin.cpu().requires_grad_(False)

    def build(self, spaces: Spaces) -> None:
        """Make the networks for these spaces, unless it has them. Training and loading do this for you."""
        if self._actor is not None and self.spaces.matches(spaces):
            return
        self.spaces, self.inputs = spaces, Inputs(spaces.observations, normalize=self._normalizes)
        self.hparams.update(to_plain(self.arguments))
        if spaces.groups:
            self._team = team = Team(spaces, lambda: type(self)(**copy.deepcopy(self.arguments)))
            self.add_module(MODULE, team.networks)
            self.inputs.normalizes = any(agent.inputs.normalizes for _, _, agent in team.groups)
            vars(self).update({name: getattr(team, name) for name in TAKEN_OVER}, _actor=team.actor)
        else:
            # An orthogonal start would depend on the number of threads.
            with one_thread(), explaining_allocations(" for the networks", "hidden_sizes or the encoder"):
                self._make_all_networks(self._encoder_source, normalize=self._normalizes)
            self._actor = Actor(self, spaces, self._behaviour(), self.clock)

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any], **overrides: Any) -> Self:
        agent = cls(**{**agent_arguments(checkpoint), **overrides})
        agent.on_load_checkpoint(checkpoint)
        agent.load_state_dict(checkpoint["state_dict"])
        return agent

    # What callbacks call.

    @property
    def run_state(self) -> Run:
        if self._run is None:
            raise ConfigError("The agent's run is not set up. An override of `setup` must call super().")
        return self._run

    @property
    def logbook(self) -> Logbook:
        return self.run_state.logbook

    @property
    def has_images(self) -> bool:
        return self.inputs.has_images

    def all_networks(self) -> Self:
        return self

    def expected_returns(self, observed: Any, state: PolicyState) -> Any:
        return self.acting.forecast_returns(observed, state)

    def prepare_learner(self) -> None:
        """Not part of `setup`, after which a resume loads weights and may make the networks anew."""
        if self._team is not None:
            self._team.begin_run(self._frozen_in_run, clock=self.clock, _run=self._run)
        for agent in [group.agent for group in self._team.groups] if self._team else [self]:
            agent._prepare_fit()
            for _, target in agent.target_pairs():
                target.train()  # until training starts, or Lightning would warn of modules in evaluation mode
        self.run_state.make_learner(self, self.phases() if self._team else self._complete_phases())

    def after_each_update(self, work: Callable[[Update], None]) -> None:
        self.run_state.learner.follow_updates_with(work)

    def take_metrics(self) -> dict[str, float]:
        learning = {**self.run_state.take_metrics(), "train/lr": self.optimization.current_lr()}
        return learning | self.acting.metrics()

    # Lightning's hooks.

    def configure_callbacks(self) -> Sequence[L.Callback]:
        # The first hook to run: Lightning's own, less helpful checks come before `setup`.
        return callbacks_for(self.trainer, self, self._end_run, has_targets=self.target_schedule() is not None)

    def setup(self, stage: str) -> None:
        data, initial = run_data(self.trainer), self._initial_weights
        put_in_order(self.trainer)
        SafeCheckpointIO.install(self.trainer)
        if initial is not None:
            self.build(initial.spaces_for(data.find_spaces()))
            initial.copy_into(self, self.hparams, announce=self.trainer.is_global_zero)
            self._initial_weights, self._has_learned = None, True
        elif self._actor is None:
            self.build(data.find_spaces())
        elif stage == "fit":
            kept_spaces(self.spaces, data.spaces, "This agent")
        if stage == "fit":
            self.clock = data.clock
            statistics = Statistics(self.clock, with_groups(self.return_stats, self.spaces), self.reward_scale)
            self._run = Run(self.trainer, self.clock, self.optimization, statistics)
            self._frozen_in_run = frozen_in(data.spaces, self._frozen_groups)
            self.acting.begin_run(self.clock, trained=self._has_learned or data.starts_trained)
            check_checkpoint_folders(self.trainer)
            join_run(self.trainer, run_directory(self.trainer))
            start_averages(self.trainer, self)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.optimization.configure(self, self.lr_scales())

    def on_train_start(self) -> None:
        check_callback_states(self.trainer)
        self.run_state.start(self.acting, fast=self.fast, whole_episodes=self.data_needs().whole_episodes)
        for _, target in self.target_pairs():
            target.eval()
        if self._frozen_groups and not self._has_learned and self.trainer.ckpt_path is None:
            raise ConfigError(
                "frozen_groups would keep weights that have never been trained. Give the run --init_from, or let an "
                "opponent move the group: data.opponent: {GROUP: random}."
            )
        run_directory(self.trainer).begin(self.trainer)

    @internals.with_cached_signature
    def training_step(self, batch: Batch | UpdateRun, batch_idx: int) -> Tensor:
        if (run := self._run) is None or not run.has_started:
            raise ConfigError("The agent's run has not started. An override of `on_train_start` must call super().")
        return list(map(run.learner.update, batch))[-1] if isinstance(batch, UpdateRun) else run.learner.update(batch)

    def validation_step(self, batch: dict[str, float], batch_idx: int) -> dict[str, float]:
        """`Evaluation` has just played the episodes, and has filled the batch with their scores."""
        return batch

    test_step = validation_step

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """During `fit` the value joins our rows. The arguments are Lightning's."""
        if self._run is None or self._run.has_ended:
            super().log(name, value, *args, **{"batch_size": 1, **{k: v for k, v in kwargs.items() if v is not None}})
        else:
            self._run.log(name, value, *args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for _, target in self.target_pairs() if self._actor else ():
            target.eval()
        return self

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        run, data = self._run, internals.datamodule_of(self.trainer)
        checkpoint[FORMAT_KEY] = FORMAT_VERSION
        checkpoint[TASK_KEY] = None if self.scored_on is None else self.scored_on.plain
        checkpoint[AGENT_KEY] = {
            "class_path": class_path(type(self)),
            "arguments": typed_arguments(self.arguments, RECIPES),
            "spaces": self.spaces.to_plain(),
            "env_steps": self.env_steps,
            "started_trained": self.acting.started_trained,
            # After a `test` on other data, the checkpoint holds only half of the run.
            **(run.state_dict() if run and isinstance(data, RunData) and data.clock is run.clock else {}),
        }
        check_finite(self.parameters(), self.global_step)
        if "callbacks" not in checkpoint and run is not None and not run.has_ended:
            store_average_alone(self.trainer, self, checkpoint)
        if missing := sorted(set(self.state_dict()) - set(checkpoint["state_dict"])):
            raise CheckpointError(f"A callback has taken {missing[0]} out of the checkpoint, so it is not written.")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint, "The file", "checkpoint")
        saved, run = checkpoint[AGENT_KEY], self._run
        if run is not None and not (run.has_started or run.has_ended):
            run_data(self.trainer).check_resume(checkpoint)
        spaces = Spaces.from_plain(saved["spaces"])
        if self._actor is not None and not spaces.suits(self.spaces):
            raise CheckpointError(f"The checkpoint is for {spaces}, but this run has {self.spaces}.")
        if self._actor is not None:  # one that learned without masks goes on with them
            spaces = dataclasses.replace(spaces, masked=self.spaces.masked)
        self.build(spaces)
        is_weights_only = "optimizer_states" not in checkpoint
        check_weights_fit(checkpoint, self, self.hparams)
        if run is None or run.has_started or run.has_ended:  # only a checkpoint that is given to `fit` is resumed
            self.clock = Clock(env_steps=saved["env_steps"])
            self.scored_on = saved_task(checkpoint) or self.scored_on
            self._has_learned = True
            choose_weights(checkpoint, resumed_by=None)
        elif "optimization" not in saved or is_weights_only:
            raise CheckpointError("The checkpoint holds weights alone, and no run to resume. Use init_from.")
        else:
            choose_weights(checkpoint, resumed_by=self.trainer)
            other = trains_other_parameters(checkpoint, self.hparams)
            self.optimization.drop_replaced(checkpoint, saved["optimization"], other_parameters=other)
            run.resume(saved, checkpoint["global_step"])
        if (trainer := internals.trainer_of(self)) is not None:
            adapt_saved_callbacks(trainer, checkpoint)
        self.acting.begin_run(self.clock, trained=saved["started_trained"])

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no Trainer, and so no run and none of its graphs."""
        if (actor := copy.copy(self._actor)) is not None:
            actor.compiled = None
        task = None if self.scored_on is None else self.scored_on.without_code()
        return {**super().__getstate__(), "_run": None, "_actor": actor, "scored_on": task}

    def _end_run(self) -> None:
        if self._run is not None and not self._run.has_ended:
            self._run.end()
            self._has_learned |= self.clock.updates > 0


if TYPE_CHECKING:
    _keeps_its_contract: type[Learns] = Agent
