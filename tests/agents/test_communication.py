"""PPO and IC3Net with messages between players."""

import functools
import json

import imageio.v2 as imageio
import lightning as L
import numpy as np
import pytest
import torch
import zoo
from gymnasium import spaces
from helpers import SETUPS, UNSCALED, keeping, make_trainer, metrics, refuse, succeed
from lit_rl.callbacks import RunCheckpoint

import lit_rl
from lit_rl.backend.arrays import HOST
from lit_rl.data.collection.recorders import RolloutRecorder
from lit_rl.envs.base import Talk, first_step
from lit_rl.envs.factory import EnvFactory
from lit_rl.evaluation.talk import Listening, beside_listening, listening_as_text
from lit_rl.networks.encoders import LeafEncoder
from lit_rl.networks.inputs import Inputs
from lit_rl.spaces import ObservationLayout, Spaces
from lit_rl.training.rollout_steps import unrolled
from lit_rl.types.batches import fields_of, from_fields, map_fields
from lit_rl.types.protocols import Decision, Observed

JOINS = ("attention", "max", "mean")
NARROW = {"hidden_size": 8, "message_size": 8}
GRU = {"cell": "gru", "hidden_size": 8, "sequence_length": 3, "last_reward": True}
ATTENTION = {"cell": "attention", "hidden_size": 8, "heads": 2, "window": 3, "sequence_length": 4}
PLAYERS = zoo.Radio.possible_agents


def train(agent, env, steps, *callbacks, **options):
    data = lit_rl.RolloutDataModule(env, steps, seed=0, steps_per_epoch=steps, **options)
    make_trainer(*callbacks).fit(agent, data)
    return agent


def talker(join, recurrence=None, env=zoo.Radio, **options):
    """Untrained, with Box actions, in which the slightest influence shows."""
    torch.manual_seed(0)
    if join == "IC3Net":
        agent = lit_rl.IC3Net(8, communication_passes=options["rounds"], action_scale=0.01)
    else:
        part = lit_rl.Communication(join, **NARROW, **options)
        agent = lit_rl.PPO([8], communication=part, recurrence=recurrence, action_scale=0.01)
    agent.build(Spaces(env().observation_space("scout_0"), spaces.Box(-1, 1, (2,)), players=PLAYERS))
    return agent


def view(seed, hears=None):
    rng = np.random.default_rng(seed)
    hears = np.ones((5, 5), np.int8) if hears is None else hears
    return {"place": rng.integers(100, size=5), "sensors": np.float32(rng.normal(size=(5, 2))), "message_mask": hears}


def act(agent, obs, alive=(True,) * 5, talking=(1,) * 5):
    state = agent.initial_state(5)
    if "talking" in state:
        state["talking"][:, 0] = talking
    return agent.acting.decide(Observed(obs, alive=np.array(alive)), state).actions


@pytest.mark.parametrize("join", [*JOINS, "IC3Net"])
@pytest.mark.parametrize("why", ["heard", "silent", "absent", "out of range"])
def test_only_a_player_who_is_heard_can_change_anothers_action(join, why):
    agent, hears = talker(join, gated=True, rounds=2), np.ones((5, 5), np.int8)
    hears[:, 2] = why != "out of range"
    first, second = view(0, hears), view(0, hears)
    second["place"][2] = 99
    second["sensors"][2] = 5
    how = {"alive": np.arange(5) != 2} if why == "absent" else {"talking": np.arange(5) != 2} if why == "silent" else {}
    before, after = (np.delete(act(agent, obs, **how), 2, 0) for obs in (first, second))
    assert np.array_equal(before, after) == (why != "heard")


@pytest.mark.parametrize("join", [*JOINS, "IC3Net"])
def test_the_order_of_the_players_makes_no_difference(join):
    agent, rng = talker(join, GRU, gated=True, rounds=2), np.random.default_rng(0)
    obs = view(1, np.int8(rng.random((5, 5)) < 0.7))
    alive, talking, order = np.array([1, 1, 0, 1, 1], bool), np.array([1, 0, 1, 1, 1]), np.array([3, 0, 4, 2, 1])
    shuffled = {name: leaf[order] for name, leaf in obs.items()}
    shuffled["message_mask"] = shuffled["message_mask"][:, order]
    wanted = act(agent, obs, alive, talking)[order]
    np.testing.assert_allclose(act(agent, shuffled, alive[order], talking[order]), wanted, rtol=1e-3, atol=1e-9)


def test_a_group_reads_its_own_players_entries_of_the_mask():
    agent = lit_rl.PPO([8], communication=NARROW, action_scale=0.01)
    agent.build(EnvFactory(zoo.Radio, {"steer": True}).open(1).spaces)

    def walker_0(hears, secret):
        obs = {name: {key: leaf[at] for key, leaf in view(0).items()} for at, name in enumerate(PLAYERS)}
        obs["walker_0"]["message_mask"] = np.int8(hears)
        obs["walker_1"]["place"] = secret
        return agent.predict(obs)[0]["walker_0"].tolist()

    assert walker_0([0, 0, 0, 1, 0], 1) != walker_0([0, 0, 0, 1, 0], 2)
    assert walker_0([1, 1, 1, 0, 1], 1) == walker_0([1, 1, 1, 0, 1], 2)


@pytest.mark.parametrize(
    ("cls", "options", "recurrence", "env"),
    [
        (lit_rl.PPO, {"join": "attention", "rounds": 2, "gated": True}, None, {}),
        (lit_rl.PPO, {"join": "max"}, None, {"ranged": False}),
        (lit_rl.MAPPO, {"join": "mean", "gated": True}, GRU, {}),
        (lit_rl.PPO, {"join": "attention", "gated": True}, ATTENTION, {"ranged": False}),
        (lit_rl.MAPPO, {"join": "max", "gated": True}, GRU, {"steer": True}),
        (lit_rl.PPO, {"join": "sum"}, None, {"steer": True}),
    ],
)
def test_acting_equals_learning(cls, options, recurrence, env):
    """Each hidden row that a loss works out is one that acting had, and the ratio of probabilities is 1."""
    torch.manual_seed(0)
    if options.get("gated"):
        options = {**options, "initial_gate_rate": 0.6}
    agent = cls(
        hidden_sizes=[8], passes=1, lr=1e-30, communication={**NARROW, **options}, recurrence=recurrence, **UNSCALED
    )
    acted, batches = [], []

    def spy(*_):
        for networks in agent.each_group():
            networks.actor.register_forward_hook(
                lambda _, __, hidden: acted.append(hidden) if torch.is_inference_mode_enabled() else None
            )

    callbacks = (L.pytorch.callbacks.LambdaCallback(on_train_start=spy), keeping(batches))
    train(agent, functools.partial(zoo.Radio, **env), 60, *callbacks, num_envs=3, rollout_length=10)
    acted, checked = torch.cat(acted).clone(), 0
    for batch in batches:
        for networks, layout in groups_of(agent):
            part = batch if layout is None else agent.all_networks()._part_of(batch, layout)
            steps, features = unrolled(part, networks.memory, networks.features, networks.channel)
            learned = networks.actor(features)[steps["weight"] > 0]
            assert ((learned[:, None] - acted).abs().amax(-1).amin(1) < 1e-5).all()
            assert networks.loss(part).stats["kl"] < 1e-8
            checked += len(learned)
    assert checked > 100


def groups_of(agent):
    if not agent.spaces.groups:
        return [(agent, None)]
    return [(group.networks, group.layout) for group in agent.all_networks().groups]


@pytest.mark.parametrize("recurrence", [None, GRU])
def test_a_value_that_is_bootstrapped_is_that_which_the_next_step_has(recurrence):
    """With newcomers, gates and a range. With λ = 0, a rollout's returns are the same if it is cut short."""
    part = {**NARROW, "gated": True, "initial_gate_rate": 0.6}
    agent = lit_rl.PPO(
        [8], gae_lambda=0, lr=1e-30, communication=part, recurrence=recurrence, normalize_values=False, **UNSCALED
    )
    rollouts, prepare = [], agent.prepare_rollout
    agent.prepare_rollout = lambda rollout: rollouts.append(rollout) or prepare(rollout)
    train(agent, zoo.Radio, 48, num_envs=8, rollout_length=6, stagger=False)

    def returns(steps):
        fields = map_fields(lambda tensor: tensor[:, :steps], fields_of(rollouts[0]))
        prepared = prepare(from_fields(lit_rl.Rollout, fields, fields["reward"].shape))
        by_copy = (prepared.returns * prepared.weight).view(8, -1, 5, prepared.returns[0].numel())
        return by_copy.transpose(2, 3).flatten(1, 2)[:, :3]

    torch.testing.assert_close(returns(3), returns(6), atol=1e-5, rtol=1e-4)
    assert (rollouts[0].next_valid & ~rollouts[0].valid)[:, 2].any()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"join": "attention", "rounds": 2}, 2),
        ({"join": "max", "rounds": 1}, 1.5),  # the news does not reach `c`
        ({"join": "mean", "rounds": 2, "gated": True, "initial_gate_rate": 0.5}, 1.5),  # all are silent at first
    ],
)
def test_a_coin_is_passed_on_as_far_as_rounds_and_gates_let_it(options, wanted):
    torch.manual_seed(0)
    agent = lit_rl.PPO([16], passes=2, lr=0.01, communication={**NARROW, "hidden_size": 16, **options})
    train(agent, zoo.Relay, 6400 if options.get("gated") else 3200, num_envs=32, rollout_length=4)
    right_per_step = [1.5 * lit_rl.evaluate(agent, episodes=200, muted=muted).return_mean for muted in (True, False)]
    assert right_per_step == pytest.approx([1, wanted], abs=0.15)


def test_gates_and_attention_are_logged_and_the_commands_mute_and_show_messages():
    hunt = ["--data.env=lit_rl/PredatorPrey-v0", "--data.env_kwargs={max_episode_steps: 3, indices: true}"]
    succeed("fit", *SETUPS["PPO-talk"], *hunt, "--run_dir=run")
    *_, last = (row for row in metrics("run") if "train/attention_entropy" in row)
    assert 0.5 < last["train/gate_open_rate"] < 1 and 0 < last["train/attention_entropy"] < np.log(3)
    assert json.loads(succeed("evaluate", "run", "--json", "--muted", "--episodes=2"))["task"]["messages"] == "muted"
    assert "predator_0 hears predator_" in succeed("play", "run") and "hears" not in succeed("play", "run", "--muted")
    for name, flags in (("talk.gif", []), ("muted.gif", ["--muted"])):
        succeed("play", "run", f"--video={name}", *flags)
    assert not np.array_equal(*(imageio.mimread(name)[-1] for name in ("talk.gif", "muted.gif")))


def test_a_video_of_any_team_shows_who_listens_beside_its_frames():
    succeed("fit", *SETUPS["MAPPO-talk"], "--run_dir=run", "--data.total_steps=24")
    succeed("play", "run", "--video=run.gif")
    assert imageio.mimread("run.gif")[0].shape[:2] == (20, 50)
    square = beside_listening(np.zeros((20, 4, 3), np.uint8), np.array([[0, 1], [0.4, 0]]))[:, 4:, 0]
    assert square[5::10, 5::10].tolist() == [[255, 0], [153, 255]]


def test_listening_names_the_players_who_are_present():
    agent, hears = talker("mean"), np.ones((5, 5), np.int8)
    hears[4, 1] = 0
    listening = Listening(agent.acting)
    with listening.turned_on():
        act(agent, view(0, hears), alive=[False, True, False, True, True])
    assert listening_as_text(listening.take(), "abcde").splitlines() == [
        "b hears d (50%), e (50%)",
        "d hears b (50%), e (50%)",
        "e hears d (100%)",
    ]


def test_a_line_leads_from_a_listener_to_its_speaker():
    envs = EnvFactory("lit_rl/PredatorPrey-v0").open(1, render_mode="rgb_array")
    envs._world["cells"][0] = [0, 4, 20, 12]  # three corners
    shares = np.zeros((3, 3))
    shares[0, 1] = 1
    rows, columns = (envs.render(Talk(listening=shares)) != envs.render()).any(-1).nonzero()
    assert set(rows) == {18, 19} and columns.min() < 36 and columns.max() > 4 * 36


def test_the_saturation_of_logits_counts_legal_actions_alone():
    agent = lit_rl.PPO([])
    agent.build(Spaces(spaces.Box(-1, 1, (1,)), spaces.Discrete(4), masked=True))
    agent.policy.last.bias.data = torch.tensor([1.0, -2, -5, -9])
    masks = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [0, 1, 1, 0]]).bool()
    assert agent.policy.saturation(torch.zeros(3, 1), masks).tolist() == pytest.approx([2**2 + 6**2, 2**2, 0], abs=1e-4)


def test_a_vector_environments_team_in_which_all_are_always_present():
    seen = Observed({"": np.zeros((2, 1), np.float32)})
    needs = lit_rl.PPO(communication={}).data_needs()
    recorder = RolloutRecorder(Spaces(spaces.Box(0, 1, (1,)), spaces.Discrete(2), players=("a", "b")), needs, HOST)
    actions = np.zeros((2, 1), np.int64)
    recorder.record(seen, {}, Decision(actions, {}, actions), first_step(seen, 1))
    assert recorder.take()["next_valid"].tolist() == [[[True, True]]]


def test_empty_places_stay_empty_where_an_episode_is_cut_short():
    agent, rollouts = lit_rl.PPO([8], passes=1, communication=NARROW), []
    prepare = agent.prepare_rollout
    agent.prepare_rollout = lambda rollout: rollouts.append(rollout) or prepare(rollout)
    options = {"env_kwargs": {"cars": 40, "max_episode_steps": 12}, "num_envs": 4, "rollout_length": 4}
    train(agent, "lit_rl/TrafficJunction-v0", 96, **options)
    assert any((rollout.ended & ~rollout.valid).any() for rollout in rollouts)
    assert max(rollout.next_valid.sum(-1).max() for rollout in rollouts) <= 24


class OwnNetworks(lit_rl.PPO):
    def make_networks(self, features):
        self.actor = self.gate = torch.nn.Linear(features, 4)
        self.critic = torch.nn.Sequential(torch.nn.Linear(features, 1))
        self.policy = self.make_policy(4)


def test_a_subclass_with_its_own_networks_learns_without_messages_and_is_refused_with_them():
    agent = train(OwnNetworks(lr=0.02), zoo.Shares, 640, num_envs=16, rollout_length=4)
    assert lit_rl.evaluate(agent, episodes=1).return_mean == 3
    with pytest.raises(lit_rl.ConfigError, match=r"must call super\(\)"):
        train(OwnNetworks(communication={}), zoo.Shares, 8)


def test_a_users_encoder_is_told_of_no_message_mask():
    told = []

    def encoder(observation_space):
        told.extend(observation_space)
        return LeafEncoder(Inputs(ObservationLayout(observation_space), normalize=False), "flatten")

    lit_rl.PPO(communication={}, encoder=encoder).build(EnvFactory(zoo.Radio).open(1).spaces)
    assert told == ["place", "sensors"]


def test_trained_weights_keep_their_way_of_joining_messages():
    train(lit_rl.PPO([8], communication=NARROW), zoo.Radio, 8, RunCheckpoint("run"), num_envs=1, rollout_length=8)
    with pytest.raises(lit_rl.CheckpointError, match="trained with communication"):
        train(lit_rl.PPO([8], communication={**NARROW, "heads": 4}).init_from("run/last.ckpt"), zoo.Radio, 8)


def test_what_cannot_work_is_refused():
    talk = [*SETUPS["PPO-talk"]]
    assert "several players" in refuse("fit", *talk, "--data.env=CartPole-v1")
    assert "within each group" in refuse("fit", *talk, "--data.groups=each")
    assert "communication.join" in refuse("fit", *talk, "--model.communication.join=median")
    assert "multiple of heads" in refuse("fit", *talk, "--model.communication.heads=3")
    assert "discrete actions" in refuse("fit", *SETUPS["PPO"], "--model.saturation_weight=1")
    succeed("fit", *SETUPS["PPO"], "--run_dir=run", "--data.total_steps=24")
    assert "nothing to mute" in refuse("evaluate", "run", "--muted")
    seen = spaces.Dict(x=spaces.Discrete(2), message_mask=spaces.MultiBinary(4))
    with pytest.raises(lit_rl.ConfigError, match="each of the 5 players"):
        lit_rl.PPO(communication={}).build(Spaces(seen, spaces.Discrete(2), players=PLAYERS))
    with pytest.raises(lit_rl.ConfigError, match="all 5 together"):
        talker("max").predict({key: leaf[0] for key, leaf in view(0).items()})
