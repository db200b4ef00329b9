"""The maths, against hand-worked values and plain NumPy twins."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from twins import quantile_twin

from lit_rl import functional as F

SEEDS = st.integers(0, 10_000)


def test_the_target_ignores_an_illegal_next_action():
    values, mask = tensor([[1.0, 100, 2]]), tensor([[True, False, True]])
    best = F.pick(values, F.masked_argmax(values, mask))
    assert F.bellman_target(tensor([0.0]), tensor([0.5]), best).item() == 1


def test_an_illegal_action_loses_a_tie():
    assert F.masked_argmax(tensor([5.0, 5, 1]), tensor([False, True, True])) == 1


def test_pick_is_not_spoiled_by_infinity_elsewhere():
    assert F.pick(tensor([[1.0, -torch.inf]]), tensor([0])).item() == 1


@pytest.mark.parametrize(
    ("shape", "keepdim", "picked"),
    [((4, 3), False, (4,)), ((4, 3), True, (4, 1)), ((4, 3, 5), False, (4, 5)), ((4, 3, 5), True, (4, 1, 5))],
)
def test_pick_shapes(shape, keepdim, picked):
    values, actions = torch.randn(shape), tensor([2, 0, 1, 2])
    assert torch.equal(F.pick(values, actions, keepdim), values[range(4), actions].view(picked))


def test_dueling_centres_on_legal_actions():
    value, advantage = tensor([[10.0]]), tensor([[1.0], [100], [3]])
    assert F.dueling(value, advantage, tensor([True, False, True])).flatten().tolist() == [9, 108, 11]
    assert F.dueling(value, advantage, torch.zeros(3, dtype=bool)).isfinite().all()


@pytest.mark.parametrize(("values", "chosen"), [([1, 1 - 5e-5, 0], {0, 1}), ([0, 0, 0], {0, 1, 2}), ([0, 1, 0], {1})])
def test_near_ties_break_at_random(values, chosen):
    assert set(F.near_tie_argmax(tensor(values).float().expand(200, 3)).tolist()) == chosen


@pytest.mark.parametrize(("targets", "loss"), [([0.5, 3.0], 0.90625), ([3.0], 1.75)])
def test_quantile_loss_by_hand(targets, loss):
    assert F.quantile_fractions(2).tolist() == [0.25, 0.75]
    assert F.quantile_loss(tensor([[0.0, 1]]), F.quantile_fractions(2), tensor([targets])).tolist() == [loss]


@given(SEEDS, st.sampled_from([0.0, 0.5, 1.0]))
def test_quantile_loss_and_its_gradient_match_a_twin(seed, kappa):
    rng = np.random.default_rng(seed)
    quantiles, *rest = rng.normal(size=4), rng.random(4), rng.normal(size=6), rng.dirichlet(np.ones(6))
    predicted = tensor(quantiles, requires_grad=True)
    loss = F.quantile_loss(predicted, *map(tensor, rest), kappa)
    loss.backward()
    value = quantile_twin(quantiles, *rest, kappa)
    slopes = [(quantile_twin(quantiles + step, *rest, kappa) - value) / 1e-7 for step in 1e-7 * np.eye(4)]
    assert loss.item() == pytest.approx(value)
    np.testing.assert_allclose(predicted.grad, slopes, atol=1e-5)


@pytest.mark.parametrize(("reward", "mass"), [(0.0, [0, 1, 0]), (5.0, [0, 0, 1]), (0.25, [0, 0.75, 0.25])])
def test_projection_by_hand(reward, mass):
    support = tensor([-1.0, 0, 1])
    assert F.project(reward + 0 * support, tensor([0.25, 0.25, 0.5]), support).tolist() == mass


@given(SEEDS)
def test_projection_and_categorical_loss_match_a_twin(seed):
    rng = np.random.default_rng(seed)
    support, atoms, weights = (
        np.linspace(-2, 3, 6),
        rng.normal(size=9).round(1) * 3,
        rng.dirichlet(np.ones(9)),
    )
    wanted = np.array([weights @ np.maximum(1 - abs(atoms.clip(-2, 3) - point), 0) for point in support])
    projected = F.project(tensor(atoms), tensor(weights), tensor(support))
    np.testing.assert_allclose(projected, wanted, atol=1e-12)
    logits = rng.normal(size=6)
    predicted = np.exp(logits) / np.exp(logits).sum()
    divergence = sum(p * np.log(p / q) for p, q in zip(wanted, predicted, strict=True) if p > 0)
    assert F.categorical_loss(tensor(logits), projected).item() == pytest.approx(divergence)


def test_the_fraction_gradient_is_that_of_the_wasserstein_error():
    def error(edges):
        grid = (np.arange(200_000) + 0.5) / 200_000
        ends = np.concatenate([[0], edges, [1]])
        return abs(grid**3 - ((ends[1:] + ends[:-1]) / 2)[np.searchsorted(edges, grid)] ** 3).mean()

    inner = np.array([0.2, 0.7])
    edges = tensor(inner, requires_grad=True)
    F.fraction_loss(edges, edges**3, tensor([0.1, 0.45, 0.85]) ** 3).backward()
    slopes = [(error(inner + step) - error(inner - step)) / 2e-3 for step in 1e-3 * np.eye(2)]
    np.testing.assert_allclose(edges.grad, slopes, atol=1e-4)


@pytest.mark.parametrize(("level", "value"), [(1, 3.6), (0.5, 1.2), (0.2, 0)])
def test_cvar_by_hand(level, value):
    assert F.cvar(tensor([6.0, 0, 2]), tensor([0.5, 0.2, 0.3]), level).item() == pytest.approx(value, abs=1e-5)


def test_a_soft_mixture_adds_the_entropy_and_leaves_out_illegal_actions():
    log_policy = F.masked_log_softmax(tensor([0.0, 9, 0]), tensor([True, False, True]))
    atoms, weights = F.soft_mixture(tensor([[1.0], [100], [3]]), None, log_policy, 2.0)
    assert (atoms @ weights).item() == pytest.approx(2 + 2 * np.log(2))


def test_coarse_to_fine_by_hand():
    low, high = tensor([-2.0]), tensor([2.0])
    bins = F.encode_bins(tensor([1.5]), low, high, 3, 5)
    assert bins.tolist() == [[4], [1], [4]] and bins.dtype == torch.int64
    assert F.decode_bins(bins, low, high, 5).item() == pytest.approx(1.504)
    assert [bound.item() for bound in F.zoom_in(low, high, tensor([4]), 5)] == pytest.approx([1.2, 2])


@given(
    SEEDS,
    st.integers(1, 4),
    st.integers(2, 7),
    st.sampled_from([(), (5,), (2, 3)]),
    st.sampled_from([1e-3, 1, 3e37]),
)
def test_coarse_to_fine_round_trip_and_zoom_agree(seed, levels, bins, batch, scale):
    rng = np.random.default_rng(seed)
    low = tensor(rng.uniform(-9, 1, 3) * scale).float()
    high = (low.double() + tensor(rng.uniform(1, 9, 3) * scale)).float()
    share = tensor(rng.choice([0, 1, *rng.random(8)], (*batch, 3)))
    actions = (low * (1 - share) + high * share).float()
    indices = F.encode_bins(actions, low, high, levels, bins)
    decoded, cell = F.decode_bins(indices, low, high, bins), (high.double() - low) / bins**levels
    assert indices.shape == (*batch, levels, 3)
    assert ((decoded - actions).abs() <= cell * 0.51).all()
    for level in range(levels):
        low, high = F.zoom_in(low, high, indices[..., level, :], bins)
    assert ((low / 2 + high / 2 - decoded).abs() <= cell * 0.02).all()
