"""Vector environments, of arrays or of tensors, give the rows that our own stepping gives."""

import functools
import warnings

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
from helpers import (
    SMALL,
    UNSCALED,
    agent_names,
    all_transitions,
    assert_same_weights,
    fit,
    in_turn,
    make_agent,
    make_data,
    make_trainer,
    metrics,
    on_two_ranks,
    refuse,
    succeed,
)
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import Evaluation, RunCheckpoint
from vector_tasks import Tally, TensorTallies, TensorTarget, gymnasium_tallies

import lit_rl

COPIES = 4
MODES = ["NextStep", "SameStep", "Disabled"]
SOURCES = {**{mode: functools.partial(gymnasium_tallies, mode=mode) for mode in MODES}, "tensors": TensorTallies}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
WIDE_CLIP = {"class_path": "ClipReward", "init_args": {"max_reward": 1000}}
LENGTHS = [3, 4, 5, 3]
RETURNS = [sum(100 * copy + step + 1 for step in range(length)) for copy, length in enumerate(LENGTHS)]


def own_stepping():
    return in_turn(*(functools.partial(Tally, copy) for copy in range(COPIES)))


def collect(env, steps=14 * COPIES, **options):
    return fit(lit_rl.DQN(**SMALL), env, steps, **{"warmup_steps": steps, "num_envs": COPIES, **options})


def by_copy(data, count=10, **needs):
    """The first transitions of each copy, field by field."""
    fields = {name.removesuffix(".policy"): value for name, value in all_transitions(data, **needs).flat_dict().items()}
    copies = fields["obs"].flatten(1)[:, 0] // 100
    return [{name: value[copies == copy][:count].tolist() for name, value in fields.items()} for copy in range(COPIES)]


@pytest.mark.parametrize(("n_step", "stack"), [(1, 1), (3, 2)])
@each_source
def test_every_mode_gives_the_rows_of_our_own_stepping(source, n_step, stack):
    ours, theirs = (by_copy(collect(env, frame_stack=stack), 8, n_step=n_step) for env in (own_stepping(), source))
    assert theirs == ours and len(ours[0]["reward"]) == 8
    if n_step == 1:
        assert theirs[1]["next_obs"][2:5] == [[103], [104], [101]] and theirs[1]["discount"][3] == 0.5
        assert theirs[0]["discount"][:4] == [0.5, 0.5, 0, 0.5]


@each_source
def test_episodes_are_scored_in_training_and_in_evaluation(source):
    data = fit(lit_rl.DQN(**SMALL), source, 5 * COPIES, [Evaluation(2 * COPIES, COPIES)], num_envs=COPIES)
    logged = data.trainer.callback_metrics
    for stage in ("train", "eval"):
        found = [logged[f"{stage}/{name}"] for name in ("return_mean", "return_std", "length_mean", "success_rate")]
        assert found == pytest.approx([np.mean(RETURNS), np.std(RETURNS), np.mean(LENGTHS), 0.5])


class Watched(lit_rl.PQN):
    def prepare_rollout(self, rollout):
        self.seen = super().prepare_rollout(rollout)
        return self.seen


def returns_by_observation(env, length=9):
    agent = Watched(**SMALL, gamma=0.5, q_lambda=0.7, lr=1e-30, **UNSCALED)
    start = LambdaCallback(on_train_start=lambda *_: [p.data.fill_(0.01) for p in agent.parameters()])
    make_trainer(start).fit(agent, lit_rl.RolloutDataModule(env, 1, num_envs=COPIES, rollout_length=length))
    rows, found = agent.seen[agent.seen.weight > 0], {}
    obs = rows.obs if torch.is_tensor(rows.obs) else rows.obs["policy"]
    for key, value in zip(obs.flatten().tolist(), rows.returns.flatten().tolist(), strict=True):
        found.setdefault(key, value)
    return found, len(rows)


@each_source
def test_a_rollout_has_the_same_returns_and_no_row_for_a_reset(source):
    (ours, _), (theirs, rows) = map(returns_by_observation, (own_stepping(), source))
    resets = 2 + 1 + 1 + 2 if source is SOURCES["NextStep"] else 0
    assert theirs == pytest.approx(ours) and len(ours) == sum(LENGTHS) and rows == 9 * COPIES - resets


def test_a_time_limit_without_a_final_observation_is_left_out_and_that_is_said_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = by_copy(collect(TensorTallies, env_kwargs={"final": None}, steps_per_epoch=20))
    assert sum("left out of the loss" in str(warning.message) for warning in caught) == 1
    assert rows[1]["obs"][:4] == [[100], [101], [102], [100]] and rows[1]["next_obs"][:4] == [
        [101],
        [102],
        [103],
        [101],
    ]
    assert rows[0]["reward"][:4] == [1, 2, 3, 1] and rows[0]["discount"][:4] == [0.5, 0.5, 0, 0.5]
    with pytest.warns(UserWarning, match="left out"):
        returns, _ = returns_by_observation(functools.partial(TensorTallies, final=None))
    assert 102 in returns and 103 not in returns and returns[2] == 3


@pytest.mark.parametrize(
    ("mode", "declared"),  # a NextStep one does what Disabled says, if it is reset in time
    [(mode, said) for mode in MODES for said in MODES if mode != said and (mode, said) != ("NextStep", "Disabled")],
)
def test_a_wrong_autoreset_mode_is_named(mode, declared):
    with pytest.raises(lit_rl.EnvError, match=f"declares the autoreset mode {gym.vector.AutoresetMode(declared).name}"):
        collect(functools.partial(gymnasium_tallies, mode=mode, declared=declared))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("copies", r"observation for 3 copies, but declares 4"),
        ("rewards", r"rewards of shape \(3,\), but declares 4 copies"),
        ("space", r"shape \(4, 2\), but declares the space Box"),
        ("nan", "NaN or infinity in the observation"),
    ],
)
def test_values_that_do_not_match_the_declaration_are_named(fault, message):
    with pytest.raises(lit_rl.EnvError, match=message):
        collect("vector_tasks:broken", env_kwargs={"fault": fault})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data.env=Taxi-v4", "--data.vectorization=native"], "no vector environment of its own"),
        (["--data.env=vector_tasks:TensorTallies", "--data.vectorization=async"], "do not apply"),
        (
            ["--data.env=vector_tasks:TensorTallies", "--data.env_kwargs={num_envs: 3}"],
            "has 3 copies, but num_envs is 8",
        ),
        (["--data.env=os:getcwd"], "returned a str, not a Gymnasium"),
        (["--data.env=vector_tasks:TensorTarget"], "set data.action_range"),
        (["--data.env=vector_tasks:TensorTarget", "--data.action_range=[1,-1]"], "finite [low, high]"),
        (["--data.env=CartPole-v1", "--data.action_range=[-1,1]"], "needs Box actions"),
        (
            ["--data.env=CartPole-v1", "--data.vectorization=native", "--data.wrappers=[NormalizeReward]"],
            "reward_scale",
        ),
    ],
)
def test_bad_options_are_refused(flags, message):
    assert message in refuse("fit", "--model=SAC", *flags)


def test_vector_wrappers_apply():
    clip = {"class_path": "ClipReward", "init_args": {"max_reward": 2}}
    assert all_transitions(collect(gymnasium_tallies, wrappers=[clip])).reward.unique().tolist() == [1, 2]


@pytest.mark.parametrize("mode", MODES)
def test_nested_observations_and_masks_from_a_method(mode):
    def make(num_envs):
        return gym.vector.SyncVectorEnv([functools.partial(tasks.Corridor, source)] * num_envs, autoreset_mode=mode)

    for source in ("observation", "method"):  # noqa: B007
        batch = all_transitions(collect(make, wrappers=[WIDE_CLIP]))
        assert (batch.reward != 100).all() and batch.mask.sum(1).unique().tolist() == [2, 3]
        assert torch.equal(batch.terminated, batch.mask.sum(1) == 2)


def test_a_time_limit_whose_mask_is_lost_to_the_reset_is_left_out():
    def make(num_envs):
        short = lambda: gym.wrappers.TimeLimit(tasks.Corridor("method"), 1)  # noqa: E731
        copies = [short, functools.partial(tasks.Corridor, "method")] * (num_envs // 2)
        return gym.vector.SyncVectorEnv(copies, autoreset_mode="SameStep")

    with pytest.warns(UserWarning, match="no mask for it"):
        batch = all_transitions(collect(make, 4 * COPIES))
    assert len(batch) == 2 * COPIES and batch.next_mask[~batch.terminated].tolist() == [[True, False, True]] * COPIES


@pytest.mark.parametrize("mode", MODES)
def test_a_success_flag_may_be_numpys_and_come_only_at_the_end(mode):
    class Judged(gym.Wrapper):
        def step(self, action):
            *outcome, info = self.env.step(action)
            success = np.bool_(info.pop("is_success"))
            return *outcome, {**info, "is_success": success} if any(outcome[2:]) else info

    def make(num_envs):
        return gym.vector.SyncVectorEnv([lambda i=i: Judged(Tally(i)) for i in range(num_envs)], autoreset_mode=mode)

    assert collect(make, 5 * COPIES).trainer.callback_metrics["train/success_rate"] == 0.5


def test_a_function_that_takes_a_seed_gets_one_for_each_run_and_purpose():
    def make(num_envs, seed):
        return seeds.append(seed) or TensorTallies(num_envs)

    seeds = []
    for run_seed in (1, 2, 1):
        fit(lit_rl.DQN(**SMALL), make, 8, [Evaluation(1)], seed=run_seed)
    assert len(set(seeds)) == 4 and seeds[:2] == seeds[4:]


def test_sharing_warns_if_it_lets_few_episodes_end():
    with pytest.warns(UserWarning, match="Raise steps_per_epoch"):
        fit(lit_rl.DQN(**SMALL), TensorTallies(COPIES), 2 * COPIES, [Evaluation(1)], num_envs=COPIES)


def test_ppo_leaves_actions_open_and_others_keep_to_a_range():
    agent, data = (
        lit_rl.PPO([8], passes=2, lr=0.02, gamma=0),
        lit_rl.RolloutDataModule(TensorTarget, 8000, num_envs=256, rollout_length=2),
    )
    make_trainer().fit(agent, data)
    assert agent(torch.zeros(1)).item() == pytest.approx(3, abs=0.3)
    data = fit(agent := lit_rl.TD3(**SMALL, lr=0.03), TensorTarget, 600, action_range=[-1, 2], num_envs=8)
    actions = all_transitions(data).action
    assert -1 <= actions.min() < -0.8 and actions.max() <= 2
    assert lit_rl.evaluate(agent, episodes=2).return_mean == pytest.approx(-2, abs=0.1)


@pytest.mark.filterwarnings("error:Evaluation shares")
@pytest.mark.parametrize("as_instance", [True, False])
def test_evaluation_can_share_the_only_instance(as_instance):
    before, made = TensorTallies.instances, []
    make = lambda num_envs: made.append(TensorTallies(num_envs)) or made[0]  # noqa: E731
    evaluation, env = Evaluation(COPIES, share_env=not as_instance), make(COPIES) if as_instance else make
    data = fit(lit_rl.DQN(**SMALL), env, 12 * COPIES, [evaluation], num_envs=COPIES, steps_per_epoch=4 * COPIES)
    assert TensorTallies.instances == before + 1 and made[0].is_closed != as_instance
    assert data.trainer.callback_metrics["eval/return_mean"] == np.mean(RETURNS)
    longest = by_copy(data, 12)[2]  # its episodes are cut short by each evaluation, and no row crosses one
    assert longest["obs"] == [[200], [201], [202], [203]] * 3 and longest["reward"] == [201, 202, 203, 204] * 3


def test_evaluate_takes_an_instance():
    fit(agent := lit_rl.DQN(**SMALL), TensorTallies, 8)
    assert lit_rl.evaluate(agent, env := TensorTallies(COPIES), episodes=6).returns == RETURNS + RETURNS[:2]
    assert not env.is_closed


@pytest.mark.filterwarnings("ignore:.*outside the categorical")
def test_a_resume_keeps_all_learning_state_and_begins_new_episodes():
    def train(steps, **options):
        data = make_data(gymnasium_tallies, steps, num_envs=COPIES, warmup_steps=8)
        make_trainer(RunCheckpoint("."), *options.pop("callbacks", ())).fit(make_agent("Rainbow"), data, **options)
        return data

    def look(trainer, agent):
        assert_same_weights(agent, first.trainer.lightning_module)
        torch.testing.assert_close(*(t.optimizers[0].state_dict()["state"] for t in (trainer, first.trainer)))
        assert by_copy(trainer.datamodule, 99) == by_copy(first, 99)
        saved, now = (data.shard.row_sampler.priorities()["weights"] for data in (first, trainer.datamodule))
        assert np.array_equal(now[: len(saved)], saved) and len(set(saved)) > 3

    first = train(7 * COPIES)
    with pytest.warns(UserWarning, match="goes on with new episodes"):
        second = train(9 * COPIES, ckpt_path="last.ckpt", callbacks=[LambdaCallback(on_train_start=look)])
    assert by_copy(second)[1]["next_obs"] == [[101], [102], [103], [104], [101], [102], [101], [102]]


FAMILIES = {
    **{
        name: [f"--model={name}", "--data.warmup_steps=32", "--data.batch_size=4", "--data.updates_per_step=0.25"]
        for name in ("Rainbow", "R2D2", "SAC")
    },
    **{name: [f"--model={name}", "--data.rollout_length=4"] for name in ("PPO", "PQN")},
    "IC3Net": ["--model=IC3Net"],
}


@pytest.mark.filterwarnings("ignore:.*(new episodes|outside the categorical)")
@pytest.mark.parametrize("name", agent_names(["SAC", "PQN", "IC3Net"], FAMILIES))
def test_every_family_trains_resumes_and_is_scored_from_the_command_line(name):
    env = ["--data.env=CartPole-v1", "--data.vectorization=native", "--data.num_envs=4", "--evaluation.episodes=2"]
    succeed("fit", *FAMILIES[name], *env, "--data.total_steps=40", "--run_dir=run", "--trainer.accelerator=cpu")
    before = metrics("run")[-1]
    succeed("fit", "--resume=run", f"--data.total_steps={int(before['env_steps']) + 8}")
    assert metrics("run")[-1]["updates"] > before["updates"] > 0
    assert lit_rl.load("run").make_env.native and 8 <= lit_rl.evaluate("run", episodes=3).return_mean <= 500


@pytest.mark.exhaustive
def test_two_ranks_step_different_episodes_and_keep_the_same_weights():
    env = ["--data.env=CartPole-v1", "--data.vectorization=native", "--data.total_steps=64", "--data.num_envs=2"]
    dump = "--trainer.callbacks+=probes.DumpRank"
    on_two_ranks("fit", "--config=ddp", "--trainer.devices=2", *FAMILIES["Rainbow"], *env, dump, "--run_dir=run")
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert not np.intersect1d(first["starts"], second["starts"]).size


def test_65536_copies():
    count = 2**16
    options = {"num_envs": count, "capacity": 8 * count, "updates_per_step": 1 / count, "warmup_steps": count}
    data = fit(lit_rl.DQN(**SMALL, prioritized=True), TensorTallies, 9 * count, **options)
    batch = all_transitions(data)
    assert data.trainer.global_step == 8 and len(batch) > 4 * count
    assert torch.equal(batch.next_obs["policy"], batch.obs["policy"] + 1)
    assert torch.equal(batch.reward, batch.next_obs["policy"][:, 0])
