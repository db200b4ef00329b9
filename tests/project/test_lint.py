"""`make lint` fails on a misspelled attribute at each joint, and on an import that points upward."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CHECKOUT

# A file, and an attribute there that belongs to another part.
JOINTS = [
    ("training/learner.py", "self.networks.max_grad_norm"),
    ("training/learner.py", "self.clock.updates"),
    ("training/learner.py", "self._trainer.strategy"),
    ("training/compile/fast_path.py", "self._learner.trained_by"),
    ("policies/actor.py", "self.policy.initial_arrays"),
    ("policies/actor.py", "self._codec.snap"),
    ("policies/export.py", "policy.head.rows_interact"),
    ("training/agent.py", "data.clock"),
    ("training/groups.py", "layout.group"),
    ("training/off_policy.py", "self.inputs.check_augmentation"),
    ("agents/q/head.py", "codec.decode"),
    ("agents/q/agent.py", "self.reward_scale"),
    ("training/encoding.py", "batch.n_step_reward"),
    ("agents/q/agent.py", "batch.demonstrated"),
    ("agents/actor_critic/td3.py", "batch.discount"),
    ("agents/on_policy/ppo.py", "rollout.apply"),
    ("callbacks/loop.py", "self._agent.logbook"),
    ("callbacks/loop.py", "self._data.feed_back"),
    ("callbacks/evaluation.py", "trainer.testing"),
    ("callbacks/checkpoint.py", "run_data(trainer).without_replay"),
    ("callbacks/self_play.py", "policy.acting"),
    ("data/replay_module.py", "self._agent.acting"),
    ("data/rollout_module.py", "self._needs.passes"),
    ("data/collection/local.py", "policy.initial_state"),
    ("cli/saved_policy.py", "agent.has_images"),
]


@pytest.fixture
def package(tmp_path):
    """A copy laid out as it is installed, as the Makefile makes one."""
    for source, target in (("lit_rl", "lit_rl"), ("callbacks", "lit_rl/callbacks"), ("configs", "lit_rl/configs")):
        shutil.copytree(CHECKOUT / source, tmp_path / target, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "lit_rl"


def complaints(tool, *arguments):
    result = subprocess.run([Path(sys.executable).with_name(tool), *arguments], capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    return result.stdout


@pytest.mark.exhaustive
def test_a_misspelled_attribute_fails_at_each_joint(package):
    for number, (name, expression) in enumerate(JOINTS):
        text, count = re.subn(
            rf"(?<!\w){re.escape(expression)}\b", f"{expression}_typo{number}", (package / name).read_text(), count=1
        )
        assert count, expression
        (package / name).write_text(text)
    found = complaints("mypy", "--config-file", CHECKOUT / "pyproject.toml", "lit_rl")
    assert [joint for number, joint in enumerate(JOINTS) if f'_typo{number}"' not in found] == []


def test_imports_that_point_upward_or_in_a_circle_fail(package):
    planted = {
        "data/base.py": "lit_rl.training.agent",
        "envs/factory.py": "lit_rl",
        "errors.py": "lit_rl.runs.options.recipes",
    }
    for name, module in planted.items():
        (package / name).write_text(f"{(package / name).read_text()}\ndef late():\n    import {module}\n")
    found = complaints("lint-imports", CHECKOUT / "pyproject.toml", "--no-cache")
    assert "0 kept, 3 broken" in found and "lit_rl.envs.factory -> lit_rl " in found
