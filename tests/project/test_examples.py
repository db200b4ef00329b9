"""The examples run as they are written."""

import runpy

import pytest
import tasks
import torch
from helpers import CHECKOUT, TINY_RUN, cli, fit, succeed
from resuming import assert_same_run, stop_at

import lit_rl

EXAMPLES = CHECKOUT / "examples"
NEW_AGENT = ["--model=new_agent.ExpectedSarsa", "--model.prioritized=true", "--data.env=Taxi-v4", *TINY_RUN[1:]]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.mark.exhaustive
def test_the_masked_environment_is_solved():
    names = runpy.run_path(str(EXAMPLES / "masked_env.py"), run_name="__main__")
    assert names["agent"].q_values(names["obs"], [1] * 5) == pytest.approx([11, 12, 12, 11, 10], abs=0.3)


@pytest.mark.exhaustive
def test_the_custom_encoder_learns_and_loads():
    names = runpy.run_path(str(EXAMPLES / "custom_encoder.py"), run_name="__main__")
    assert names["trainer"].callback_metrics["eval/return_mean"] > 150
    succeed(
        "fit", "--config=cartpole/dqn", "--model.encoder=custom_encoder.FourierFeatures", *TINY_RUN, "--run_dir=run"
    )
    assert type(lit_rl.load("run").encoder).__name__ == "FourierFeatures"


def test_the_new_agent_is_short_learns_its_value_and_resumes_exactly():
    from new_agent import ExpectedSarsa

    assert len((EXAMPLES / "new_agent.py").read_text().splitlines()) < 60
    fit(agent := ExpectedSarsa(temperature=1, gamma=0.5, lr=0.01, target_tau=0.5), tasks.Corridor, 1500)
    values = agent.critic(agent.features(torch.tensor([0]))) / agent.reward_scale
    assert values[0].tolist() == pytest.approx([0.5 * (1 + 0.731)] * 3, abs=0.03)  # softmax(1, 2) takes 2 at 73.1%
    flags = [*NEW_AGENT, "--evaluation.max_episode_steps=5"]
    succeed("fit", *flags, "--run_dir=whole")
    assert cli("fit", *flags, "--run_dir=parts", stop_at(17))[0] == 143
    succeed("fit", "--resume=parts")
    assert_same_run("whole", "parts")
    succeed("export", "parts", "--out=policy.pt2")
