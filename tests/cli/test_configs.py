"""The packaged configs, and configs as people write them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import CARTPOLE, CHECKOUT, TINY_RUN, agent_names, assert_same_weights, metrics, refuse, succeed

import lit_rl
from lit_rl.cli.arguments import read_request
from lit_rl.cli.config_files import read_config
from lit_rl.cli.configs import packaged, whole_text
from lit_rl.cli.fit import config_of
from lit_rl.cli.parser import FitCLI
from lit_rl.runs.options.recipes import defaults_of, to_plain
from lit_rl.training.compile.fast_path import FastPath

TEXTS = {name: whole_text(path) for name, path in packaged().items()}
SHIPPED = packaged()["cartpole/qrdqn"].read_text()
SHORT = ["--data.total_steps=8", "--evaluation.episodes=0", "--trainer.enable_progress_bar=false"]
VARIATIONS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 with CRLF": lambda text: ("# é\n" + text).replace("\n", "\r\n").encode("utf-16"),
    "exponents": lambda text: re.sub(r": (\d+)0\b", r": \1e1", text).encode(),
    "underscores": lambda text: re.sub(r": (\d+)(\d{3})\b", r": \1_\2", text).encode(),
    "leading zeros": lambda text: re.sub(r": ([1-7][0-7]*)\n", r": 0\1\n", text).encode(),
    "quoted numbers": lambda text: re.sub(r": (\d[\d.e-]*)", r': "\1"', text).encode(),
    "whole floats": lambda text: re.sub(r"(steps|n_step): (\d+)\b", r"\1: \2.0", text).encode(),
    "None and empty sections": lambda text: f"{text}  sampler: None\n  dataset:\ntrainer:\ncheckpoint:\n".encode(),
}


@pytest.mark.filterwarnings("ignore:The run ended")
def test_ordinary_variations_give_the_same_run():
    succeed("fit", "--config=cartpole/qrdqn", *SHORT, "--run_dir=shipped")
    for name, vary in VARIATIONS.items():
        assert vary(SHIPPED) != SHIPPED.encode(), name
        Path("é è 🙂.yaml").write_bytes(vary(SHIPPED))
        succeed("fit", "--config", "é è 🙂.yaml", *SHORT, f"--run_dir=é {name}")
        assert read_config(Path(f"é {name}/config.yaml")) == read_config(Path("shipped/config.yaml")), name


def as_read(path):
    argument = read_request(["--model=DQN", f"--config={path}"]).arguments[-1]
    config = yaml.safe_load(argument.removeprefix("--config="))
    for section in ("data", "evaluation"):
        config.get(section, {}).pop("env_kwargs", None)  # the environment's own, where quotes mean text
    return config


@pytest.mark.parametrize("name", agent_names(list(packaged())[::10], packaged()))
def test_every_packaged_config_reads_the_same_under_them(name):
    for variation in list(VARIATIONS)[:-2]:
        Path("varied.yaml").write_bytes(VARIATIONS[variation](packaged()[name].read_text()))
        assert as_read(Path("varied.yaml")) == as_read(packaged()[name]), variation


@pytest.mark.parametrize("name", packaged())
def test_a_printed_config_stands_alone_and_reads_as_the_packaged_one(name):
    Path("copy.yaml").write_text(text := succeed("configs", name))
    assert "task:" not in text and as_read(Path("copy.yaml")) == as_read(packaged()[name])


@pytest.mark.parametrize("name", [name for name in packaged() if "/" in name and not name.startswith("sb3/")])
def test_a_packaged_config_repeats_no_default_and_counts_no_schedule_by_hand(name):
    config = yaml.safe_load(TEXTS[name])
    agent = getattr(lit_rl, config["model"]["class_path"].removeprefix("lit_rl."))
    defaults = to_plain(defaults_of(agent))
    assert [key for key, value in config["model"].get("init_args", {}).items() if value == defaults[key]] == []
    assert not re.search("total_iters|decay_steps|anneal_steps|ramp_steps", TEXTS[name])


def test_a_config_builds_on_a_packaged_task_and_names_one_that_does_not_exist():
    Path("mine.yaml").write_text("task: hanabi-small\nmodel: DQN\ndata: {env_kwargs: {colors: 1}}")
    data = config_of(["--config=mine.yaml"])["data"]
    assert (data["env"], data["env_kwargs"]["colors"], data["env_kwargs"]["ranks"]) == ("openspiel/hanabi", 1, 5)
    Path("mine.yaml").write_text("task: CartPole-v1\nmodel: DQN")
    assert "no packaged task CartPole-v1" in refuse("fit", "--config=mine.yaml")


def test_one_argument_of_a_schedule_an_optimizer_or_a_wrapper_can_be_changed():
    Path("overlay.yaml").write_text("model: {init_args: {lr_scheduler: {init_args: {end_factor: 0.25}}}}")
    flags = [
        "--model.lr_scheduler={class_path: LinearLR, init_args: {start_factor: 1}}",
        *("--model.lr_scheduler.total_iters=3e0", "--config=overlay.yaml", "--model.lr=0.1"),
        *("--model.optimizer.class_path=SGD", "--model.optimizer.momentum=0.9", "--model.optimizer.class_path=AdamW"),
        "--model.init_args.optimizer.init_args.weight_decay=1e-2",
        *("--data.wrappers+=RecordEpisodeStatistics", "--data.wrappers+=TimeLimit"),
        "--data.wrappers.max_episode_steps=2",
    ]
    succeed("fit", "--config=cartpole/qrdqn", *TINY_RUN, "--run_dir=run", *flags)
    config = read_config(Path("run/config.yaml"))
    model = config["model"]["init_args"]
    assert model["lr_scheduler"]["init_args"] == {"start_factor": 1, "end_factor": 0.25, "total_iters": 3}
    assert model["optimizer"] == {"class_path": "AdamW", "init_args": {"weight_decay": 0.01}}
    assert config["data"]["wrappers"][0] == "RecordEpisodeStatistics"
    assert (metrics("run")[-1]["train/lr"], metrics("run")[-1]["eval/return_mean"]) == (pytest.approx(0.025), 2)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.lr_scheduler.total_itres=5", "total_itres"),
        ("--model.lr_scheduler.end_share=some", "lr_scheduler: end_share must be a number"),
        ("--model.optimizer.betas=(0.9,0.99)", "optimizer: betas must be a number, or a list"),
        ("--model.optimizer={class_path: [", "not valid YAML"),
        ("--model.encoder.features=8", "encoder=auto takes no arguments"),
        ("--data.wrappers.max_episode_steps=5", "Name one first, with --data.wrappers+"),
        ("--model.prioritized", "write --model.prioritized true"),
        ("--model.learning_rate=1", "Did you mean model.lr?"),
        ("--model.batch_size=1", "Did you mean data.batch_size?"),
        ("--data.gamma=1", "Did you mean model.gamma?"),
        ("--data.rollout_length=1", "ReplayDataModule, which has no rollout_length"),
        ("--seed=1", "Did you mean seed_everything?"),
        ("--data.dataset=null", "use data.demonstrations"),
    ],
)
def test_a_mistaken_override_is_explained(flag, message):
    error = refuse("fit", "--config=cartpole/qrdqn", flag)
    assert message in error and "NestedArg" not in error


def test_sections_come_from_files_and_overlays_add_to_the_environment_s_arguments():
    Path("model.yaml").write_text("class_path: PPO\ninit_args: {passes: 1}")
    Path("data.yaml").write_text(
        "env: lit_rl/PredatorPrey-v0\nenv_kwargs: {size: 3}\ntotal_steps: 8e0\nrollout_length: 2\nnum_envs: 1"
    )
    Path("overlay.yaml").write_text("data: {env_kwargs: {mode: cooperative}}")
    flags = ["--model=model.yaml", "--model.optimizer.eps=1e-5", "--data=data.yaml", "--data.env_kwargs.predators=2"]
    succeed("fit", *flags, "--config=overlay.yaml", "--evaluation={episodes: 0}", "--run_dir=run")
    config = read_config(Path("run/config.yaml"))
    assert config["model"]["init_args"]["optimizer"] == {"class_path": "Adam", "init_args": {"eps": 1e-5}}
    assert config["data"]["env_kwargs"] == {"size": 3, "predators": 2, "mode": "cooperative"}
    assert metrics("run")[-1]["env_steps"] == 8


def test_another_agent_on_a_stored_config_keeps_its_own_defaults():
    succeed("fit", *CARTPOLE, "--model=DQN", "--model.gamma=0.5", "--data.total_steps=44", "--run_dir=first")
    succeed("fit", "--config=first/config.yaml", "--model={class_path: Rainbow}", "--run_dir=second")
    options = read_config(Path("second/config.yaml"))["model"]["init_args"]
    assert (options["gamma"], options["noisy"], options["prioritized"]) == (0.5, True, True)
    assert options["exploration"]["init_args"]["start"] == 0


def test_infinity_is_a_number_and_quotes_are_kept_for_a_users_own_classes():
    Path("mine.yaml").write_text('checkpoint: {every_minutes: .inf}\ntrainer: {log_every_n_steps: "1e1"}\n')
    succeed("fit", *CARTPOLE, "--config=mine.yaml", "--run_dir=run", "--data.total_steps=80")
    succeed("fit", "--resume=run", "--data.total_steps=160")
    assert [row["updates"] for row in metrics("run")] == [10, 20, 30]
    Path("mine.yaml").write_text('model: {init_args: {gamma: 2, encoder: {init_args: {key: "007"}}}}')
    assert as_read(Path("mine.yaml"))["model"]["init_args"]["encoder"]["init_args"] == {"key": "007"}
    Path("mine.yaml").write_text("model: {init_args: {gamma: 2}}")
    assert "mine.yaml: gamma" in refuse("fit", "--resume=run", "--config=mine.yaml")


OWN_CLASSES = """
import dataclasses, lit_rl

@dataclasses.dataclass
class Named(lit_rl.EpsilonGreedy):
    label: str = ""
    size: int = 1

class Tagged(lit_rl.DQN):
    def __init__(self, tag: str = "", code: str | None = None, horizon: int = 1, scale=0.5, **kwargs):
        super().__init__(**kwargs)
"""


def test_the_text_of_a_user_s_own_classes_stays_text_and_their_counts_are_counts(monkeypatch):
    Path("tagged.py").write_text(OWN_CLASSES.replace("dataclass\n", "dataclass(frozen=True)\n"))
    monkeypatch.syspath_prepend(".")
    Path("mine.yaml").write_text(
        "model: {class_path: tagged.Tagged, init_args: {tag: '1e5', horizon: '1e3', scale: 2.0}}"
    )
    flags = ["--model.code=007", "--model.exploration=tagged.Named", "--model.exploration.label=1e5"]
    flags += ["--model.exploration.size=1e2", "--data.env=CartPole-v1", *TINY_RUN]
    succeed("fit", "--config=mine.yaml", *flags, "--data.total_steps=44", "--run_dir=run")
    succeed("fit", "--resume=run", "--data.total_steps=48")
    given = lit_rl.load("run").arguments
    assert repr([given[name] for name in ("tag", "code", "horizon", "scale")]) == repr(["1e5", "007", 1000, 2.0])
    stored = read_config(Path("run/config.yaml"))["model"]["init_args"]["exploration"]["init_args"]
    assert (stored["label"], stored["size"]) == ("1e5", 100)


def test_reading_a_config_imports_nothing_that_the_look_over_takes_for_data(monkeypatch):
    Path("stranger.py").write_text("")
    monkeypatch.syspath_prepend(".")
    data = {
        "wrappers": [{"class_path": "TimeLimit", "init_args": {"env": "stranger.X"}}],
        "env_kwargs": {"class_path": "stranger.X"},
        "opponent": {"class_path": "stranger.X"},
    }
    Path("theirs.yaml").write_text(yaml.safe_dump({"data": data}))
    assert as_read(Path("theirs.yaml"))["data"]["wrappers"] == data["wrappers"] and "stranger" not in sys.modules


@pytest.mark.parametrize(("text", "message"), [("", "no agent is named"), ("modle: DQN\n", "`modle` misspelled")])
def test_a_config_without_an_agent_is_named(text, message):
    Path("bad.yaml").write_text(text)
    assert re.search(f"bad.yaml: .*{message}", refuse("fit", "--config=bad.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  num_env: 2\n", "num_envs"),
        ("model:\n  init_args:\n    gama: 2\n", "Did you mean gamma"),
        ("data:\n  num_envs: 2\n  num_envs: 3\n", "line 3: num_envs is given twice"),
        ("data:\n\tnum_envs: 2\n", "not tabs"),
        ("model:\n  init_args:\n    gamma: 2\n", "gamma must be"),
        ("model:\n  init_args:\n    gamma: None\n", "gamma must be"),
        ("data:\n  rollout_length: 2\n", "ReplayDataModule, which has no rollout_length"),
        ("seed_everything: None\n", "seed_everything must be"),
        ("a: " + "[" * 30 + "]" * 30, "20 levels"),
        pytest.param("# " + "x" * 10**6, "larger than", id="large"),
        ("- 1\n", "must hold keys"),
        ("a: \0", "neither UTF-8 nor UTF-16"),
        ("data:\n  total_steps: 1:10\n", "no number"),
        ("lit_rl_format: 3\n", "newer lit_rl"),
        ("a: &a [*a, *a]\n", "expands to more than"),
    ],
)
def test_a_bad_config_file_is_named(text, message):
    Path("bad.yaml").write_text(text)
    error = refuse("fit", *CARTPOLE, "--config=bad.yaml")
    assert "bad.yaml" in error and message in error


def shortened(config):
    """Flags for a few updates, and the option that holds the run's length."""
    quiet = ["--evaluation.max_episode_steps=3", "--model.fast=false", *TINY_RUN[-4:]]
    if "dataset" in config["data"]:
        return [*quiet, "--data.updates_per_epoch=80", "--data.batch_size=4"], "--data.total_updates"
    sizes = ["--data.num_envs=2", "--data.steps_per_epoch=80"]
    if config["model"]["class_path"] == "lit_rl.IC3Net":
        return [*quiet, *sizes, "--data.batch_size=1"], "--data.total_steps"
    if config["model"]["class_path"] in ("lit_rl.AlphaZero", "lit_rl.AfterstateTD"):
        return [*quiet, *sizes, "--data.batch_size=4", "--data.rollout_length=20"], "--data.total_steps"
    if config["model"]["class_path"] in ("lit_rl.PPO", "lit_rl.MAPPO", "lit_rl.PQN"):
        return [*quiet, *sizes, "--data.batch_size=40", "--data.rollout_length=20"], "--data.total_steps"
    replay = ["--data.warmup_steps=64", "--data.capacity=1000", "--data.batch_size=4", "--data.updates_per_step=0.0625"]
    if "dataset" in config["data"].get("demonstrations", ()):
        replay.append("--data.demonstrations.pretrain_updates=2")
    return [*quiet, *sizes, *replay], "--data.total_steps"


def prepared(name):
    if "`robots` extra" in (text := TEXTS[name]):
        pytest.importorskip("metaworld")  # its pin on MuJoCo keeps it out of the test-all extra
    if dataset := re.search(r"`python (examples/\w+\.py)(.*?)`", text):
        subprocess.run([sys.executable, CHECKOUT / dataset[1], *dataset[2].split()], check=True)
    return shortened(yaml.safe_load(text))


TASK_CONFIGS = [name for name in packaged() if "/" in name]


@pytest.mark.quick_cases(0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48)
@pytest.mark.parametrize("name", TASK_CONFIGS)
def test_every_packaged_config_makes_its_agent_and_its_data(name):
    command = FitCLI(read_request(["--config", name]))
    made = command.parser.instantiate(command.config)
    assert (
        type(made.model).__name__ == yaml.safe_load(packaged()[name].read_text())["model"]["class_path"].split(".")[1]
    )
    assert made.model.data_needs().on_policy == isinstance(made.data, lit_rl.RolloutDataModule)


@pytest.mark.parametrize("name", agent_names(["pendulum/cqn", "taxi/ppo", "tictactoe/dqn"], TASK_CONFIGS))
def test_every_packaged_config_trains_and_resumes(name):
    short, length = prepared(name)
    succeed("fit", "--config", name, *short, "--run_dir=parts", f"{length}=200", "--trainer.max_epochs=1")
    succeed("fit", "--resume=parts", "--trainer.max_epochs=-1")
    assert metrics("parts")[-1]["updates"] > metrics("parts")[0]["updates"]
    if not re.search("native|envpool|vmas", TEXTS[name]):  # their episodes cannot be restored
        succeed("fit", "--config", name, *short, "--run_dir=whole", f"{length}=200")
        assert_same_weights("whole", "parts")


@pytest.mark.filterwarnings("error:(The fast path|Each batch holds)")
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", TASK_CONFIGS)
def test_every_packaged_config_can_take_the_fast_path(name, uncompiled, monkeypatch):
    traced = []
    monkeypatch.setattr("lit_rl.training.compile.fast_path.MAX_OPERATIONS", 10**6)
    monkeypatch.setattr(FastPath, "stop", lambda self: traced.append(self.compilations))
    short, length = prepared(name)
    succeed("fit", "--config", name, *short, "--model.fast=true", "--run_dir=run", f"{length}=80")
    agent = lit_rl.load("run")
    acts_uncompiled = agent.spaces.groups or isinstance(agent, lit_rl.AlphaZero | lit_rl.AfterstateTD)
    is_offline = length == "--data.total_updates"
    assert traced[0] >= (1 if acts_uncompiled or is_offline else 2)
