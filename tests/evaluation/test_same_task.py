"""`evaluate` plays what a run was evaluated on, and a resume keeps to its task."""

import functools
import json
import pickle
import random
import shutil
import warnings
from pathlib import Path

import fsspec
import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    CHECKOUT,
    OFFLINE,
    SMALL,
    STEADY,
    assert_same_weights,
    make_data,
    make_trainer,
    metrics,
    on_two_ranks,
    refuse,
    succeed,
    write_cartpole_data,
)
from lit_rl.callbacks import Evaluation

import lit_rl
import lit_rl.envs

SHORT = [
    "--model=DQN",
    "--model.hidden_sizes=[16]",
    "--data.total_steps=24",
    "--data.steps_per_epoch=24",
    "--data.warmup_steps=12",
    "--data.num_envs=2",
    "--data.batch_size=4",
    "--evaluation.episodes=2",
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
]
GAME = "classic/tictactoe-v3"
PERFECT = "lit_rl.envs:perfect_tictactoe"
FORMAT_1 = CHECKOUT / "tests/fixtures" / "runs-of-format-1"


class Wage(gym.Env):
    """Pays `wage` for each of `length` steps, whatever is done."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012
    observation_space = gym.spaces.Dict({name: gym.spaces.Box(0, 1, (1,)) for name in ("seen", "hidden")})
    action_space = gym.spaces.Discrete(2)

    def __init__(self, wage=1.0, length=3, bonus=lambda: 0, render_mode=None):
        self.wage = wage + bonus()
        self.length = length
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        self.time = 0
        return self._look(), {}

    def step(self, action):
        self.time += 1
        return self._look(), self.wage, self.time == self.length, False, {"time": self.time}

    def render(self):
        return f"time {self.time}"

    def _look(self):
        return {"seen": np.zeros(1, np.float32), "hidden": np.ones(1, np.float32)}


class Guess(Wage):
    """Pays the action."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(action), terminated, truncated, info


gym.register("Wage-v0", Wage)
gym.register("OtherWage-v0", Wage, kwargs={"wage": 100.0})
CLIP = {"class_path": "ClipReward", "init_args": {"max_reward": 4}}


def doubling(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def train(env="Wage-v0", steps=24, evaluation=None, resume=None, agent=None, path="run.ckpt", **options):
    agent = agent or lit_rl.DQN(**SMALL)
    trainer = make_trainer(Evaluation(**{"episodes": 2, **(evaluation or {})}))
    data = make_data(env, steps, warmup_steps=12, batch_size=4, **options)
    trainer.fit(agent, data, ckpt_path=resume)
    trainer.save_checkpoint(path)
    return agent


def description(env="Wage-v0", evaluation=None, **options):
    return train(env, 2, evaluation, **options).trainer.callbacks[0].describe_task()


def report(*arguments):
    return json.loads(succeed("evaluate", *arguments, "--json"))


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_one_task_has_one_description_however_it_is_written():
    limit = {"class_path": "gymnasium.wrappers.TimeLimit", "init_args": {"max_episode_steps": 9}}
    as_in_a_config = description("test_same_task:Wage-v0", env_kwargs={"wage": 2}, wrappers=[limit])
    assert as_in_a_config == {"env": "Wage-v0", "env_kwargs.wage": 2, "wrappers": ["TimeLimit(max_episode_steps=9)"]}
    in_python = {
        "env_kwargs": {"wage": np.float32(2), "render_mode": "ansi"},
        "wrappers": [functools.partial(gym.wrappers.TimeLimit, max_episode_steps=9)],
    }
    assert description(evaluation={"episodes": 1, **in_python}, frame_stack=2, info_keys=["time"]) == as_in_a_config
    assert description(GAME, opponent="self") == description(GAME, opponent="random") == {"env": GAME}
    assert description(GAME, opponent=lit_rl.envs.perfect_tictactoe) == {"env": GAME, "opponent": PERFECT}


def test_a_pickled_snapshot_plays_what_its_agent_plays():
    agent = train("CartPole-v1", evaluation={"max_episode_steps": 15, "sampled": True})
    policy = pickle.loads(pickle.dumps(agent.snapshot()))
    ours = lit_rl.evaluate(agent, episodes=5)
    theirs = lit_rl.evaluate(policy, episodes=5)
    assert theirs == ours
    assert theirs.task == {"env": "CartPole-v1", "sampled": True, "max_episode_steps": 15}


def test_every_command_plays_the_evaluations_environment_and_says_so():
    evaluation = {"env_kwargs": {"wage": 5}, "wrappers": [CLIP], "max_episode_steps": 2, "sampled": True}
    succeed("fit", *SHORT, "--data.env=Wage-v0", f"--evaluation={json.dumps(evaluation)}", "--run_dir=run")
    assert metrics("run")[-1]["eval/return_mean"] == 8
    task = {
        "env": "Wage-v0",
        "env_kwargs.wage": 5,
        "wrappers": ["ClipReward(max_reward=4)"],
        "sampled": True,
        "max_episode_steps": 2,
    }
    scores = report("run", "--episodes=3")
    assert (scores["return_mean"], scores["episodes_cut"], scores["task"]) == (8, 3, task)
    for source in ("run", "run/checkpoints/best.ckpt", lit_rl.load("run")):
        scores = lit_rl.evaluate(source, episodes=3)
        assert (scores.return_mean, scores.episodes_cut, scores.task) == (8, 3, task)
    played = "Wage-v0 (env_kwargs.wage: 5, wrappers: [ClipReward(max_reward=4)], sampled); 1 episode(s) were cut"
    assert f"Score 8.00 in 2 steps. Played {played}" in succeed("play", "run")
    assert played in succeed("evaluate", "run", "--episodes=1")

    scores = report("run", "--episodes=1", "--wrappers=[]", "--greedy", "--max_episode_steps=9")
    assert (scores["return_mean"], scores["episodes_cut"], scores["task"]["sampled"]) == (15, 0, False)
    assert report("run", "--episodes=1", "--env_kwargs={wage: 3}")["return_mean"] == 6

    fsspec.filesystem("memory").put("run", "/same-task/run", recursive=True)
    assert report("memory://same-task/run", "--episodes=1")["task"] == task
    assert lit_rl.evaluate("memory://same-task/run", episodes=1).task == task


@pytest.mark.exhaustive
def test_a_recording_is_of_the_evaluations_environment():
    pytest.importorskip("minari")
    train(evaluation={"env_kwargs": {"wage": 5}})
    said = succeed("record", "run.ckpt", "--episodes=1", "--out=recorded")
    assert "Played Wage-v0 (env_kwargs.wage: 5, greedy); no episode was cut" in said
    assert "mean return 15.00" in said


def test_a_game_is_scored_against_the_runs_opponents():
    agent = train(GAME, opponent=lit_rl.envs.perfect_tictactoe)
    for source in (agent, "run.ckpt"):
        scores = lit_rl.evaluate(source, episodes=10)
        assert (scores.win_rate, scores.task["opponent"]) == (0, PERFECT)
    at_random = report("run.ckpt", "--episodes=10", "--opponent=random")
    assert at_random["win_rate"] > 0 and at_random["task"]["opponent"] == "random"

    train(GAME, evaluation={"opponents": [PERFECT, "random"]}, path="both.ckpt")
    both = report("both.ckpt", "--episodes=10")
    assert both["win_rate"] == both["perfect_tictactoe/win_rate"] == 0 < both["random/win_rate"]
    first, second = succeed("evaluate", "both.ckpt", "--episodes=1").splitlines()
    assert f"opponent: {PERFECT}" in first and "opponent: random" in second


def test_code_is_named_and_all_else_is_stored():
    options = {"env_kwargs": {"length": 2}, "wrappers": [CLIP], "frame_stack": 2, "observation_keys": ["seen"]}

    def make(length):
        return Wage(wage=9, length=length)

    agent = train(make, **options)
    assert lit_rl.evaluate(agent, episodes=1).return_mean == 8
    with pytest.raises(lit_rl.ConfigError, match=r"Pass env, which was make\.$"):
        lit_rl.evaluate("run.ckpt")
    assert "Pass --env, which was make" in refuse("evaluate", "run.ckpt")
    assert lit_rl.evaluate("run.ckpt", env=make, episodes=1).return_mean == 8
    assert report("run.ckpt", "--env=OtherWage-v0", "--episodes=1")["return_mean"] == 8

    train(env_kwargs={"length": 2, "bonus": lambda: 8}, wrappers=[CLIP, doubling], frame_stack=2)
    named = r"env_kwargs with bonus, which was <lambda>; wrappers, all of them, which were \[ClipReward.*, doubling\]"
    with pytest.raises(lit_rl.ConfigError, match=named):
        lit_rl.evaluate("run.ckpt")
    again = {"env_kwargs": {"bonus": lambda: 8}, "wrappers": [CLIP, doubling]}
    assert lit_rl.evaluate("run.ckpt", episodes=1, **again).return_mean == 16
    assert "Set data.env_kwargs with bonus" in refuse("fit", "--init_from=run.ckpt", *SHORT)

    train(GAME, opponent=lambda obs, mask, rng: int(mask.argmax()))
    assert "Pass --opponent, which was <lambda>" in refuse("evaluate", "run.ckpt")
    assert "Set data.opponent, which was <lambda>" in refuse("fit", "--init_from=run.ckpt", *SHORT)
    assert lit_rl.evaluate("run.ckpt", episodes=1, opponent="random").episodes == 1


OPPONENT_PLACES = {
    "training": (GAME, ["--data.opponent=rival"]),
    "evaluation": (GAME, ["--evaluation.opponents=[rival]"]),
    "group": ("zoo:Unlike-v0", ["--data.env_kwargs={steers: false}", "--data.opponent={runner: rival}"]),
    "workers": (GAME, ["--data.opponent=rival", "--data.vectorization=async"]),
}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("env", "flags"), OPPONENT_PLACES.values(), ids=OPPONENT_PLACES)
def test_an_opponent_stays_as_it_was_when_its_run_trains_on_moves_or_goes(env, flags, monkeypatch):
    fit = ["fit", *SHORT, STEADY, f"--data.env={env}", *(flag for flag in flags if "rival" not in flag)]
    succeed(*fit, "--run_dir=rival", "--seed_everything=1")
    succeed(*fit, *flags, "--run_dir=whole", "--data.total_steps=96")
    succeed(*fit, *flags, "--run_dir=parts")
    before = report("parts", "--episodes=4")
    assert "rival (agent #" in str(before["task"])

    shutil.move("rival", "moved")
    succeed(*fit, "--run_dir=rival", "--seed_everything=2")
    assert report("parts", "--episodes=4") == before
    named_anew = [flag.replace("rival", "./rival") for flag in flags]
    assert "--init_from" in refuse("fit", "--resume=parts", *named_anew)
    succeed("fit", "--resume=parts", "--data.total_steps=48")
    succeed("fit", "--resume=parts", "--data.total_steps=72", *(flag.replace("rival", "moved") for flag in flags))

    Path("elsewhere").mkdir()
    shutil.move("parts", "elsewhere")
    monkeypatch.chdir("elsewhere")
    succeed("fit", "--resume=parts", "--data.total_steps=96")
    assert_same_weights("parts", "../whole")
    assert metrics("parts") == metrics("../whole")
    assert report("parts", "--episodes=4") == report("../whole", "--episodes=4")
    assert "got rival" in refuse(*fit, *flags, "--run_dir=new")
    assert not Path("new").exists()


@pytest.mark.exhaustive
def test_every_rank_resumes_against_the_copy():
    succeed("fit", *SHORT, f"--data.env={GAME}", "--run_dir=rival")
    fit = [
        "fit",
        *SHORT,
        STEADY,
        f"--data.env={GAME}",
        "--data.opponent=rival",
        "--trainer.devices=2",
        "--trainer.strategy=ddp",
    ]
    on_two_ranks(*fit, "--run_dir=whole", "--data.total_steps=48")
    on_two_ranks(*fit, "--run_dir=parts")
    shutil.rmtree("rival")
    assert on_two_ranks("fit", "--resume=parts", "--data.total_steps=48").count("plays its own copy") == 1
    assert_same_weights("parts", "whole")


def test_an_agent_in_memory_is_played_as_it_was():
    rival = train(GAME)
    agent = train(GAME, opponent=rival)
    before = lit_rl.evaluate(agent, episodes=2)
    torch.nn.utils.vector_to_parameters(-torch.nn.utils.parameters_to_vector(rival.parameters()), rival.parameters())
    assert (
        lit_rl.evaluate(agent, episodes=2).task
        == before.task
        != lit_rl.evaluate(agent, episodes=1, opponent=rival).task
    )


class Foreign(lit_rl.DQN):
    pass


def test_the_copy_of_an_opponent_is_looked_over_as_its_run_would_be():
    train(GAME, agent=Foreign(**SMALL), path="rival.ckpt")
    train(GAME, opponent="rival.ckpt")
    assert "Foreign" in refuse("evaluate", "run.ckpt", "--untrusted")
    for name in ("run.ckpt", "rival.ckpt"):
        torch.save({**torch.load(name), "signature": "another person's"}, name)
    assert "Foreign" in refuse("evaluate", "run.ckpt")
    assert report("run.ckpt", "--trusted", "--episodes=1", "--opponent=rival.ckpt")["episodes"] == 1
    Path("rival.ckpt").unlink()
    with pytest.raises(lit_rl.LitRLError, match="opponent"):
        train(GAME, 48, opponent="rival.ckpt", resume="run.ckpt")


def test_a_resume_or_fork_on_another_task_is_refused_and_touches_nothing():
    succeed("fit", *SHORT, "--data.env=Wage-v0", "--run_dir=run")
    before = files_in("run")
    changes = {
        "--data.env_kwargs={wage: 2}": "env_kwargs.wage was the default and is 2",
        "--evaluation.max_episode_steps=2": "max_episode_steps was the default and is 2",
    }
    for flag, cause in changes.items():
        for place in ("run", "fork"):
            error = refuse("fit", "--resume=run", "--data.total_steps=48", flag, f"--run_dir={place}")
            assert cause in error and "--init_from" in error
    assert files_in("run") == before and not Path("fork").exists()
    harmless = ["--data.env_kwargs={render_mode: ansi}", "--data.info_keys=[time]", "--evaluation.episodes=1"]
    succeed("fit", "--resume=run", "--data.total_steps=48", *harmless)
    assert metrics("run")[-1]["env_steps"] == 48


OTHER_TASKS = {
    "env": {"env": "OtherWage-v0"},
    "wrappers": {"wrappers": [CLIP]},
    "frame_stack": {"frame_stack": 2},
    "observation_keys": {"observation_keys": ["seen"]},
    "success_key": {"success_key": "time"},
    "sampled": {"evaluation": {"sampled": True}},
    "env_kwargs.wage": {"evaluation": {"env_kwargs": {"wage": 2}}},
}


def test_each_kind_of_change_is_refused_in_python():
    train()
    for name, change in OTHER_TASKS.items():
        with pytest.raises(lit_rl.CheckpointError, match=f"{name} was .*init_from"):
            train(steps=48, resume="run.ckpt", **change)
    data = lit_rl.OfflineDataModule({"observations": np.zeros((3, 1)), "actions": [0, 1, 0], "terminals": [0, 0, 1]}, 2)
    with pytest.raises(lit_rl.CheckpointError, match=r"ReplayDataModule.*init_from"):
        make_trainer().fit(lit_rl.BC(**SMALL), data, ckpt_path="run.ckpt")

    def paying(wage):
        return lambda: Wage(wage)

    train(paying(1))
    with pytest.raises(lit_rl.CheckpointError, match=r"env was <lambda> #\w+ and is <lambda> #"):
        train(paying(2), 48, resume="run.ckpt")
    assert train(paying(1), 48, resume="run.ckpt").env_steps == 48


def test_an_opponent_that_fills_a_cache_is_the_same_opponent():
    def with_a_cache():
        cache = {}
        return lambda obs, mask, rng: cache.setdefault(mask.tobytes(), int(mask.argmax()))

    train(GAME, opponent=with_a_cache())
    assert train(GAME, 48, opponent=with_a_cache(), resume="run.ckpt").env_steps == 48


def test_a_run_without_a_score_may_begin_any_evaluation():
    train(evaluation={"episodes": 0})
    agent = train(steps=48, resume="run.ckpt", evaluation={"env_kwargs": {"wage": 2}})
    assert lit_rl.evaluate(agent, episodes=1).return_mean == 6


DATA_FLAGS = {
    "data set": (["--model=BC", *OFFLINE, "--data.total_updates=4"], "--data.dataset", "--data.total_updates=8"),
    "demonstrations": (
        [*SHORT, "--data.env=CartPole-v1", "--data.demonstrations=data.npz"],
        "--data.demonstrations",
        "--data.total_steps=48",
    ),
}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("flags", "option", "longer"), DATA_FLAGS.values(), ids=DATA_FLAGS)
def test_data_that_was_replaced_is_refused_and_data_that_moved_is_the_same(flags, option, longer):
    write_cartpole_data()
    succeed("fit", *flags, "--run_dir=run")
    shutil.move("data.npz", "moved.npz")
    write_cartpole_data(steps=150)
    before = files_in("run")
    assert "--init_from" in refuse("fit", "--resume=run", longer)
    assert files_in("run") == before
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not exact")
        succeed("fit", "--resume=run", longer, f"{option}=moved.npz")


class Noisy(lit_rl.DQN):
    def advance(self, obs, mask, state, exploring):
        actions, state = super().advance(obs, mask, state, exploring)
        noise = torch.randint(2, actions.shape) + np.random.randint(2) + random.randrange(2)
        return noise % 2, state


def global_states():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        random.getstate(),
    )


@pytest.mark.parametrize("sampled", [False, True])
def test_the_seed_alone_decides_the_noise_of_a_policy(sampled):
    agent = train(Guess, agent=Noisy(**SMALL), env_kwargs={"length": 50})
    results = []
    for global_seed in (1, 2):
        torch.manual_seed(global_seed)
        np.random.seed(global_seed)
        random.seed(global_seed)
        before = global_states()
        returns = lit_rl.evaluate(agent, episodes=4, sampled=sampled).returns
        assert global_states() == before
        trainer = make_trainer(Evaluation(episodes=4, sampled=sampled))
        (logged,) = trainer.validate(agent, make_data(Guess, env_kwargs={"length": 50}), verbose=False)
        results.append((returns, logged))
    assert results[0] == results[1]
    assert lit_rl.evaluate(agent, episodes=4, sampled=sampled, seed=1).returns != results[0][0]


def test_offline_the_spaces_come_from_the_copies_of_evaluation():
    pytest.importorskip("pygame")
    made = []

    def simulator(num_envs, device=None, render_mode=None):
        made.append((num_envs, device, render_mode))
        return gym.make_vec("CartPole-v1", num_envs, "sync", render_mode=render_mode)

    write_cartpole_data()
    evaluation = Evaluation(episodes=3, max_episode_steps=2, video_every_epochs=1)
    make_trainer(evaluation).fit(lit_rl.BC(**SMALL), lit_rl.OfflineDataModule("data.npz", 2, env=simulator))
    assert made == [(3, "cpu", None), (1, "cpu", "rgb_array"), (1, "cpu", "rgb_array")]
    made.clear()
    make_trainer(Evaluation(episodes=3)).test(lit_rl.DQN(**SMALL), make_data(simulator), verbose=False)
    assert made == [(3, "cpu", None)]


def test_a_run_of_format_1_is_scored_as_its_config_says():
    shutil.copytree(FORMAT_1 / "self-play", "run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("opponents: null", f"opponents: ['{PERFECT}']"))
    assert report("run", "--episodes=2")["task"]["opponent"] == PERFECT
    assert "opponent was" in refuse("fit", "--resume=run", "--evaluation.opponents=[random]")
    shutil.copy("run/checkpoints/last.ckpt", "alone.ckpt")
    with pytest.warns(UserWarning, match="does not say whom"):
        assert lit_rl.evaluate("alone.ckpt", episodes=2).task["opponent"] == "random"
