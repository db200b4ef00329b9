"""The ways to join messages, against naive twins."""

import itertools

import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lit_rl
from lit_rl.functional import hearing_weights
from lit_rl.metrics.probe import probing
from lit_rl.networks.communication import Channel
from lit_rl.networks.teams import Teams
from lit_rl.spaces import Spaces

JOINS = ("attention", "max", "mean", "sum")


def team_of(players):
    return Spaces(spaces.Box(-1, 1, (3,)), spaces.Discrete(2), players=tuple(map(str, range(players))))


def messages_of(join, players):
    return lit_rl.Communication(join, hidden_size=3, message_size=4).messages(team_of(players), layers=1)


def random_teams(seed, players, ranged):
    torch.manual_seed(seed)
    present = torch.rand(3, players) < 0.6
    in_range = torch.rand(3, players, players) < 0.6 if ranged else None
    return Teams(present, present & (torch.rand(3, players) < 0.8), in_range)


def heard_by_one(join, layer, hidden, teams, team, listener):
    near = [
        other
        for other in range(hidden.shape[1])
        if other != listener and teams.present[team, other]
        if teams.in_range is None or teams.in_range[team, listener, other]
    ]
    speakers = [other for other in near if teams.talking[team, other] and teams.talking[team, listener]]
    if join in ("sum", "mean"):
        return layer(hidden[team, speakers].sum(0) / (max(len(near), 1) if join == "mean" else 1))
    sent = layer(hidden[team, [listener, *speakers]])
    if join == "max":
        return sent.amax(0)
    queries, keys, values = sent.view(-1, 3, 2, 2).unbind(1)
    weights = [(keys[:, head] @ queries[0, head] / 2**0.5).softmax(0) for head in range(2)]
    return torch.cat([weights[head] @ values[:, head] for head in range(2)])


@settings(max_examples=60)
@given(st.sampled_from(JOINS), st.integers(0, 999), st.integers(1, 5), st.booleans(), st.booleans())
def test_what_a_player_hears_matches_a_naive_twin(join, seed, players, ranged, packs):
    teams = random_teams(seed, players, ranged)
    messages, hidden = messages_of(join, players), torch.randn(3, players, 3)
    used = teams.packed() if packs else teams
    heard = used.restored(messages(used.kept(hidden.flatten(0, 1)), used, 0), 3 * players).view(3, players, 4)
    for team, listener in teams.present.nonzero().tolist():
        twin = heard_by_one(join, messages.layers[0], hidden, teams, team, listener)
        torch.testing.assert_close(heard[team, listener], twin, atol=1e-5, rtol=1e-4)


def test_the_mean_is_that_of_ic3nets_formula():
    teams = random_teams(0, 6, ranged=False)
    messages, hidden = messages_of("mean", 6), torch.randn(3, 6, 3)
    twin = messages.layers[0](hearing_weights(teams.talking.float(), teams.present.float()) @ hidden)
    torch.testing.assert_close(messages(hidden.flatten(0, 1), teams, 0), twin.flatten(0, 1))


def test_the_entropy_of_even_attention_is_the_log_of_those_who_are_heard():
    messages, present = messages_of("attention", 4), torch.tensor([[True, True, False, True]])
    with probing() as noted:
        messages(torch.ones(4, 3), Teams(present, present), 0)
    assert noted["attention_entropy"].item() == pytest.approx(torch.tensor(3.0).log().item())


class Counting(TorchDispatchMode):
    """Counts the numbers that all operations write."""

    numbers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.numbers += sum(leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        return result


def work(join, players, present):
    channel = Channel(lit_rl.Communication(join, hidden_size=8, message_size=8), team_of(players), 3, "relu")
    here = (torch.arange(players) < present).expand(2, -1)
    teams = Teams(here, here).packed()
    features = teams.kept(torch.randn(2 * players, 3))
    with Counting() as counting:
        channel(features, teams).sum().backward()
    return counting.numbers


@pytest.mark.parametrize("join", JOINS)
def test_work_grows_with_the_square_of_the_players_only_under_attention_and_not_with_empty_places(join):
    assert work(join, 200, 200) <= (100 if join == "attention" else 10) * work(join, 20, 20)
    assert work(join, 200, 10) == work(join, 20, 10) < work(join, 20, 20)


@pytest.mark.parametrize(("join", "ranged"), list(itertools.product(JOINS, (False, True))))
def test_shares_are_of_those_who_are_heard_and_add_up(join, ranged):
    teams = random_teams(1, 6, ranged)
    shares = messages_of(join, 6).listening(torch.randn(18, 3), teams, 0)
    assert not shares[~(teams.links() | teams.itself())].any()
    assert shares.sum(2)[teams.links().any(2)].tolist() == pytest.approx([1] * int(teams.links().any(2).sum()))
