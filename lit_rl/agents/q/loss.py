"""The update of a Q agent, from top to bottom."""

from typing import Any

import torch
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.agents.bellman import backed_up
from lit_rl.agents.q.encoding import EncodedSteps, sequence_errors
from lit_rl.learning.learner import Loss, per_row, weighted_mean
from lit_rl.networks.heads import MeanHead, Returns
from lit_rl.networks.readouts import Prediction


def q_loss(agent: Any, steps: EncodedSteps) -> Loss:
    head, members, team = agent.head, agent.layers.members, agent.spaces.team_size if agent.vdn else 1
    features, legal, bins = steps.features(False), agent.codec.legal(steps.mask), agent.codec.encode(steps.action)
    everything = agent.critic.forward(features, legal, bins, True)
    predicted, weight, real = everything.pick(bins), steps.weight, steps.real
    with torch.no_grad():
        target = q_target(agent, steps, legal, bins)
    if team > 1:
        predicted = predicted._replace(values=_team_sum(predicted.values, team))
        weight, real = None if weight is None else weight[::team], None if real is None else real[:, ::team]
    losses = head.loss(predicted, target)
    terms = _terms(agent, steps, features, everything, legal, bins)
    total = sum(terms.values(), weighted_mean(losses, weight, members))
    with torch.no_grad():
        errors = None if weight is None else per_row(head.error(predicted, target, losses), members)
        stats = {"q": agent.returns(predicted).mean().detach(), **head.stats(predicted, target)}
        if "target" in stats:
            stats["target"] = agent.scale.from_network(stats["target"])
        if real is not None and errors is not None:
            errors = sequence_errors(errors, real, agent.recurrence.max_error_share)
            # Only the first step is never padding, and logged shapes must not vary.
            stats = {
                name: value.narrow(int(members > 1 and name == "q"), 0, real.shape[1]) for name, value in stats.items()
            }
        return Loss(total, errors, {**stats, **{name: term.detach() for name, term in terms.items()}})


def q_target(agent: Any, steps: EncodedSteps, legal: Tensor | None, bins: Tensor) -> Returns:
    """What each level and dimension should predict for its own bin, `[R, ..., D, N]`, in the network's units."""
    next_legal, scale = agent.codec.legal(steps.next_mask), agent.scale
    if agent.munchausen is not None:
        target = _munchausen_target(agent, steps, legal, next_legal, bins)
    else:
        atoms, weights = agent.ensemble.reduce(agent.head.returns(_next_prediction(agent, steps, next_legal)))
        if agent.vdn:
            team = agent.spaces.team_size
            atoms = _team_sum(atoms, team)
            steps = steps._replace(reward=_team_sum(steps.reward, team) / team, discount=steps.discount[::team])
        target = backed_up(Returns(scale.from_network(atoms), weights), steps, scale.reward_scale)
    if not scale.rescales:
        return target
    if isinstance(agent.head, MeanHead):
        target = Returns(target.mean().unsqueeze(-1))
    return Returns(scale.to_network(target.atoms), target.weights)


def _next_prediction(agent: Any, steps: EncodedSteps, legal: Tensor | None) -> Prediction:
    """The target critic's prediction for the best next bins."""
    features = steps.next_features(True)
    online = steps.next_features(False) if agent.double_q or agent.constraint else features
    choose = agent.chooser(online, legal)
    if agent.double_q:
        path, _ = agent.critic.search(online, legal, choose)
        # Random fractions only where nothing is chosen by them: a minimum over noise would bias the target.
        return agent.target_critic(features, legal, path, agent.layers.members == 1).pick(path)
    path, prediction = agent.target_critic.search(features, legal, choose)
    return prediction.pick(path)


def _munchausen_target(
    agent: Any, steps: EncodedSteps, legal: Tensor | None, next_legal: Tensor | None, bins: Tensor
) -> Returns:
    options = agent.munchausen
    here = agent.target_critic(steps.features(True), legal, None, False)
    there = agent.target_critic(steps.next_features(True), next_legal, None, False)
    log_here = maths.masked_log_softmax(agent.utility(here) / options.temperature, legal)
    log_there = maths.masked_log_softmax(agent.utility(there) / options.temperature, next_legal)
    returns: Returns = agent.ensemble.reduce(agent.returns(there))
    future = maths.soft_mixture(*returns, log_there, options.temperature)
    atoms, weights = backed_up(Returns(*future), steps, agent.reward_scale)
    bonus = maths.munchausen_bonus(log_here, bins, options.temperature, options.scale, options.floor)
    return Returns(atoms + bonus.unsqueeze(-1), weights)


def _terms(
    agent: Any, steps: EncodedSteps, features: Tensor, everything: Prediction, legal: Tensor | None, bins: Tensor
) -> dict[str, Tensor]:
    """The added losses that the agent has, each a scalar."""
    terms, members, weight = {}, agent.layers.members, steps.weight
    if agent.constraint is not None:
        losses = agent.constraint.loss(agent.behaviour(features, legal), bins, legal)
        terms["behaviour_loss"] = weighted_mean(losses, weight)
    if agent.conservative is not None:
        losses = agent.conservative.loss(agent.head.returns(everything), agent.layers.spread(bins), legal)
        terms["conservative_loss"] = weighted_mean(losses, weight, members)
    if agent.imitation is not None:
        losses = agent.imitation.loss(agent.head.returns(everything), agent.layers.spread(bins), legal)
        if steps.demonstrated is not None and weight is not None:
            weight = weight * steps.demonstrated
            weight = weight / weight.mean().clamp(min=1e-8)
        terms["imitation_loss"] = weighted_mean(losses, weight, members)
    return terms


def _team_sum(values: Tensor, team: int) -> Tensor:
    return values.unflatten(0, (-1, team)).sum(1)
