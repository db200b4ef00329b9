"""Fitted Q evaluation (Le et al., 2019): a policy's return, estimated from recorded steps alone.

    Q(s, a) ← r + γ · Q̄(s′, π(s′))        the estimate is the mean of Q(s₀, π(s₀)) over the episodes' first states

Shapes: N recorded windows, F features of a state, A features of an action or a plan.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.data.offline_module import OfflineDataModule
from lit_rl.data.option_types import DatasetSource
from lit_rl.data.replay.storage import Storage
from lit_rl.data.replay.windows import make_windows
from lit_rl.data.return_sizes import size_of_recorded
from lit_rl.errors import ConfigError, DatasetError, DivergenceError, check_count, check_number
from lit_rl.evaluation.episodes import drawing_from
from lit_rl.networks.actors import ActionFeatures
from lit_rl.networks.encoders import LeafEncoder
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.layers import MLP
from lit_rl.policies.policy import Policy
from lit_rl.training.agent import Agent
from lit_rl.training.held_out import action_errors
from lit_rl.types.batches import Observation, Transition
from lit_rl.types.needs import Needs

BATCH_SIZE = 256
HIDDEN_SIZES = (128, 128)
LEARNING_RATE = 1e-3
HORIZONS = 12  # the target network is renewed as often as so many horizons have steps
BOUNDS_SLACK = 0.05  # of the size of the returns


class Estimate(NamedTuple):
    """What fitted Q evaluation has found.

    Attributes:
        value: The policy's expected discounted return from the data's first states.
        lowest: The least return that the data's rewards allow.
        highest: The most.
        out_of_bounds: The share of steps whose fitted value lies clearly beyond those.
        action_error: How far the policy's actions lie from the data's, in half ranges or as the share that differs.
            The further, the more the value rests on guesses.
    """

    value: float
    lowest: float
    highest: float
    out_of_bounds: float
    action_error: float


class _Steps(NamedTuple):
    """The recorded windows as a critic's inputs, each `[N, F + A]`, and their outcomes, each `[N]`."""

    taken: Tensor
    chosen: Tensor  # the same state, with the policy's action
    following: Tensor  # the next state, with the policy's action
    reward: Tensor
    discount: Tensor
    is_whole: Tensor  # False where a time limit has cut a plan short
    action_error: Tensor


def estimate_return(
    agent: Agent | Policy,
    data: OfflineDataModule | DatasetSource,
    *,
    gamma: float | None = None,
    updates: int = 10_000,
    sampled: bool = False,
    seed: int = 0,
) -> Estimate:
    """Estimate a policy's discounted return from rewarded data, without an environment.

    Args:
        agent: A trained or loaded agent, or its snapshot. It must have no memory and no temporal ensemble.
        data: A data set, or an `OfflineDataModule` with the options for reading it. It should show what comes of the
            actions that the policy takes.
        gamma: The discount. By default the agent's, or 0.99 for a snapshot.
        updates: Of the new critic.
        sampled: Let a stochastic policy draw its actions.
        seed: Of the critic and its batches.
    """
    policy = agent if isinstance(agent, Policy) else agent.snapshot()
    if gamma is None:
        gamma = 0.99 if isinstance(agent, Policy) else agent.gamma
    gamma = check_number("gamma", gamma, "[0, 1]")
    updates = check_count("updates", updates)
    plan_length = _plan_length(policy)
    if not isinstance(data, OfflineDataModule):
        data = OfflineDataModule(data)
    needs = Needs(gamma=gamma, n_step=plan_length, action_sequence=plan_length)
    loaded = data.read_for(policy.spaces, needs)
    if loaded.has_made_up_rewards:
        raise DatasetError("A return can only be estimated from rewards, and some or all of these episodes have none.")
    storage = loaded.storage

    slots = np.flatnonzero(storage.can_start(np.arange(storage.written)))
    is_first = torch.from_numpy(storage.columns["back"][slots] == 0)
    unit = float(size_of_recorded(storage, gamma)[1, 0]) or 1.0
    lowest, highest = _bounds(storage, gamma)
    longest_episode = int(np.diff(np.flatnonzero(is_first), append=len(slots)).max())
    horizon = 1 / (1 - gamma**plan_length) if gamma < 1 else longest_episode
    with drawing_from(check_count("seed", seed, minimum=0), torch.device("cpu")):
        steps = _read_steps(policy, storage, needs, slots, sampled=sampled)
        critic = _fit(steps._replace(reward=steps.reward / unit), (lowest / unit, highest / unit), horizon, updates)
    with torch.no_grad():
        values = unit * critic(steps.chosen)[:, 0]

    slack = BOUNDS_SLACK * unit
    out_of_bounds = 1 - float(((values >= lowest - slack) & (values <= highest + slack)).float().mean())
    if out_of_bounds > 0.5:
        raise DivergenceError(
            f"The evaluation has diverged: {out_of_bounds:.0%} of its values lie outside what the rewards allow, "
            f"which is {lowest:.4g} to {highest:.4g}. Add data in which the policy's own actions are taken."
        )
    value = float(values[is_first].clamp(lowest, highest).mean())
    return Estimate(value, lowest, highest, out_of_bounds, float(steps.action_error.mean()))


def _plan_length(policy: Policy) -> int:
    """A plan that is played to its end counts as one action."""
    if not policy.initial_arrays(policy.spaces.team_size):
        return 1
    if not policy.rests_within_plans:
        raise ConfigError(
            "Fitted Q evaluation needs a policy whose actions follow from the observation alone, so one without a "
            "memory or a temporal ensemble. lit_rl.load can turn the ensemble off."
        )
    return len(policy.initial_arrays(1)["plan"][0])


def _bounds(storage: Storage, gamma: float) -> tuple[float, float]:
    """No return exceeds the best reward of a last step, or the best other reward paid for ever."""
    is_step = storage.columns["back"][: storage.written] > 0
    rewards = storage.columns["reward"][: storage.written][is_step].astype(np.float64)
    terminated = storage.columns["terminated"][: storage.written][is_step]
    going_on = rewards[~terminated]
    for_ever = going_on / (1 - gamma) if gamma < 1 else np.where(going_on == 0, 0, np.copysign(math.inf, going_on))
    extremes = np.concatenate([for_ever, rewards[terminated]])
    return float(extremes.min()), float(extremes.max())


@torch.no_grad()
def _read_steps(policy: Policy, storage: Storage, needs: Needs, slots: np.ndarray, *, sampled: bool) -> _Steps:
    layout = policy.spaces.actions
    of_actions = ActionFeatures(layout)
    inputs = Inputs(policy.spaces.seen, normalize=False)
    flatten = LeafEncoder(inputs, "flatten")

    def state_features(obs: Observation) -> Tensor:
        """Pixels are too many to learn from anew, so with cameras these are the policy's own."""
        features: Tensor = policy.encoder(policy.inputs(obs)) if inputs.has_images else flatten(inputs(obs))
        return features

    def plans(obs: Observation, mask: Tensor | None, rows: int) -> Tensor:
        actions, state, _, _ = policy.step(obs, mask, policy.initial_state(rows), sampled)
        first = actions.float().unsqueeze(1)
        return torch.cat([first, state["plan"][:, :-1]], 1) if state else first

    windows = make_windows(storage, needs)
    parts = []
    for start in range(0, len(slots), BATCH_SIZE):
        batch = windows.batch(slots[start : start + BATCH_SIZE])
        assert isinstance(batch, Transition)
        assert batch.action_valid is not None
        features = state_features(batch.obs)
        chosen = plans(batch.obs, batch.mask, len(batch))
        next_chosen = plans(batch.next_obs, batch.next_mask, len(batch))
        part = _Steps(
            taken=torch.cat([features, of_actions(batch.action.float()).flatten(1)], 1),
            chosen=torch.cat([features, of_actions(chosen).flatten(1)], 1),
            following=torch.cat([state_features(batch.next_obs), of_actions(next_chosen).flatten(1)], 1),
            reward=batch.reward,
            discount=batch.discount,
            is_whole=batch.action_valid[:, -1] | batch.terminated,
            action_error=action_errors(chosen[:, 0], batch.action[:, 0].float(), layout),
        )
        parts.append(part)
    steps = _Steps(*map(torch.cat, zip(*parts, strict=True)))
    mean = steps.taken.mean(0)
    deviation = steps.taken.std(0, correction=0)
    is_flag = ((steps.taken == 0) | (steps.taken == 1)).all(0)  # a rare one would be blown up
    scale = torch.where(is_flag | (deviation < 1e-6), 1, 1 / deviation)
    for critic_input in (steps.taken, steps.chosen, steps.following):
        critic_input.sub_(mean).mul_(scale)
    return steps


@torch.enable_grad()
def _fit(steps: _Steps, bounds: tuple[float, float], horizon: float, updates: int) -> MLP:
    critic = MLP(steps.taken.shape[1], HIDDEN_SIZES, 1, "silu", layer_norm=True)
    target_critic = copy.deepcopy(critic).requires_grad_(False)
    optimizer = torch.optim.Adam(critic.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.01, updates)
    target_share = min(max(HORIZONS * horizon / updates, 0.01), 1)
    whole = steps.is_whole.nonzero()[:, 0]
    if not len(whole):
        raise DatasetError("No episode of the data set is as long as one of the policy's plans.")
    for _ in range(updates):
        rows = whole[torch.randint(len(whole), (BATCH_SIZE,))]
        with torch.no_grad():
            following = target_critic(steps.following[rows])[:, 0].clamp(*bounds)
            targets = steps.reward[rows] + steps.discount[rows] * following
        loss = (critic(steps.taken[rows])[:, 0] - targets).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        for target, online in zip(target_critic.parameters(), critic.parameters(), strict=True):
            target.lerp_(online.detach(), target_share)
    return critic
