"""An update on the fast path takes few launches, sampling included, and draws what the uncompiled path draws."""

import functools

import lightning as L
import pytest
import simulated
import torch
from helpers import SMALL, assert_same_weights, keeping, make_data, make_trainer, write_cartpole_data
from lit_rl.callbacks import RunCheckpoint
from probes import SaveAt
from vector_tasks import TensorTallies, TensorTarget

import lit_rl
from lit_rl.backend import cuda_graphs
from lit_rl.types.batches import fields_of

pytestmark = pytest.mark.filterwarnings(
    "error:.*(The fast path|Compiling failed|resum)", "ignore:.*outside the categorical"
)

BUDGET = 10  # launches an update, where a graph's replay is one
SETTLED = 12  # updates, by which the graphs have been recorded
COUNTED = 16  # updates, of which the statistics are packed once
MEMORY = {"cell": "gru", "hidden_size": 8, "sequence_length": 3, "burn_in": 1}
EACH_STEP = {"num_envs": 1, "updates_per_step": 1}
BURSTS = {"num_envs": 4, "updates_per_step": 1, "updates_per_batch": 4}
DEMONSTRATIONS = lit_rl.Demonstrations("data.npz", interventions=False)
TENSORS = {"num_envs": 4, "action_range": [-1, 1]}

# The agent, its options, the environment, and the DataModule's options. Without an environment it is offline.
CASES = {
    "uniform": ("DQN", {"n_step": 1}, "CartPole-v1", {"capacity": 32}),
    "n-step, stacked": ("DQN", {"n_step": 3}, TensorTallies, {"num_envs": 4, "frame_stack": 2, "capacity": 64}),
    "prioritized": ("DQN", {"n_step": 3, "prioritized": True}, "CartPole-v1", EACH_STEP),
    "SAC": ("SAC", {}, "Pendulum-v1", EACH_STEP),
    "bursts": ("DQN", {}, "Taxi-v4", BURSTS),
    "offline": ("CQL", {}, None, {}),
    "sequences": ("R2D2", {"recurrence": MEMORY}, "CartPole-v1", {}),
    "demonstrations": ("DQN", {}, "CartPole-v1", {"demonstrations": DEMONSTRATIONS}),
    "offline, held out": ("IQL", {}, None, {"validation_share": 0.2}),
    "Rainbow": ("Rainbow", {}, TensorTallies, {"num_envs": 4}),
    "CQN": ("CQN", {}, TensorTarget, TENSORS),
    "TD3": ("TD3", {}, TensorTarget, TENSORS),
    "hooked": ("DQN", {"prioritized": True}, "CartPole-v1", EACH_STEP),
    "SimbaV2": ("SimbaV2", {}, "Pendulum-v1", EACH_STEP),
    "two phases": ("TD3", {"prioritized": True, "actor_every_updates": 1}, TensorTarget, TENSORS),
}
ONE_PHASE_MORE = 5  # launches
QUICK = list(CASES)[:7]
RESUMABLE = [name for name, case in CASES.items() if not callable(case[2])]  # a tensor environment starts anew


def cases(quick, names=CASES):
    marked = [pytest.param(name, marks=[] if name in quick else pytest.mark.exhaustive) for name in names]
    return pytest.mark.parametrize("case", marked)


def train(case, updates, *callbacks, fast=True, source=None, steps=10**6, **trainer_options):
    name, options, env, data_options = CASES[case]
    data_options = {"batch_size": 8, "updates_per_batch": 1, **data_options}
    write_cartpole_data()
    torch.manual_seed(0 if source is None else 1)
    agent = getattr(lit_rl, name)(**SMALL, **options, fast=fast)
    if env is None:
        data = lit_rl.OfflineDataModule("data.npz", total_updates=steps, seed=0, **data_options)
    else:
        data = make_data(env, steps, warmup_steps=16, **data_options)
    trainer = make_trainer(*callbacks, max_steps=updates, log_every_n_steps=1000, **trainer_options)
    trainer.fit(agent, data, ckpt_path=source)
    return agent


class CountLearning(simulated.CountUpdates):
    """Leaves out the environment's steps: acting, and storing their rows."""

    takes_update_runs = True

    def __init__(self, start, stop):
        super().__init__(start, stop)
        self._collecting = simulated.Events()

    @property
    def events(self):
        return simulated.Events(super().events - self._collecting)

    def on_train_batch_end(self, trainer, *given):
        super().on_train_batch_end(trainer, *given)
        data = trainer.datamodule
        if trainer.global_step == self._start and isinstance(data, lit_rl.ReplayDataModule):
            collect = data._collect
            data._collect = functools.partial(self._apart, collect)

    def _apart(self, collect):
        with simulated.counting() as events:
            due = collect()
        self._collecting.update(events)
        return due


def events_of_updates(case):
    counter = CountLearning(SETTLED, SETTLED + COUNTED)
    hooks = [keeping([])] if case == "hooked" else []  # the graph then gives out its gradients too
    train(case, SETTLED + COUNTED, counter, *hooks)
    return counter.events


@cases(QUICK)
def test_an_update_takes_at_most_ten_launches_and_no_wait(case):
    events = simulated.run(events_of_updates, case)
    launches = events.of(*simulated.LAUNCHES)
    print(f"{case}: {launches.total() / COUNTED} launches an update")
    budget = BUDGET + ONE_PHASE_MORE if case == "two phases" else BUDGET
    assert launches.total() <= budget * COUNTED, launches
    assert events.of("replay", within="data/").total() >= COUNTED
    assert not events.of(*simulated.WAITS)


def train_with_and_without_recorded_jobs(case):
    """Each run's batches and agent. It is short, so that the exponent of the importance weights moves."""
    runs = []
    for most_jobs in (0, cuda_graphs.MAX_JOBS):
        batches = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cuda_graphs, "MAX_JOBS", most_jobs)
            agent = train(case, 12, KeepBatches(batches), steps=100, deterministic=True)
        runs.append((batches, agent))
    return runs


class KeepBatches(L.Callback):
    def __init__(self, batches):
        self._batches = batches

    def on_train_start(self, trainer, agent):
        agent.after_each_update(lambda update: self._batches.append(fields_of(update.batch)))


@cases(["prioritized"])
@simulated.on("cuda", "gpu")
def test_replayed_draws_give_the_same_batches_and_leave_earlier_ones_alone(case):
    (expected, plain), (batches, replayed) = train_with_and_without_recorded_jobs(case)
    assert len(batches) == 12
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)
    assert_same_weights(plain, replayed)


@cases(["uniform"], RESUMABLE)
@simulated.on("cuda", "gpu")
def test_a_run_with_replayed_draws_resumes_exactly(case):
    saving = (RunCheckpoint("whole"), SaveAt(4, "early.ckpt"))
    whole = train(case, 12, *saving, steps=100, deterministic=True)
    resumed = train(case, 12, source="whole/early.ckpt", steps=100, deterministic=True)
    assert_same_weights(whole, resumed)
