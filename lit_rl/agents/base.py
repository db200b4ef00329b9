"""What all agents share: construction from spaces, acting on raw observations, and checkpoints."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import lightning as L
import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.acting.queries import Query, apply_infos, read_query
from lit_rl.agents.resuming import check_weights_fit
from lit_rl.agents.trainer_checks import check_trainer, take_over_clipping
from lit_rl.callbacks.defaults import missing_callbacks
from lit_rl.core.contracts import Exploring, Leaves, PolicyState, rows_in
from lit_rl.core.distributed import Stream, derive_seed
from lit_rl.core.errors import CheckpointError, ConfigError, DivergenceError, check_choice, check_count, check_number
from lit_rl.core.recipes import Recipe, class_path, records_arguments, to_plain
from lit_rl.data.base import RunData
from lit_rl.learning.learner import Loss, Updater
from lit_rl.learning.optimization import Optimization
from lit_rl.networks.encoders import make_encoder
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.layers import ACTIVATIONS
from lit_rl.runs.checkpoints import AGENT_KEY, SafeCheckpointIO
from lit_rl.runs.files import FORMAT_KEY, FORMAT_VERSION, check_format
from lit_rl.runs.generators import global_generators, restore_global_generators, seed_global_generators
from lit_rl.spaces import Spaces

if TYPE_CHECKING:
    EncoderSource = Recipe | nn.Module
else:
    EncoderSource = Recipe


class Agent(L.LightningModule):
    """A subclass makes its networks in `make_networks`, and defines `loss` and `act`."""

    arguments: dict[str, Any]
    spaces: Spaces
    updater: Updater
    rows_interact = False  # whether an action depends on the other rows of its team
    usual_data: str  # the DataModule that `lit-rl fit` trains it with

    def __init_subclass__(cls, **kwargs: Any) -> None:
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
        """
        super().__init__()
        self.automatic_optimization = False
        self.gamma = check_number("gamma", gamma, "[0, 1]")
        self.optimization = Optimization(check_number("lr", lr, "(0, inf)"), optimizer, lr_scheduler)
        self.max_grad_norm = None if max_grad_norm is None else check_number("max_grad_norm", max_grad_norm, "(0, inf)")
        self.activation = check_choice("activation", activation, ACTIVATIONS)
        self.reward_scale = check_number("reward_scale", reward_scale, "(0, inf)")
        self.fast, self.threads = fast, None if threads is None else check_count("threads", threads)
        self.env_steps = 0
        self._encoder_source, self._normalizes = encoder, normalize_obs
        self._resumed: dict[str, Any] | None = None
        self._rng = np.random.default_rng(torch.initial_seed())

    def make_networks(self, features: int) -> None:
        """Make all that follows the encoder, which gives `features` numbers a row."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Loss:
        """The loss of a batch. For the fast path it must not depend on tensor values in Python."""
        raise NotImplementedError

    def act(self, obs: Any, mask: Tensor | None, exploring: bool) -> Tensor:
        """Flat actions `[B, D]` from raw observations as tensors."""
        raise NotImplementedError

    def advance(
        self, obs: Any, mask: Tensor | None, state: dict[str, Tensor], exploring: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Actions and the next state. An agent with memory defines this and `initial_state` in place of `act`."""
        return self.act(obs, mask, exploring), state

    def select_actions(
        self, obs: Leaves, mask: np.ndarray | None, state: PolicyState, exploring: Exploring | None = None
    ) -> tuple[np.ndarray, PolicyState]:
        actions, state = self.updater.act(obs, mask, state, exploring is not None)
        if actions.dtype.kind == "f" and np.isnan(actions).any():
            raise DivergenceError("The policy gave a NaN action: its weights have diverged. Try a lower lr.")
        return actions, state

    def add_targets(self) -> None:
        """Make the target networks, if the agent has any."""

    def observe(self, batch: Any) -> None:
        """Move the statistics of `normalize_obs` towards a batch."""
        self.inputs.observe(batch.obs)

    def features(self, obs: Any) -> Tensor:
        """The encoder's output `[B, F]` for raw observations as tensors."""
        return self.encoder(self.inputs.forward(obs))

    def initial_state(self, batch_size: int) -> PolicyState:
        return {}

    def data_needs(self) -> Any:
        raise NotImplementedError

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each online network with the target network that follows it."""
        return []

    def build(self, spaces: Spaces) -> None:
        """Make the networks, once. Training and loading do this for you."""
        if hasattr(self, "updater"):
            if not self.spaces.matches(spaces):
                raise ConfigError(f"This agent was built for {self.spaces}, not for {spaces}.")
            return
        self.spaces, self.inputs = spaces, Inputs(spaces.observations, self._normalizes)
        self.encoder, features = make_encoder(self._encoder_source, spaces, self.inputs)
        self.make_networks(features)
        self.add_targets()
        self.hparams.update(to_plain(self.arguments))
        self.updater = Updater(self)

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
        if infos is not None and hasattr(self, "spaces"):
            obs, episode_start, action_masks = apply_infos(self.spaces, infos, obs, episode_start, action_masks)
        query = self.query(obs, action_masks)
        state = self.initial_state(rows_in(query.obs)) if state is None else query.resume(state, episode_start, reward)
        exploring = None if deterministic else Exploring(self.env_steps, self._rng)
        return query.answer(self.spaces, *self.select_actions(query.obs, query.mask, state, exploring))

    def query(self, obs: Any, action_masks: Any) -> Query:
        if not hasattr(self, "updater"):
            raise ConfigError("This agent has no networks yet. Train it, or use lit_rl.load.")
        return read_query(self.spaces, obs, action_masks)

    def snapshot(self, weights: dict[str, Tensor] | None = None) -> "Agent":
        """A frozen twin on the CPU, with the present weights or the given ones."""
        with torch.random.fork_rng(devices=[]):
            twin = type(self)(**copy.deepcopy(self.arguments))
            twin.build(self.spaces)
        twin.load_state_dict(weights or self.state_dict())
        return twin.cpu().requires_grad_(False)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if stage != "fit" or not isinstance(data, RunData):
            raise ConfigError("Train with trainer.fit(agent, one of our DataModules); score with `lit-rl evaluate`.")
        SafeCheckpointIO.install(self.trainer)
        self.build(data.spaces)

    def configure_callbacks(self) -> Sequence[L.Callback]:
        # The first hook to run: Lightning's own, less helpful checks come before `setup`.
        check_trainer(self.trainer)
        self.max_grad_norm = take_over_clipping(self.trainer, self.max_grad_norm)
        return missing_callbacks(self.trainer, hasattr(self, "target_tau"))

    def configure_optimizers(self) -> Any:
        return self.optimization.configure(self)

    def on_train_start(self) -> None:
        resumed, self._resumed = self._resumed, None
        if resumed is not None:
            self.optimization.apply_changes(resumed["optimization"])
        elif self.global_step:
            raise ConfigError("This Trainer has already run. To go on, save a checkpoint and give it to a new one.")
        self.updater.start(resumed and resumed["statistics"])
        if self.fast:
            from lit_rl.learning.fast import FastPath  # importing the compiler takes a second

            self.updater.use_fast_path(FastPath(self.updater))
        if resumed is not None and len(resumed["generators"]) == self.trainer.world_size:
            restore_global_generators(resumed["generators"][self.global_rank], self.device)
        elif self.trainer.world_size > 1:
            seed_global_generators(derive_seed(torch.initial_seed(), Stream.TORCH, self.global_rank, self.global_step))

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.updater.update(batch)

    # Lightning inspects this signature, and sets the attribute below a dozen times, for every update.
    training_step.__signature__ = inspect.signature(training_step)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def on_train_end(self) -> None:
        self.env_steps = self.trainer.datamodule.env_steps  # type: ignore[attr-defined]
        self.updater.stop()

    def take_metrics(self) -> dict[str, float]:
        self.env_steps = self.trainer.datamodule.env_steps  # type: ignore[attr-defined]
        return {**self.updater.statistics.take(), "train/lr": self.optimization.current_lr()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[FORMAT_KEY] = FORMAT_VERSION
        checkpoint[AGENT_KEY] = {
            "class_path": class_path(type(self)),
            "spaces": self.spaces.to_plain(),
            "env_steps": self.trainer.datamodule.env_steps,  # type: ignore[attr-defined]
            "optimization": self.optimization.to_plain(),
            "statistics": self.updater.statistics.pending(),
            "generators": global_generators(self.device),
        }
        self.updater.check_weights()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint, "The file", "checkpoint")
        saved = checkpoint[AGENT_KEY]
        spaces = Spaces.from_plain(saved["spaces"])
        if hasattr(self, "updater") and not self.spaces.matches(spaces):
            raise CheckpointError(f"The checkpoint is for {spaces}, but this run has {self.spaces}.")
        self.build(spaces)
        check_weights_fit(checkpoint, self, dict(self.hparams))
        checkpoint.get("callbacks", {}).pop("Timer", None)  # so that max_time limits each part of a run
        self.env_steps, self._resumed = saved["env_steps"], saved
        self.optimization.drop_replaced(checkpoint, saved["optimization"])
