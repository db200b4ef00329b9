"""Files of every released format open whole, and their runs, sweeps and studies go on as they would have."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from fixtures.make_runs import STUDY, SWEEP, answers, fit_from_python
from helpers import metrics, succeed
from released import FIXTURES, assert_comes_to, contents, copy, outcomes

import lit_rl
from lit_rl.runs.layout import FORMAT_VERSION

VERSIONS = range(1, FORMAT_VERSION + 1)
QUICK = {
    1: ("rainbow", "cqnas", "sac-memory", "ppo", "ic3net", "iql", "qmix", "mappo-groups", "self-play"),
    2: ("simba", "messages", "alphazero", "live-secrets", "flow-bc", "replay-actors"),
}
STOPPED = [
    pytest.param(version, name, marks=() if name in QUICK[version] else pytest.mark.exhaustive)
    for version in VERSIONS
    for name in outcomes(version)
    if name != "python"
]
NAME_MORE = ("averaged", "cached-frames", "pretrained")  # a stock callback or a folder, which needs trust
CHECKPOINTS = sorted(FIXTURES.glob("format-*"))
pytestmark = pytest.mark.filterwarnings("error:.*(resum|replay)")


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda folder: folder.name)
def test_each_family_s_checkpoint_gives_the_answers_that_it_gave(folder):
    for name, numbers in expected(folder).items():
        if name != "run":
            assert answers(lit_rl.load(folder / f"{name}.ckpt")) == pytest.approx(numbers, abs=1e-4), name


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_each_run_opens_with_the_weights_that_it_had(version):
    opened = outcomes(version, "opened.json")
    copy(version, *opened)
    for name, wanted in opened.items():
        assert_comes_to(name, wanted)


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda folder: folder.name)
def test_a_finished_run_is_extended_to_where_it_was(folder):
    shutil.copytree(folder / "run", "run")
    succeed("fit", "--resume=run", "--data.total_steps=80", "--trainer.accelerator=cpu")
    assert [row["env_steps"] for row in metrics("run")] == [40, 80]
    assert answers(lit_rl.load("run")) == pytest.approx(expected(folder)["run"], abs=1e-3)


@pytest.mark.parametrize(("version", "name"), STOPPED)
def test_a_run_that_was_stopped_within_an_epoch_ends_as_it_did(version, name):
    copy(version, name)
    trust = ["--trusted"] if name in NAME_MORE else []
    succeed("fit", f"--resume={name}", "--trainer.accelerator=cpu", *trust)
    assert_comes_to(name, outcomes(version)[name])
    assert yaml.safe_load(Path(name, "config.yaml").read_text())["lit_rl_format"] == FORMAT_VERSION


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_from_python_ends_as_it_did(version):
    copy(version, "python")
    fit_from_python(ckpt_path="python/checkpoints/last.ckpt")
    assert_comes_to("python", outcomes(version)["python"])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.quick_cases(0)
def test_a_sweep_keeps_its_runs_and_takes_more_seeds(version):
    copy(version, "sweep")
    before = contents("sweep", "*.ckpt")
    succeed(*SWEEP, "--seeds=3")
    assert before.items() < contents("sweep", "*.ckpt").items()
    assert [row["seeds"] for row in json.loads(succeed("compare", "sweep", "--json"))] == [3, 3]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.quick_cases(0)
def test_a_study_keeps_its_trials_and_takes_more(version):
    copy(version, "study")
    before = contents("study/trials", "last.ckpt")
    succeed(*STUDY, "--trials=3", "--top=1", "--seeds=1")
    after = contents("study/trials", "last.ckpt")
    assert before.items() < after.items() and len(after) == 3
