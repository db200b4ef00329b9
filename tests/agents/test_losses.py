"""Whole losses against plain NumPy twins that see only the networks' outputs."""

import copy
import functools

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, UNSCALED, all_transitions, fit
from twins import quantile_twin

import lit_rl
from lit_rl.networks.heads import Returns
from lit_rl.networks.layers import Layers
from lit_rl.networks.readouts import Prediction
from lit_rl.training.encoding import features_of

MASKED = functools.partial(tasks.Noise, masked=True)


def trained(agent, env=MASKED):
    batch = all_transitions(fit(agent, env, 80), n_step=2)[:12]
    batch.weight = torch.rand(12)
    lagging = copy.deepcopy(agent.critic.state_dict())
    agent.target_critic.load_state_dict({k: v + 0.2 * torch.randn_like(v) for k, v in lagging.items()})
    return batch


def outputs(agent, critic, obs, mask, learning=False):
    """Atoms and weights `[B, K, N]`, and the raw prediction."""
    with torch.no_grad():
        prediction = critic(agent.features(obs), agent.codec.legal(mask), None, learning=learning)
    return *(field[:, 0].double().numpy() for field in agent.head.returns(prediction).in_full()), prediction


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("name", ["DQN", "QRDQN", "C51", "IQN", "FQF"])
def test_the_q_loss_matches_its_twin(name, double):
    agent = getattr(lit_rl, name)(**SMALL, **UNSCALED, double=double, **({"kappa": 1.0} if name == "DQN" else {}))
    batch = trained(agent)
    torch.manual_seed(1)
    loss = agent.loss(batch)
    torch.manual_seed(1)
    atoms, weights, prediction = outputs(agent, agent.critic, batch.obs, batch.mask, True)
    next_atoms, next_weights, _ = outputs(agent, agent.target_critic, batch.next_obs, batch.next_mask, double)
    judge = outputs(agent, agent.critic, batch.next_obs, batch.next_mask) if double else (next_atoms, next_weights)
    best = np.where(batch.next_mask, (judge[0] * judge[1]).sum(-1), -np.inf).argmax(-1)
    losses, errors = [], []
    for row, action in enumerate(batch.action[:, 0].tolist()):
        target = batch.reward[row].item() + batch.discount[row].item() * next_atoms[row, best[row]]
        mass, own, own_mass = next_weights[row, best[row]], atoms[row, action], weights[row, action]
        errors.append(abs(own @ own_mass - target @ mass))
        if name == "DQN":
            losses.append(errors[-1] ** 2 / 2 if errors[-1] < 1 else errors[-1] - 0.5)
        elif name == "C51":
            wanted = np.maximum(1 - abs(target.clip(-10, 10) - own[:, None]) / 0.4, 0) @ mass
            losses.append(sum(p * np.log(p / q) for p, q in zip(wanted, own_mass, strict=True) if p > 1e-9))
            errors[-1] = losses[-1]
        else:
            fractions = prediction.grid.expand_as(prediction.values)[row, 0, action].numpy()
            losses.append(quantile_twin(own, fractions, target, mass, 1.0))
    assert loss.total.item() == pytest.approx(np.mean(batch.weight.numpy() * losses), rel=1e-4)
    np.testing.assert_allclose(loss.errors, errors, rtol=1e-3, atol=1e-4)


def test_the_munchausen_loss_matches_its_twin():
    agent = lit_rl.DQN(**SMALL, **UNSCALED, kappa=None, munchausen=lit_rl.Munchausen(0.5, 0.9, -0.3))
    batch = trained(agent)
    taken = range(12), batch.action[:, 0]

    def soft(obs, mask):
        values = np.where(mask, outputs(agent, agent.target_critic, obs, mask)[0][..., 0], -np.inf)
        return values, 0.5 * np.log(np.exp(values / 0.5).sum(-1))

    (values, here), (_, there) = soft(batch.obs, batch.mask), soft(batch.next_obs, batch.next_mask)
    target = batch.reward.numpy() + 0.9 * (values[taken] - here).clip(-0.3, 0) + batch.discount.numpy() * there
    errors = outputs(agent, agent.critic, batch.obs, batch.mask)[0][..., 0][taken] - target
    assert agent.loss(batch).total.item() == pytest.approx(np.mean(batch.weight.numpy() * errors**2), rel=1e-4)


def test_the_cqn_loss_matches_a_twin_that_zooms_level_by_level():
    agent = lit_rl.CQN(hidden_sizes=[16, 16], bins=3, **UNSCALED)
    batch = trained(agent, functools.partial(tasks.Noise, None, spaces.Box(0, 4, (2,))))

    def zoom(critic, obs, path=None):
        low, high, bins, values = -torch.ones(12, 2), torch.ones(12, 2), [], []
        for level in range(3):
            interval = torch.cat([(low + high) / 2, torch.eye(3)[level].expand(12, 3)], 1)
            hidden = critic.trunk(critic.from_features(obs) + critic.from_interval(interval))
            q = critic.readout(hidden, None).values[..., 0]
            bins.append(q.argmax(-1) if path is None else path[level])
            values.append(q.gather(-1, bins[-1][..., None])[..., 0])
            low, high = low + bins[-1] * (high - low) / 3, low + (bins[-1] + 1) * (high - low) / 3
        return bins, torch.stack(values, 1)

    cells = (batch.action / 4 * 27).long()
    _, predicted = zoom(agent.critic, batch.obs, [cells // 9, cells // 3 % 3, cells % 3])
    _, future = zoom(agent.target_critic, batch.next_obs, zoom(agent.critic, batch.next_obs)[0])
    errors = predicted - batch.reward[:, None, None] - batch.discount[:, None, None] * future
    wanted = (errors.square().mean((1, 2)) * batch.weight).mean()
    assert agent.loss(batch).total.item() == pytest.approx(wanted.item(), rel=1e-4)


def test_each_part_of_sac_gets_the_gradient_of_its_own_loss_alone():
    agent = lit_rl.SAC(**SMALL, **UNSCALED)
    batch = trained(agent, functools.partial(tasks.Noise, None, spaces.Box(0, 4, (2,))))
    agent.zero_grad()
    torch.manual_seed(1)
    agent.loss(batch).total.backward()
    torch.manual_seed(1)

    def sample(obs):
        mean, log_std = agent.actor.last(agent.actor.trunk(obs)).chunk(2, -1)
        raw = mean + log_std.exp() * torch.randn(12, 2)
        density = torch.distributions.Normal(mean, log_std.exp()).log_prob(raw) - (1 - raw.tanh() ** 2).log()
        return raw.tanh(), density.sum(-1)

    def q(critic, obs, action):
        return critic(torch.cat([obs, action], 1), None).values.view(2, 12)

    alpha = agent.temperature.log.exp().item()
    (action, density), (next_action, next_density) = sample(batch.obs), sample(batch.next_obs)
    future = q(agent.target_critic, batch.next_obs, next_action).amin(0) - alpha * next_density
    errors = q(agent.critic, batch.obs, batch.action / 2 - 1) - (batch.reward + batch.discount * future.detach())
    for part, losses in {
        agent.critic: errors.square().sum(0),
        agent.actor: alpha * density - q(agent.critic, batch.obs, action).amin(0),
        agent.temperature: -agent.temperature.log * (density.detach() - 2),
    }.items():
        wanted = torch.autograd.grad((losses * batch.weight).mean(), list(part.parameters()))
        torch.testing.assert_close([p.grad for p in part.parameters()], list(wanted), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"ensemble": lit_rl.Ensemble(2)}, {"double": False}, {"munchausen": lit_rl.Munchausen()}]
)
def test_no_choice_in_a_target_rests_on_random_fractions(options):
    agent = lit_rl.IQN(**SMALL, **options)
    batch = trained(agent)
    here, there = (features_of(obs, agent._encoders(), learning=False) for obs in (batch.obs, batch.next_obs))
    first, second = (agent.target(batch, here, there) for _ in range(2))
    assert torch.equal(first.atoms, second.atoms)


def test_sac_shows_its_critics_nothing_new_in_a_fixed_dimension():
    agent = lit_rl.SAC(**SMALL)
    batch = trained(agent, functools.partial(tasks.Noise, None, spaces.Box(np.float32([0, 3]), np.float32([1, 3]))))
    assert not agent.actor(batch.obs)[0][:, 1].any() and not agent.actor.scale.to_unit(batch.action)[:, 1].any()
    assert (batch.action[:, 1] == 3).all() and agent.actor.scale.free_dims == 1


def test_truncation_drops_the_highest_pooled_quantiles():
    agent = lit_rl.SAC(head=lit_rl.QuantileHead(3), dropped_quantiles=1)
    quantiles = Prediction(torch.tensor([[[1.0, 2, 3]], [[0, 8, 9]]]))
    assert agent._reduce_critics(quantiles).atoms.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize(("reduction", "mean"), [("min", 2), ("max", 7), ("mean", 4), ("mix", 3.25)])
def test_an_ensemble_reduces_whole_members(reduction, mean):
    members = Returns(torch.tensor([[[-4.0, 10]], [[1, 3]], [[7, 7]]]))
    reduced = lit_rl.Ensemble(3, reduction).reduce(members)
    assert reduced.mean().item() == pytest.approx(mean)
    assert reduction != "min" or reduced.atoms.tolist() == [[1, 3]]


def test_stacked_members_are_separate_networks():
    stacked, single = (Layers([5], layer_norm=True, members=members).trunk(4)[0] for members in (3, 1))
    x = torch.randn(2, 6, 4)
    for member, result in enumerate(stacked(x.expand(3, 2, 6, 4))):
        single[0].weight.data, single[0].bias.data = stacked[0].weight[member].T, stacked[0].bias[member, 0]
        torch.testing.assert_close(result, single(x))


def test_an_option_that_is_changed_later_reaches_the_q_loss():
    agent = lit_rl.CQL(**SMALL, **UNSCALED)
    batch = trained(agent)
    before = agent.loss(batch)
    agent.conservative = lit_rl.Conservative(3.0)
    penalty = before.stats["conservative_loss"]
    torch.testing.assert_close(agent.loss(batch).total, before.total + 2 * penalty)
