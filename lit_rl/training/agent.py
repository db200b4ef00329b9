"""The LightningModule that all agents are. It joins their networks to a policy, a learner and the Trainer."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Never, Self, cast

import lightning as L
import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lit_rl.backend import lightning_internals as internals
from lit_rl.backend.allocation import explaining_allocations
from lit_rl.backend.devices import MATMUL_PRECISIONS, one_thread
from lit_rl.callbacks.averaging import choose_weights, start_averages, store_average_alone
from lit_rl.callbacks.defaults import put_in_order
from lit_rl.callbacks.placement import find_last_checkpoint, join_run
from lit_rl.callbacks.run_directory import run_directory
from lit_rl.data.base import RunData, run_data
from lit_rl.data.loader import UpdateRun
from lit_rl.data.resuming import data_states
from lit_rl.envs.factory import EnvFactory
from lit_rl.errors import ConfigError, check_choice, check_count, check_number
from lit_rl.evaluation.task import Task, saved_task
from lit_rl.metrics import probe
from lit_rl.metrics.logbook import Logbook
from lit_rl.networks.encoders import CriticReader, make_encoder
from lit_rl.networks.images import RandomShift
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.layers import ACTIVATIONS
from lit_rl.networks.memory.base import Memory
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.pretrained import Backbone, check_same_backbone
from lit_rl.networks.team_input import CriticInput
from lit_rl.networks.units import Amount, RewardScale, RewardScaler
from lit_rl.policies.actor import Actor, Advanced, Sampled, TensorState
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.exploration import Exploration
from lit_rl.policies.policy import ActionHead, Policy
from lit_rl.policies.queries import Request
from lit_rl.policies.tensor_queries import Tensors, greedy_actions
from lit_rl.runs.checkpoint_io import SafeCheckpointIO, check_callback_states
from lit_rl.runs.checkpoints import RECIPES
from lit_rl.runs.layout import AGENT_KEY, FORMAT_KEY, FORMAT_VERSION, TASK_KEY, check_format
from lit_rl.runs.options.earlier_defaults import adopt_defaults
from lit_rl.runs.options.recipes import Recipe, class_path, records_arguments, to_plain, typed_arguments
from lit_rl.spaces import Spaces
from lit_rl.training.acting import frozen_policy, hooks_of, live_policy
from lit_rl.training.compile.choice import Fast, check_fast
from lit_rl.training.encoder_options import EncoderOptions, EncoderSource
from lit_rl.training.encoding import EncodedSteps, loss_of_sequences
from lit_rl.training.groups import MODULE, Team, frozen_in
from lit_rl.training.held_out import held_out_errors
from lit_rl.training.networks import REGISTERS
from lit_rl.training.optimization import Optimization
from lit_rl.training.phases import Phase
from lit_rl.training.run import FitState
from lit_rl.training.statistics import Statistics, check_finite
from lit_rl.training.stock_parts import adapt_saved_callbacks, check_checkpoint_folders
from lit_rl.training.trainer_checks import callbacks_for, is_from_command, resumed_checkpoint
from lit_rl.training.weights.checked_files import checked_for_lightning
from lit_rl.training.weights.fine_tuning import InitialWeights, kept_spaces
from lit_rl.training.weights.layer_norm import LAYER_NORM, follow_layer_norm, layer_norm_of, saved_layer_norm
from lit_rl.training.weights.resuming import (
    check_holds_all_weights,
    check_holds_run,
    check_weights_fit,
    spaces_to_load,
    trains_other_parameters,
)
from lit_rl.types.batches import Batch, Drawn, Observation, Remembered, Rollout, Trajectory, Transition
from lit_rl.types.clock import Clock
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import MESSAGE_MASK, HeldOutErrors, Learns, Loss, Observed, PolicyState, Update

ACTING_METHODS = ("act", "advance", "initial_state", "features")  # a policy must run a subclass's own of these
# What Lightning and the user have attached to an agent, as opposed to what its constructor makes.
OUTLASTS_CONSTRUCTOR = {*vars(L.LightningModule()), "scored_on", "_initial_weights"} - set(REGISTERS)


class Agent(L.LightningModule):
    """A subclass makes its networks in `make_networks`, and defines `act` or `make_head`, and `loss` or `phases`."""

    arguments: dict[str, object]
    given_arguments: dict[str, object]
    has_our_default: dict[str, bool]
    spaces: Spaces
    inputs: Inputs
    encoder: nn.Module
    memory: Memory
    critic_reader: CriticReader  # with a `spaces.critic`

    defaults_format = FORMAT_VERSION  # an agent from an earlier release keeps the defaults that it had
    augmentation: RandomShift | None = None
    recurrence: Recurrence | None = None
    action_sequence: ActionSequence | None = None  # the policy's chunker, where its head gives plans
    reads_critic_obs = False  # whether its loss uses a batch's `critic_obs`
    loss_takes_sequences = False  # if not, a loss gets the steps of replayed sequences as transitions
    return_stats = ("q", "target")  # these of a loss's statistics are logged in reward units, with their range
    normalizes_convolutions = False  # whether a built-in encoder has a LayerNorm before each ReLU
    usual_data = "ReplayDataModule"  # the DataModule that `lit-rl fit` trains it with
    takes_signs = False  # in a live game, its targets heed a negative `discount` or a rollout's `next_sign`
    takes_lag = False  # it can learn from rollouts that actors have played with older weights
    takes_policies = False  # it can start from another kind's policy, so its `layer_norm` follows saved weights
    takes_update_runs = True  # `training_step` makes several updates in one call
    _players_talk = False  # they pass messages to one another

    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]  # torch's would let any misspelled name pass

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
        lr_scheduler: Recipe | None = "LinearDecay",
        max_grad_norm: float | None = None,
        encoder: EncoderSource = "auto",
        activation: str = "relu",
        normalize_obs: bool = True,
        reward_scale: RewardScale = "auto",
        fast: Fast = "auto",
        threads: int | None = None,
        residual: bool = False,
        frozen_groups: Sequence[str] = (),
        embedding_size: int | None = 64,
        split_views: bool = True,
        matmul_precision: str = "highest",
        max_convolution_lr: float | None = 3e-4,
    ) -> None:
        """Options of every agent.

        Args:
            gamma: The discount for one environment step.
            lr: The learning rate at the start.
            optimizer: A name in `torch.optim`, or `class_path` with `init_args`. In Python also a class or a
                function of the parameters.
            lr_scheduler: The same for `LinearDecay`, which follows the run's progress, or for
                `torch.optim.lr_scheduler`, whose schedules are stepped once an update. None keeps `lr` as it is.
            max_grad_norm: Clip the gradient to this norm.
            encoder: What turns observations into features: `auto`, `flatten`, `nature`, `impala`, `grid`, `drq`,
                `cqnas`, a pretrained model such as `facebook/dinov2-small`, or a module of your own.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
            normalize_obs: Scale Box observations, except images, by running statistics that are saved.
            reward_scale: Multiplies rewards for learning. `auto` follows the size of the returns. Scores and Q-values
                stay in the environment's units.
            fast: Compile the whole update, and on CUDA replay it as a graph. `auto` does so where the run is long
                enough to repay that.
            threads: CPU threads for torch. By default one for small networks, unless OMP_NUM_THREADS is set.
            residual: SimBa's network: each of the equal `hidden_sizes` is a residual block, with its own LayerNorm.
            frozen_groups: In a team, these groups keep their weights, as from `init_from`, and act greedily.
            embedding_size: A discrete observation with more values than this is looked up in a learned embedding of
                this width. Any other is one-hot, as all are with None.
            split_views: An array of several images, such as `[views, 3, height, width]`, gets convolutions for each.
                Otherwise they are channels of one image, as the frames of a stack always are.
            matmul_precision: Of float32 products while a Trainer runs it. `high` lets them use TF32 tensor cores, and
                `medium` also bfloat16.
            max_convolution_lr: With Adam and its like, built-in convolutions over pictures of 36 pixels or more take
                this in place of a higher `lr`, which can switch all their units off. None gives them `lr`.
        """
        super().__init__()
        self.gamma = check_number("gamma", gamma, "[0, 1]")
        lr = check_number("lr", lr, "(0, inf)")
        if max_convolution_lr is not None:
            max_convolution_lr = check_number("max_convolution_lr", max_convolution_lr, "(0, inf)")
        self.optimization = Optimization(lr, optimizer, lr_scheduler, max_convolution_lr)
        self.max_grad_norm = None if max_grad_norm is None else check_number("max_grad_norm", max_grad_norm, "(0, inf)")
        self.activation = check_choice("activation", activation, ACTIVATIONS)
        self.reward_scaler = RewardScaler(reward_scale)
        self.fast = check_fast(fast)
        self.threads = None if threads is None else check_count("threads", threads)
        self.matmul_precision = check_choice("matmul_precision", matmul_precision, MATMUL_PRECISIONS)
        self.residual = residual
        self.automatic_optimization = False
        self.clock = Clock()
        self.scored_on: Task | None = None  # what its run was evaluated on, which `Evaluation` tells it
        embedding_size = None if embedding_size is None else check_count("embedding_size", embedding_size)
        self._encoder_options = EncoderOptions(encoder, normalize_obs, embedding_size, split_views)
        self._saved_backbone: str | None = None  # describes the pretrained encoder whose weights are about to be loaded
        self._saved_tasks: tuple[str, ...] = ()  # those of the run that it is about to resume
        self._frozen_groups = [frozen_groups] if isinstance(frozen_groups, str) else list(frozen_groups)
        self._actor: Actor | None = None
        self._run: FitState | None = None
        self._team: Team | None = None
        self._initial_weights: InitialWeights | None = None
        self._has_learned = False

    # What a subclass defines.

    def make_networks(self, features: int) -> None:
        """Make all that follows the encoder and any memory, which give `features` numbers a row."""
        raise NotImplementedError

    def make_memory(self, features: int) -> Memory:
        """The memory that `recurrence` describes."""
        assert self.recurrence is not None
        return self.recurrence.make(features, self.spaces.actions, self.activation, self.reward_scaler)

    def make_head(self) -> ActionHead:
        """The last part of the policy, made of the agent's networks. An agent that defines `act` needs none."""
        return ActionHead()

    def make_exploration(self) -> Exploration | None:
        """What disturbs the policy's actions during training, if anything does."""
        return None

    def policy_encoder(self) -> nn.Module:
        """What the policy runs between `inputs` and `memory`."""
        return self.encoder

    def loss(self, batch: Never) -> Loss:
        """The loss of a batch, of the kind that the agent's DataModule yields."""
        raise ConfigError(f"{type(self).__name__} must define `loss` or `phases`.")

    def phases(self) -> Sequence[Phase[Never]]:
        """The losses of an update, in order. By default `loss` trains all networks in one step."""
        return [Phase(self.loss)]

    def act(self, obs: Observation, mask: Tensor | None, exploring: bool) -> Tensor:
        """Flat actions `[B, D]` from raw observations as tensors. With an `action_sequence`, plans `[B, S, D]`."""
        if self._players_talk:
            raise ConfigError("Players talk, and `act` has no state to say who does. Use `advance` or `predict`.")
        return self._live_policy().head.forward(self.features(obs), mask, {}, exploring).actions

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool) -> Advanced:
        """Actions and the next state. For a memory of your own, define this and `initial_state` in place of `act`."""
        if not self._overrides("act"):
            sampled = self._live_policy().step_from(self.features(obs), obs, mask, state, exploring)
            return sampled if sampled.choice is not None or sampled.extras else (sampled.actions, sampled.state)
        if self.recurrence is None and self.action_sequence is None:
            return self.act(obs, mask, exploring), state
        if self.recurrence is not None:
            features, state = self.memory.step(self.features(obs), state)
            obs = Remembered(online=features)
        sampled = self._live_policy().finish_step(Sampled(self.act(obs, mask, exploring), state))
        return sampled.actions, sampled.state

    def initial_state(self, batch_size: int) -> PolicyState:
        """What `advance` is given at the start of an episode: arrays of zeros `[B, ...]`."""
        return Policy.initial_arrays(self._live_policy(), batch_size)

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor | None:
        """The returns `[B]` of scaled rewards that the greedy policy is expected to earn, for `eval/value_gap`."""
        return None

    def lr_scales(self) -> Mapping[str, float]:
        """The submodules that learn at another rate, by name, each with its multiple of `lr`."""
        return {}

    def data_needs(self) -> Needs:
        """What its batches must hold."""
        raise NotImplementedError

    def observe(self, batch: Batch) -> None:
        """Move the statistics of `normalize_obs` towards a batch."""

    def follow_progress(self, progress: float) -> None:
        """Called before an update once the run has moved on, from 0 to 1. It sets buffers that a loss reads."""

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each online network with the target network that follows it."""
        return []

    def target_schedule(self) -> tuple[float, int] | None:
        """The share of the online weights in a target update, and the updates between two."""
        return None

    def _add_targets(self) -> None:
        """Make the target networks, after all others."""

    def _prepare_fit(self) -> None:
        """Called for each set of networks before a `fit`, once any saved weights are loaded."""

    def _encode_sequences(self, batch: Trajectory) -> EncodedSteps:
        """The steps of replayed sequences, with the features that the memory gives them."""
        raise NotImplementedError

    # What a subclass calls.

    @property
    def reward_scale(self) -> Tensor:
        """What a loss multiplies rewards by, as a tensor without axes."""
        return self.reward_scaler.factor

    @property
    def reward_unit(self) -> Amount:
        """What a loss multiplies an option by that is given in reward units, such as a temperature."""
        return self.reward_scaler.unit

    def features(self, obs: Observation) -> Tensor:
        """The encoder's output `[B, F]` for raw observations as tensors. Within a loss, images are augmented.

        With a `recurrence`, the observations that `act` and a loss are given yield the memory's output.
        """
        if type(obs) is Remembered:
            return obs["online"]
        features: Tensor = self.encoder(self.inputs(obs))
        return features

    def with_critic_obs(self, features: Tensor, critic_obs: Observation | None) -> Tensor:
        """`features [B, F]`, and beside them those of what only the critic reads, if there is any."""
        if critic_obs is None:
            return features
        return torch.cat([features, self.critic_reader(critic_obs)], -1)

    def width_for_critic(self, features: int) -> int:
        """How many numbers `with_critic_obs` gives a row."""
        return features if self.spaces.critic is None else features + self.critic_reader.size

    def fit_errors(self, values: Tensor, targets: Tensor, weight: Tensor | None) -> Tensor:
        """`values − targets`, with the rows on the last axis. They also give the logged explained variance."""
        probe.note_fit(lambda: (values, targets), weight)
        return values - targets

    def _critic_input(self, features: Tensor, critic_obs: Observation | None) -> CriticInput:
        """`with_critic_obs` for our own critics, which need not repeat a large team's state for each player."""
        return features if critic_obs is None else self.critic_reader.beside(features, critic_obs)

    def _observe_replayed(self, batch: Batch) -> None:
        """`observe` for the batches of a replay or a data set."""
        assert isinstance(batch, Transition | Trajectory)
        self._move_normalizers(batch, batch.acted_on() if isinstance(batch, Trajectory) else None)

    def _move_normalizers(self, batch: Transition | Trajectory, counted: Tensor | None) -> None:
        """Move the statistics of all inputs towards a batch, or towards its `counted` steps."""
        self.inputs.observe(batch.obs, counted)
        if batch.critic_obs is not None:
            self.critic_reader.observe(batch.critic_obs, counted)

    # What users call.

    @property
    def env_steps(self) -> int:
        return self.clock.env_steps

    @property
    def make_env(self) -> EnvFactory | None:
        return None if self.scored_on is None else self.scored_on.make_env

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
            state: What the last call returned. It is None for agents without memory and messages.
            episode_start: True where `obs` begins an episode, which clears the state there.
            deterministic: False explores, as at the end of training.
            action_masks: The legal actions, unless they are part of `obs`.
            reward: What the last action earned, for an agent that was trained with `last_reward`.
            infos: What came with `obs`, for its `action_mask`; by player also for `alive` and `new_agent`.
        """
        return self.acting.predict(Request(obs, episode_start, deterministic, action_masks, reward, infos), state)

    def action_probabilities(self, obs: Any, action_masks: Any = None, state: PolicyState | None = None) -> np.ndarray:
        """The policy's probabilities for discrete actions: `[K]`, or `[D, K]` with several dimensions.

        A batch of observations adds a leading axis. A Q agent gives its greedy action all. The arguments are those of
        `predict`.
        """
        return self._live_policy().action_probabilities(obs, action_masks, state)

    def init_from(self, path: str | os.PathLike[str], partial: bool = False) -> Self:
        """Start the next `fit` from the weights, normalisers and targets of a checkpoint or a run.

        Args:
            path: A checkpoint, or a run directory, which means its `last.ckpt`.
            partial: Where spaces or networks differ, load the layers that fit and list the others.
        """
        weights = InitialWeights(path, partial=partial)
        self._adopt_defaults(self.defaults_format if partial else weights.defaults_format, weights.layer_norm)
        self._initial_weights = weights
        return self

    def snapshot(self) -> Policy:
        """The policy as it is now, frozen and on the CPU. It holds no LightningModule, and training leaves it alone."""
        if self._team is None:
            policy = frozen_policy(self, self._live_policy(), self._built_with_hooks)
        else:
            policy = self._team.frozen_policy(self._built_with_hooks)
        policy.scored_on = None if self.scored_on is None else self.scored_on.without_code()
        return policy

    def group(self, name: str) -> Self:
        """In a team with groups: the networks of one, on which `predict`, `q_values` and the other methods run."""
        groups = {} if self._team is None else {group.layout.name: group.networks for group in self._team.groups}
        if name not in groups:
            raise ConfigError(
                f"This agent has no networks for a group {name}. It has {', '.join(groups) or 'no groups'}."
            )
        return cast(Self, groups[name])

    def each_group(self) -> list[Self]:
        """The networks of every group, or without groups the agent itself, for a hook that works on networks."""
        if self._team is None:
            return [self]
        return [cast(Self, group.networks) for group in self._team.groups]

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: str | Path | IO[bytes], *args: Any, trusted: bool | None = None, **kwargs: Any
    ) -> Self:
        """Lightning's, on a file that is checked, migrated and looked over as in `lit_rl.load`."""
        file, arguments = checked_for_lightning(checkpoint_path, kwargs, trusted=trusted)
        return super().load_from_checkpoint(file, *args, **arguments)

    def build(self, spaces: Spaces) -> None:
        """Make the networks for these spaces, unless it has them. Training and loading do this for you."""
        if self._actor is not None and self.spaces.matches(spaces):
            return
        self.hparams.update(to_plain(self.arguments))
        self._team = None
        self._actor = None
        if spaces.groups:
            if self._encoder_options.pretrained is not None:
                raise ConfigError("A pretrained encoder needs players who are all alike, and this team has groups.")
            self.spaces = spaces
            self.inputs = self._make_inputs(spaces)
            team = Team(self, spaces)
            self.add_module(MODULE, team.by_key)
            self.inputs.normalizes = any(group.networks.inputs.normalizes for group in team.groups)
            self._actor = team.policy.acting
            self._team = team
        else:
            self._make_all_networks(spaces)
        self.acting.begin_run(self.clock, trained=False)
        self._built_with_hooks = hooks_of(self)

    # What DataModules and callbacks call.

    @property
    def acting(self) -> Actor:
        """What runs the live policy."""
        if self._actor is None:
            raise ConfigError("This agent has no networks yet. Train it, or use lit_rl.load.")
        return self._actor

    @property
    def run_state(self) -> FitState:
        if self._run is None:
            raise ConfigError("The agent's run is not set up. An override of `setup` must call super().")
        return self._run

    @property
    def logbook(self) -> Logbook:
        return self.run_state.logbook

    @property
    def has_images(self) -> bool:
        return self.inputs.has_images

    @property
    def known_tasks(self) -> tuple[str, ...]:
        """What the numbers of an observation's `task` mean to the weights that it has, or is about to load."""
        if self._initial_weights is not None:
            return self._initial_weights.tasks
        return self._saved_tasks if self._actor is None else self.spaces.tasks

    def all_networks(self) -> Self | Team:
        """What has the targets, and prepares the rollouts, of all groups: without groups, the agent itself."""
        return self._team or self

    def frame_encoders(self) -> Mapping[str, Callable[[Tensor], Tensor]]:
        """For each camera whose features can be stored: what gives those `[N, F]` of single frames `[N, ...]`."""
        if self.augmentation is not None:
            return {}
        return {name: functools.partial(leaf.features, batch_axes=1) for name, leaf in self.inputs.frozen.items()}

    def with_frozen_features(self, rollout: Rollout) -> Rollout:
        """A rollout with a frozen encoder's features in place of the frames."""
        return self.inputs.encoded(rollout)

    def held_out_errors(self, batch: Batch) -> HeldOutErrors:
        """The loss of a batch, and how far the greedy actions lie from its own. Nothing is learned."""
        return held_out_errors(self, self._complete_phases(), self.inputs.encoded(batch))

    def follow_returns(self, sizes: Tensor) -> None:
        """Have the reward scale make room for the `sizes [2, P]` of each player's rewards and returns."""
        self.reward_scaler.follow(sizes.amax(1))

    @property
    def follows_returns(self) -> bool:
        return self.reward_scaler.follows

    def expected_returns(self, observed: Observed, state: PolicyState) -> np.ndarray | None:
        """`[B]`, the discounted returns that its critic predicts from here on. None if it has no such critic."""
        if self.spaces.players or self.spaces.critic is not None:  # their values need more than a policy is shown
            return None
        obs, mask, tensor_state = self.acting.tensors(observed, state)
        with torch.no_grad(), self.acting.evaluation_mode:
            if self.recurrence is not None:
                features, _ = self.memory.step(self.features(obs), tensor_state)
                obs = Remembered(online=features)
            values = self.greedy_values(obs, mask, None)
        return None if values is None else (values / self.reward_scale).float().numpy(force=True)

    def prepare_learner(self) -> None:
        """Make the learner. This is no part of `setup`, after which a resume may make the networks anew."""
        if not self.training:  # a part that was put in evaluation mode alone is meant to stay there
            self.train()
        for networks in self.each_group():
            networks._live_policy().head.lags = run_data(self.trainer).actors > 0
        if self._team is not None:
            self._team.begin_run(self._frozen_in_run)
        for networks in self.each_group():
            networks._prepare_fit()
            for _, target in networks.target_pairs():
                target.train()  # until training starts, or Lightning would warn of modules in evaluation mode
        trained = self.all_networks()
        self.run_state.make_learner(trained, trained._complete_phases())

    def after_each_update(self, work: Callable[[Update], None], *, changes_agent: bool = True) -> None:
        """Have `work` called after every update. `changes_agent=False` promises that it sets no attribute."""
        self.run_state.learner.follow_updates_with(work, changes_agent=changes_agent)

    def take_metrics(self) -> dict[str, float]:
        """The metrics of learning and exploration since the last call."""
        return {**self.run_state.take_metrics(), "train/lr": self.optimization.current_lr(), **self.acting.metrics()}

    # Lightning's hooks.

    def configure_callbacks(self) -> Sequence[L.Callback]:
        # The first hook to run: Lightning's own, less helpful checks come before `setup`.
        self._adopt_defaults_of_resumed_run()
        return callbacks_for(self.trainer, self, self._end_run, has_targets=self.target_schedule() is not None)

    def setup(self, stage: str) -> None:
        data = run_data(self.trainer)
        put_in_order(self.trainer)
        SafeCheckpointIO.install(self.trainer)
        if self._initial_weights is not None:
            saved_backbone = self._initial_weights.backbone_for(self._encoder_options.pretrained)
            self._build_to_load(self._initial_weights.spaces_for(data.find_spaces()), saved_backbone)
            self._initial_weights.copy_into(self, self.hparams, announce=self.trainer.is_global_zero)
            self._initial_weights = None
            self._has_learned = True
        elif self._actor is None:
            if stage == "fit" or data.make_env is not None:  # held-out data alone is read for a checkpoint's spaces
                self._build_to_load(data.find_spaces(), self._saved_backbone)
        elif stage == "fit":
            kept_spaces(self.spaces, data.spaces, "This agent")
        if stage != "fit":
            return

        self.clock = data.clock
        statistics = Statistics(self.clock, self.return_stats, self._reward_scalers)
        self._run = FitState(self.trainer, self.clock, self.optimization, statistics)
        self._frozen_in_run = frozen_in(data.spaces, self._frozen_groups)
        self.acting.begin_run(self.clock, trained=self._has_learned or data.starts_trained)
        check_checkpoint_folders(self.trainer)
        join_run(self.trainer, run_directory(self.trainer))
        start_averages(self.trainer, self)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.optimization.configure(self, self.all_networks().lr_scales())

    def on_train_start(self) -> None:
        check_callback_states(self.trainer)
        for _, target in self.all_networks().target_pairs():
            target.eval()
        self.run_state.start(self.acting, self.fast, self.data_needs())
        if self._frozen_groups and not self._has_learned and self.trainer.ckpt_path is None:
            raise ConfigError(
                "frozen_groups would keep weights that have never been trained. Give the run --init_from, or let an "
                "opponent move the group: data.opponent: {GROUP: random}."
            )
        run_directory(self.trainer).begin(self.trainer)

    @internals.with_cached_signature
    def training_step(self, batch: Batch | UpdateRun, batch_idx: int) -> Tensor:
        run = self._run
        if run is None or not run.has_started:
            raise ConfigError("The agent's run has not started. An override of `on_train_start` must call super().")
        if not isinstance(batch, UpdateRun):
            return run.learner.update(Drawn.of(batch))
        for drawn in batch.drawn:
            loss = run.learner.update(drawn)
        return loss

    def validation_step(self, batch: dict[str, float], batch_idx: int) -> dict[str, float]:
        """Return the scores with which `Evaluation` has filled the batch."""
        return batch

    test_step = validation_step

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """Lightning's `log`. During `fit` the value joins our rows."""
        if self._run is not None and not self._run.has_ended:
            self._run.log(name, value, *args, **kwargs)
            return
        given = {key: argument for key, argument in kwargs.items() if argument is not None}
        super().log(name, value, *args, **{"batch_size": 1, **given})

    def train(self, mode: bool = True) -> Self:
        """Torch's `train`, except that target networks stay in evaluation mode."""
        super().train(mode)
        if self._actor is not None:
            for _, target in self.all_networks().target_pairs():
                target.eval()
        return self

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        run = self._run
        checkpoint[FORMAT_KEY] = FORMAT_VERSION
        checkpoint[TASK_KEY] = None if self.scored_on is None else self.scored_on.plain
        checkpoint[AGENT_KEY] = {
            "class_path": class_path(type(self)),
            "arguments": typed_arguments(self.arguments, RECIPES),
            "spaces": self.spaces.to_plain(),
            "env_steps": self.env_steps,
            "defaults_format": self.defaults_format,
            LAYER_NORM: layer_norm_of(self),
            "total_steps": self.clock.total,
            "started_trained": self.acting.started_trained,
            "backbone": next((part.description for part in self.modules() if isinstance(part, Backbone)), None),
        }
        # After a `test` on other data, the checkpoint would hold only half of the run.
        data = internals.datamodule_of(self.trainer)
        if run is not None and isinstance(data, RunData) and data.clock is run.clock:
            checkpoint[AGENT_KEY].update(run.state_dict())

        check_finite(self.parameters(), self.global_step)
        if "callbacks" not in checkpoint and run is not None and not run.has_ended:
            store_average_alone(self.trainer, self, checkpoint)
        check_holds_all_weights(checkpoint, self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint, "The file", "checkpoint")
        saved = checkpoint[AGENT_KEY]
        self._adopt_defaults(saved["defaults_format"], saved_layer_norm(checkpoint))
        # Only a checkpoint that is given to `fit` is resumed.
        resumes = self._run is not None and not (self._run.has_started or self._run.has_ended)
        if resumes:
            run_data(self.trainer).check_resume(checkpoint)

        spaces = spaces_to_load(checkpoint, None if self._actor is None else self.spaces)
        check_same_backbone(saved["backbone"], self._encoder_options.pretrained)
        self._build_to_load(spaces, saved["backbone"])
        check_weights_fit(checkpoint, self, self.hparams)

        if resumes:
            self._resume(checkpoint)
        else:
            self.clock = Clock(saved["total_steps"], env_steps=saved["env_steps"])
            self.scored_on = saved_task(checkpoint) or self.scored_on
            self._has_learned = True
            choose_weights(checkpoint, resumed_by=None)
        trainer = internals.trainer_of(self)
        if trainer is not None:
            adapt_saved_callbacks(trainer, checkpoint)
        self.acting.begin_run(self.clock, trained=saved["started_trained"])

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if name == internals.HOOK_NAME:  # Lightning sets it a dozen times for every update
            attributes[name] = value
            attributes[internals.HOOK_COUNT] = attributes.get(internals.HOOK_COUNT, 0) + 1
            return
        if name == "trainer" and value is not None:  # Lightning is about to look for `ckpt_path="last"`
            internals.offer_last_checkpoint(value, find_last_checkpoint)
        replaces_module = isinstance(value, nn.Module) and name in attributes.get("_modules", ())
        super().__setattr__(name, value)
        if attributes.get("_team") is not None:
            attributes["_team"].follow_agent_in(name)
        elif replaces_module and attributes.get("_actor") is not None:
            self._join_policy()  # or it would go on acting with the old one

    def __getstate__(self) -> dict[str, Any]:
        """The attributes of a copy, which has no Trainer, and so no run."""
        task = None if self.scored_on is None else self.scored_on.without_code()
        return {**super().__getstate__(), "_run": None, "scored_on": task}

    # Its own work.

    def _adopt_defaults(self, version: int, layer_norm: bool | None, *, within_parts: bool = True) -> None:
        """Take the defaults that saved weights were trained with, unless it has networks already."""
        if self._actor is None:
            adopt_defaults(self, version, OUTLASTS_CONSTRUCTOR, within_parts=within_parts)
            follow_layer_norm(self, layer_norm)

    def _adopt_defaults_of_resumed_run(self) -> None:
        """The same for the agent and its DataModule, before either is set up for `fit`."""
        checkpoint = resumed_checkpoint(self.trainer)
        if checkpoint is None:
            return
        from_python = not is_from_command(self.trainer)  # a config states all that is within its parts
        version = checkpoint[AGENT_KEY]["defaults_format"]
        self._adopt_defaults(version, saved_layer_norm(checkpoint), within_parts=from_python)
        check_same_backbone(checkpoint[AGENT_KEY]["backbone"], self._encoder_options.pretrained)
        self._saved_tasks = tuple(checkpoint[AGENT_KEY]["spaces"]["tasks"])
        self._saved_backbone = checkpoint[AGENT_KEY]["backbone"] if self._actor is None else None
        for state in data_states(checkpoint).values():
            adopt_defaults(run_data(self.trainer), state["defaults_format"], ["trainer"], within_parts=from_python)

    def _make_inputs(self, spaces: Spaces, backbone: Backbone | None = None) -> Inputs:
        """Who hears whom is no feature of players who talk."""
        return self._encoder_options.make_inputs(spaces, [MESSAGE_MASK] if self._players_talk else [], backbone)

    def _build_to_load(self, spaces: Spaces, saved_backbone: str | None) -> None:
        """`build`, where a pretrained encoder that is described is not fetched, as its weights are about to follow."""
        self._saved_backbone = saved_backbone
        try:
            self.build(spaces)
        finally:
            self._saved_backbone = None

    def _make_all_networks(self, spaces: Spaces) -> None:
        """Make one set of networks and its policy. In a team, this runs once for each group."""
        self.spaces = spaces
        options = self._encoder_options
        backbone = options.make_backbone(self._saved_backbone)
        self.inputs = self._make_inputs(spaces, backbone)
        # An orthogonal start would depend on the number of threads.
        with one_thread(), explaining_allocations(" for the networks", "hidden_sizes or the encoder"):
            self.encoder, features = make_encoder(
                options.source, spaces, self.inputs, normalize=self.normalizes_convolutions, backbone=backbone
            )
            if spaces.critic is not None:
                if not self.reads_critic_obs:
                    raise ConfigError(
                        f"{type(self).__name__} has no critic that could read more than its policy. Drop "
                        "data.critic_keys and data.critic_state, or use PPO, MAPPO, SAC, TD3 or QMIX."
                    )
                self.critic_reader = options.make_critic_reader(spaces)
                self.inputs.normalizes |= self.critic_reader.inputs.normalizes
            if self.recurrence is not None:
                self.memory = self.make_memory(features)
                features = self.memory.size
            self.make_networks(features)
            if not hasattr(self, "memory"):
                self.memory = Memory(features)
            self._add_targets()
        self._join_policy()

    def _join_policy(self) -> None:
        """Make the live policy of the present networks."""
        if self.action_sequence is not None and self.data_needs().on_policy:
            raise ConfigError("An action_sequence needs a replay or a data set. A rollout holds one choice a step.")
        before = self._actor
        self._actor = live_policy(self, own_methods=list(filter(self._overrides, ACTING_METHODS))).acting
        if before is not None:
            self._actor.begin_run(before.clock, trained=before.started_trained)

    def _reward_scalers(self) -> dict[str, RewardScaler]:
        """That of each set of networks, by the prefix of its statistics."""
        if self._team is None:
            return {"": self.reward_scaler}
        return {f"{group.layout.name}/": group.networks.reward_scaler for group in self._team.groups}

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(Agent, method)

    def _live_policy(self) -> Policy:
        return cast(Policy, self.acting.of_one_group().policy)

    def _complete_phases(self) -> Sequence[Phase[Never]]:
        """The agent's phases, where whatever trains the encoder also trains the memory and the critic's reader."""
        readers: list[nn.Module] = []
        if self.recurrence is not None:
            readers.append(self.memory)
        if self.spaces.critic is not None:
            readers.append(self.critic_reader)

        phases = []
        for phase in self.phases():
            if readers and any(part is self.encoder for part in phase.parts()):
                phase = dataclasses.replace(phase, trains=[*phase.parts(), *readers])
            if self.recurrence is not None and not self.loss_takes_sequences:
                phase = dataclasses.replace(phase, loss=functools.partial(self._loss_of_steps, phase.loss))
            phases.append(phase)
        return phases

    def _loss_of_steps(self, loss: Callable[[Any], Loss], batch: Batch) -> Loss:
        """Apply a loss that was written for transitions to replayed sequences. A rollout passes as it is."""
        if self.recurrence is None or not isinstance(batch, Trajectory) or isinstance(batch, Rollout):
            return loss(batch)
        return loss_of_sequences(loss, self._encode_sequences(batch), self.recurrence.max_error_share)

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        check_holds_run(checkpoint)
        saved = checkpoint[AGENT_KEY]
        choose_weights(checkpoint, resumed_by=self.trainer)
        other = trains_other_parameters(checkpoint, self.hparams)
        self.optimization.drop_replaced(checkpoint, self, other_parameters=other)
        self.run_state.resume(saved, checkpoint["global_step"])

    def _end_run(self) -> None:
        if self._run is not None and not self._run.has_ended:
            self._run.end()
            self._has_learned |= self.clock.updates > 0


if TYPE_CHECKING:
    _keeps_its_contract: type[Learns] = Agent
