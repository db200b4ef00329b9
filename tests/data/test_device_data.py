"""Where data lives on an accelerator, and how often it crosses."""

import functools
import os

import pytest
import simulated
import torch
from helpers import SMALL, all_transitions, fit, make_agent, make_data, make_trainer
from lit_rl.callbacks import Evaluation, RunCheckpoint
from vector_tasks import TensorTallies, TensorTarget

import lit_rl
from lit_rl.backend import devices
from lit_rl.backend.transfers import download, upload
from lit_rl.data.replay.ram_check import home_for

pytestmark = pytest.mark.filterwarnings("ignore:.*(outside the categorical|new episodes|left out of the loss)")

COPIES = (*simulated.WAITS, "h2d-async")
MEMORY = {"cell": "gru", "hidden_size": 8, "sequence_length": 3, "last_reward": True}
WITHOUT_FINAL = functools.partial(TensorTallies, final=None)
BOUNDED = {"action_range": [-1, 1]}

# The agent, its options, the environment, and the DataModule's options.
ON_DEVICE = {
    "priorities and n-step": ("Rainbow", {}, TensorTallies, {}),
    "sequences": ("R2D2", {"recurrence": {**MEMORY, "burn_in": 2}}, TensorTallies, {}),
    "uniform, stacked": ("DQN", {"exploration": lit_rl.EpsilonZGreedy()}, WITHOUT_FINAL, {"frame_stack": 2}),
    "SAC": ("SAC", {}, TensorTarget, BOUNDED),
    "TD3": ("TD3", {}, TensorTarget, BOUNDED),
    "CQN": ("CQNAS", {"plan_length": 2}, TensorTarget, BOUNDED),
    "PPO": ("PPO", {"passes": 1, "normalize_obs": True}, TensorTarget, {"rollout_length": 2}),
    "PQN": ("PQN", {"passes": 1, "recurrence": MEMORY}, TensorTallies, {"rollout_length": 3}),
}
QUICK = ("priorities and n-step", "sequences", "uniform, stacked", "TD3", "PPO")


def counted(agent, data, start, stop):
    counter = simulated.CountUpdates(start, stop)
    make_trainer(counter, max_steps=stop, log_every_n_steps=1000).fit(agent, data)
    return counter.events


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[] if c in QUICK else pytest.mark.exhaustive) for c in ON_DEVICE]
)
@simulated.on("cuda", "gpu")
def test_with_a_tensor_environment_nothing_crosses_and_nobody_waits(case):
    name, options, env, data_options = ON_DEVICE[case]
    agent = getattr(lit_rl, name)(**SMALL, **options)
    if agent.usual_data == "ReplayDataModule":
        data = make_data(env, 999, num_envs=4, warmup_steps=16, batch_size=4, **data_options)
    else:
        data = lit_rl.RolloutDataModule(env, 999, num_envs=4, **data_options)
    assert not counted(agent, data, *((2, 6) if agent.usual_data == "ReplayDataModule" else (5, 9))).of(*COPIES)
    assert data.envs.simulator.env.obs.device == simulated.device()


def crossings(events):
    return [events.of(*kinds).total() for kinds in (["h2d-async"], ["d2h"], ["h2d-blocking", "sync"])]


@pytest.mark.parametrize("name", ["Rainbow", "R2D2"])
@simulated.on("cuda")
def test_with_a_host_environment_a_step_crosses_once_each_way_and_an_update_never(name):
    data = make_data("Taxi-v4", warmup_steps=12, updates_per_step=1, batch_size=4)
    assert crossings(counted(make_agent(name, normalize_obs=False), data, 2, 8)) == [
        3,
        3,
        0,
    ]  # three steps of two copies


@simulated.on("cuda")
def test_a_replay_that_does_not_fit_stays_on_the_host_and_a_batch_crosses_in_one_copy():
    simulated.set_free_memory(1000)
    data = make_data("Taxi-v4", warmup_steps=12, updates_per_step=1, batch_size=4)
    with pytest.warns(UserWarning, match="stays on the host"):
        events = counted(make_agent("DQN", exploration=lit_rl.EpsilonGreedy(0, 0), reward_scale=1), data, 2, 8)
    assert crossings(events) == [3 + 6, 3, 0] and data.storage.arrays.device is None


@simulated.on("cuda")
def test_jobs_that_share_a_device_each_plan_with_their_part_of_it(monkeypatch):
    monkeypatch.setattr(devices, "_processes_on_gpu", 1)
    device = simulated.device()
    simulated.set_free_memory(1000)
    assert home_for(600, device).device == device
    devices.share_gpu(2)
    for free in (1000, 650):  # whether or not the other job has its replay yet
        simulated.set_free_memory(free, total=1000)
        assert home_for(340, device).device == device
        assert home_for(360, device).device is None


def collect(env, options, source=None, folder="."):
    """Rows, priorities and logged scores."""
    agent = lit_rl.DQN(**SMALL, prioritized=True)
    data = make_data(env, 48, num_envs=4, warmup_steps=40, capacity=50, batch_size=4, **options)
    make_trainer(RunCheckpoint(folder), Evaluation(4)).fit(agent, data, ckpt_path=source)
    rows = {name: value.cpu().tolist() for name, value in all_transitions(data, n_step=2).flat_dict().items()}
    logged = {name: float(value) for name, value in data.trainer.callback_metrics.items() if "return" in name}
    return rows, data.shard.row_sampler.priorities()["weights"].tolist(), logged


@pytest.mark.parametrize("kind", ["cuda", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("env", "options"), [(TensorTallies, {}), (WITHOUT_FINAL, {"frame_stack": 2})])
def test_the_device_stores_the_rows_of_the_host_and_each_opens_the_others_replay(env, options, kind):
    on_device = functools.partial(simulated.run, collect, kind=kind)
    host, device = collect(env, options, folder="host"), on_device(env, options, folder="device")
    assert (host[0], host[2]) == (device[0], device[2]) and len(host[0]["reward"]) > 15
    for saved, opened in (
        (host, on_device(env, options, "host/last.ckpt")),
        (device, collect(env, options, "device/last.ckpt", "again")),
    ):
        kept = len(opened[0]["reward"])  # the first rows of the new episodes have overwritten the oldest
        assert kept > 12 and opened[0] == {name: column[-kept:] for name, column in saved[0].items()}
        assert opened[1][-24:-4] == saved[1][-20:]


@simulated.on("cuda", "gpu")
def test_a_fault_that_only_the_device_saw_is_raised_with_the_next_row():
    class Poisoned(TensorTarget):
        def step(self, actions):
            obs, reward, *rest = super().step(actions)
            return obs, reward / 0, *rest

    with pytest.raises(lit_rl.EnvError, match="a reward that is NaN or infinite"):
        fit(lit_rl.TD3(**SMALL), Poisoned, 8, **BOUNDED)


def train_on_this_rank():
    made, agent = [], make_agent("Rainbow")
    make = lambda num_envs, device: made.append(device) or TensorTallies(num_envs, device)  # noqa: E731
    data = fit(agent, make, 48, [RunCheckpoint(os.path.abspath("run"))], warmup_steps=32, batch_size=4)
    assert made == [str(agent.trainer.strategy.root_device)] and agent.global_step == 4
    assert data.storage.successor.device == agent.trainer.strategy.root_device
    return {name: tensor.cpu().numpy() for name, tensor in agent.state_dict().items()}


@pytest.mark.parametrize("kind", ["cuda", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_each_rank_has_its_simulator_on_its_own_device(kind):
    torch.testing.assert_close(*simulated.on_two_ranks(train_on_this_rank, kind=kind), rtol=0, atol=0)


@simulated.on("cuda", "gpu")
def test_a_nest_of_any_dtypes_crosses_in_one_copy_each_way():
    kinds = (torch.bool, torch.float64, torch.uint8, torch.float16, torch.int64)
    nest = {"a": tuple(torch.arange(6).view(2, 3).to(kind).T.numpy() for kind in kinds), "b": None}
    with simulated.counting() as events:
        back = download(upload(nest, simulated.device()))
    torch.testing.assert_close(back, nest)
    assert events.of(*simulated.WAITS).total() == 1 and events.of("h2d-async").total() <= 1
