"""What was learned or frozen before a run still means the same within it."""

import functools
from pathlib import Path

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import SMALL, TINY_RUN, all_transitions, fit, learn, make_data, make_trainer, refuse, succeed
from lit_rl.callbacks import RunCheckpoint
from torch import nn

import lit_rl
from lit_rl.networks.inputs import Normalized

pytestmark = pytest.mark.filterwarnings("ignore:The run ended", "ignore:Loaded .* layers")
PROBES = np.random.default_rng(1).uniform(-1, 1, (20, 3)).astype(np.float32)


def write_pendulum_data():
    """Its action is twice the first sensor. The third has an offset and a scale, so that a normaliser matters."""
    obs = np.random.default_rng(0).uniform(-1, 1, (200, 3)) * [1, 1, 3] + [0, 0, 2]
    np.savez("box.npz", observations=obs, actions=2 * obs[:, :1], rewards=np.ones(200), terminals=np.ones(200))


def train_offline(model, *flags):
    write_pendulum_data()
    offline = ["--data.dataset=box.npz", "--data.total_updates=60", "--data.env=Pendulum-v1", "--model.lr=1e-2"]
    succeed("fit", f"--model={model}", *offline, TINY_RUN[0], "--evaluation.episodes=0", *flags, "--run_dir=source")
    actions = lit_rl.load("source").predict(PROBES)[0]
    assert np.corrcoef(actions[:, 0], PROBES[:, 0])[0, 1] > 0.8
    return actions


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("source", "flags"),
    [("BC", []), ("IQL", []), ("TD3BC", ["--model.q_weight=0"]), ("BC", ["--model.residual=true"])],
)
def test_a_policy_carries_over_to_other_kinds_of_agent(source, flags):
    actions = train_offline(source, *flags)
    for target in ("SAC", "TD3", "TD3BC", "IQL"):
        succeed("fit", "--init_from=source", f"--model={target}", "--data.total_steps=8", f"--run_dir={target}")
        np.testing.assert_allclose(lit_rl.load(target).predict(PROBES)[0], actions, atol=1e-5)
    succeed("fit", "--init_from=SAC", "--model=TD3", "--data.total_steps=8", "--run_dir=onwards")
    tuned = lit_rl.load("onwards")
    np.testing.assert_allclose(tuned.predict(PROBES)[0], actions, atol=1e-5)
    torch.testing.assert_close(tuned.target_actor.state_dict(), tuned.actor.state_dict())
    assert "apply tanh" in refuse("fit", "--init_from=source", "--model=PPO", "--data.total_steps=8")


def test_an_agent_without_a_normaliser_gets_the_cloned_policy_and_its_exploration_stays_near():
    actions = train_offline("BC")
    for cls in (lit_rl.TD3, lit_rl.SAC):
        fit(agent := cls(**SMALL).init_from("source"), "Pendulum-v1", 2)
        np.testing.assert_allclose(agent.predict(PROBES)[0], actions, atol=1e-4)
    assert 0.01 < np.std(agent.predict(PROBES, deterministic=False)[0] - actions) < 0.3
    with pytest.raises(lit_rl.CheckpointError, match=r"hidden_sizes=\[16\]"):
        fit(lit_rl.SAC(hidden_sizes=[16, 16]).init_from("source"), "Pendulum-v1", 2)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_layer_norm_follows_the_saved_weights_unless_it_is_given(layer_norm):
    actions = train_offline("BC", f"--model.layer_norm={layer_norm}")
    for cls in (lit_rl.SAC, lit_rl.IQL):
        folder = cls.__name__
        make_trainer(RunCheckpoint(folder)).fit(cls(**SMALL).init_from("source"), make_data("Pendulum-v1", 4))
        resumed = cls(**SMALL)
        make_trainer().fit(resumed, make_data("Pendulum-v1", 8), ckpt_path=f"{folder}/last.ckpt")
        for agent in (resumed, lit_rl.load(f"{folder}/last.ckpt")):
            assert agent.hparams["layer_norm"] is layer_norm
            np.testing.assert_allclose(agent.predict(PROBES)[0], actions, atol=1e-4)
    with pytest.raises(lit_rl.CheckpointError, match=f"layer_norm={layer_norm}"):
        fit(lit_rl.SAC(**SMALL, layer_norm=not layer_norm).init_from("source"), "Pendulum-v1", 2)


class OwnSAC(lit_rl.SAC):
    def __init__(self):
        super().__init__(**SMALL)


class OwnTD3(lit_rl.TD3):
    def __init__(self):
        super().__init__(**SMALL)


class DeclaringSAC(lit_rl.SAC):
    def __init__(self, layer_norm=True):
        super().__init__(**SMALL, layer_norm=layer_norm)


class NormalizedSAC(lit_rl.SAC):
    def __init__(self):
        super().__init__(**SMALL, layer_norm=True)


class ResidualSAC(lit_rl.SAC):
    def __init__(self, residual: bool = True, **options):
        super().__init__(residual=residual, **options)


def test_layer_norm_follows_saved_weights_between_subclasses_that_pass_no_options_on():
    actions = train_offline("BC")
    make_trainer(RunCheckpoint("sac")).fit(OwnSAC().init_from("source"), make_data("Pendulum-v1", 4))
    make_trainer(RunCheckpoint("td3")).fit(OwnTD3().init_from("sac/last.ckpt"), make_data("Pendulum-v1", 4))
    resumed = OwnTD3()
    make_trainer().fit(resumed, make_data("Pendulum-v1", 8), ckpt_path="td3/last.ckpt")
    for agent in (resumed, OwnSAC.load_from_checkpoint("sac/last.ckpt")):
        np.testing.assert_allclose(agent.predict(PROBES)[0], actions, atol=1e-4)
    for cls in (NormalizedSAC, DeclaringSAC):  # the second may have used the option elsewhere
        with pytest.raises(lit_rl.CheckpointError, match="differ from this agent's"):
            fit(cls().init_from("source"), "Pendulum-v1", 2)

    Path("new.yaml").write_text("model: {class_path: lit_rl.SAC}\ninit_from: td3/last.ckpt")
    flags = ["--config=new.yaml", "--data.env=Pendulum-v1", "--data.total_steps=8", TINY_RUN[0]]
    succeed("fit", *flags, "--evaluation.episodes=0", "--run_dir=new")
    np.testing.assert_allclose(lit_rl.load("new").predict(PROBES)[0], actions, atol=1e-4)
    assert "trained with layer_norm=False" in refuse("fit", *flags, "--model.layer_norm=true")


def test_another_kind_of_agent_keeps_the_shape_of_the_saved_policy_where_its_own_default_differs():
    train_offline("BC")
    Path("own.yaml").write_text(f"model: {{class_path: {__name__}.ResidualSAC}}")
    succeed("fit", "--init_from=source", "--config=own.yaml", "--data.total_steps=8", "--run_dir=new")
    assert lit_rl.load("new").residual is False
    np.testing.assert_allclose(lit_rl.load("new").predict(PROBES)[0], lit_rl.load("source").predict(PROBES)[0], 1e-4)


def test_an_agent_that_takes_no_policy_keeps_its_layer_norm():
    train_offline("BC")
    assert lit_rl.PQN().init_from("source", partial=True).arguments["layer_norm"]


def test_following_layer_norm_keeps_what_was_set_after_the_constructor():
    train_offline("BC")
    agent = lit_rl.SAC(**SMALL)
    agent.gamma = 0.5
    assert agent.init_from("source").gamma == 0.5


def test_the_critics_of_iql_carry_over_to_sac():
    train_offline("IQL")
    succeed("fit", "--init_from=source", "--model=SAC", "--data.total_steps=8", "--run_dir=sac")
    old, new = lit_rl.load("source"), lit_rl.load("sac")
    seen = torch.randn(5, 4)
    torch.testing.assert_close(new.critic(seen, None)[0].flatten(), old.critic(seen).flatten())


def test_a_discrete_policy_carries_over():
    obs = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    data = {"observations": obs, "actions": (obs[:, 2] > 0) * 1, "rewards": np.ones(200), "terminals": np.ones(200)}
    cloned = lit_rl.BC(**SMALL, lr=1e-2)
    make_trainer(RunCheckpoint("source")).fit(cloned, lit_rl.OfflineDataModule(data, 60, env="CartPole-v1"))
    fit(agent := lit_rl.SAC(**SMALL).init_from("source/last.ckpt"), "CartPole-v1", 2)
    assert (agent.predict(obs)[0] == data["actions"]).mean() > 0.95


def bandit(bound):
    return functools.partial(tasks.Bandit, spaces.Box(-bound, bound, (1,)), lambda action, _: -abs(action[0] - 0.5))


@pytest.mark.filterwarnings("ignore:.*keeps its action bounds")
@pytest.mark.parametrize("frame_stack", [1, 2])
def test_loading_some_layers_never_stretches_actions_to_other_bounds(frame_stack):
    learn(lit_rl.TD3, bandit(1), 5, data={"callbacks": [RunCheckpoint("run")]})
    agent = lit_rl.TD3(hidden_sizes=[32]).init_from("run/last.ckpt", partial=True)
    fit(agent, bandit(4), 2, frame_stack=frame_stack)
    with torch.no_grad():
        assert agent.scale.from_unit(torch.tensor([[0.5]])).item() == 0.5
    with pytest.raises(lit_rl.CheckpointError, match="RescaleAction"):
        fit(lit_rl.TD3(hidden_sizes=[32]).init_from("run/last.ckpt", partial=True), bandit(0.25), 2)


@pytest.mark.parametrize("changed", [{"activation": "tanh"}, {"reward_scale": 2.0}, {"v_max": 20.0}])
def test_options_that_change_what_weights_mean_are_refused(changed):
    fit(lit_rl.C51(**SMALL), "CartPole-v1", 44, [RunCheckpoint("run")])
    name = next(iter(changed))
    with pytest.raises(lit_rl.CheckpointError, match=f"trained with {name}"):
        lit_rl.load("run/last.ckpt", **changed)
    with pytest.raises(lit_rl.CheckpointError, match=f"trained with {name}"):
        make_trainer().fit(lit_rl.C51(**SMALL, **changed), make_data("CartPole-v1"), ckpt_path="run/last.ckpt")
    with pytest.raises(lit_rl.CheckpointError, match=f"trained with {name}"):
        fit(lit_rl.C51(**SMALL, **changed).init_from("run/last.ckpt"), "CartPole-v1")


@pytest.mark.parametrize("sensor", [0.0, 0.3, 9.81, 1e5])
def test_a_sensor_that_varies_only_by_rounding_counts_for_nothing(sensor):
    normalizer = Normalized(spaces.Box(-np.inf, np.inf, (3,)))
    for _ in range(50):
        rounded = sensor + torch.randint(-1, 2, (256,)) * max(sensor, 1) * 1e-7
        normalizer.observe(torch.stack([torch.full((256,), sensor), rounded, 1e-3 * torch.randn(256)], 1), None)
    scaled = normalizer(torch.tensor([[sensor + 0.001, sensor + 0.001, 0.001]]))
    assert scaled[0].tolist() == pytest.approx([0, 0, 1], abs=0.05)


@pytest.mark.parametrize("counted", [None, torch.ones(4096, dtype=torch.bool)], ids=["all rows", "counted rows"])
def test_a_small_signal_on_a_large_offset_is_told_from_constants(counted):
    sensors = torch.linspace(1, 1000, 64).repeat(4096, 1)
    sensors[:, 0] = 47.6 + 5e-5 * torch.randn(4096)  # a latitude, within some metres
    normalizer = Normalized(spaces.Box(-np.inf, np.inf, (64,)))
    normalizer.observe(sensors, counted)
    assert normalizer.scale.nonzero().flatten().tolist() == [0]


def test_a_run_that_had_no_masks_goes_on_with_them(monkeypatch):
    make_trainer(RunCheckpoint("run")).fit(lit_rl.DQN(**SMALL), make_data("CartPole-v1", 60))
    monkeypatch.setattr(CartPoleEnv, "action_masks", np.array([False, True]), raising=False)
    agent = lit_rl.DQN(**SMALL)
    data = make_data("CartPole-v1", 100)
    with pytest.warns(UserWarning, match="resume is not exact"):
        make_trainer().fit(agent, data, ckpt_path="run/last.ckpt")
    batch = all_transitions(data)
    assert agent.spaces.masked
    assert batch.mask.all(1).sum() == 60
    assert (batch.action[~batch.mask[:, 0]] == 1).sum() == len(batch) - 60 > 0


def test_cloning_is_not_thrown_by_a_sensor_that_was_constant_in_the_data():
    first = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    data = {"observations": np.hstack([first, 0 * first]), "actions": first, "rewards": np.ones(200)}
    agent = lit_rl.BC(**SMALL, lr=1e-2)
    make_trainer().fit(agent, lit_rl.OfflineDataModule({**data, "terminals": np.ones(200)}, 150))
    assert agent.predict(np.array([0.5, 0.001]))[0] == agent.predict(np.array([0.5, 0.0]))[0]
    assert agent.predict(np.array([0.5, 0.001]))[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("cls", [lit_rl.DQN, lit_rl.SAC, lit_rl.PPO])
def test_a_frozen_part_of_an_encoder_keeps_its_mode_and_its_bits(cls):
    frozen = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()).requires_grad_(False).eval()
    learning = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    before = {name: value.clone() for name, value in frozen.state_dict().items()}
    agent = cls(**SMALL, encoder=nn.Sequential(frozen, learning), optimizer="AdamW")
    rollouts = lit_rl.RolloutDataModule("CartPole-v1", 64, num_envs=2, rollout_length=16, steps_per_epoch=32)
    data = rollouts if cls is lit_rl.PPO else make_data("CartPole-v1", 64, steps_per_epoch=48)
    make_trainer(lit_rl.callbacks.Evaluation(1)).fit(agent, data)
    agent.predict(np.zeros(4))
    lit_rl.evaluate(agent, episodes=1)
    torch.testing.assert_close(frozen.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training for module in frozen.modules())
    assert learning[1].training and learning[1].num_batches_tracked > 0
