"""The package as a user gets it: built, and installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import CHECKOUT

import lit_rl
from lit_rl.cli.configs import packaged

SOURCES = ("lit_rl", "callbacks", "configs", "pyproject.toml", "README.md", "LICENSE")
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]


def run(*command, check=True):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables)
    assert not check or result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_an_installed_copy_trains_and_scores_and_leaks_no_top_level_name(source, tmp_path):
    (copy := tmp_path / "source").mkdir()
    for name in SOURCES:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, copy / name)
    if source == "git":
        for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy"]):
            run("git", "-C", copy, *step)
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, f"git+{copy.as_uri()}" if source == "git" else copy)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.rmtree(copy)
    venv.create("new")
    (packages,) = Path("new").resolve().glob("lib/*/site-packages")
    run(sys.executable, "-m", "pip", "--python", "new/bin/python", "install", *OFFLINE, wheel)
    installed = {path.name for path in packages.iterdir()}
    assert installed == {"lit_rl", f"lit_rl-{lit_rl.__version__}.dist-info"}
    assert (packages / "lit_rl" / "py.typed").exists() and list(packages.glob("*/licenses/LICENSE"))
    modules = {path.relative_to(CHECKOUT) for path in CHECKOUT.glob("lit_rl/**/*.py")}
    assert all((packages / module).exists() for module in modules)
    # The dependencies are borrowed. The editable install among them stays off, as only this file is read.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert run("new/bin/python", "-c", "import lit_rl; print(lit_rl.__file__)").stdout.startswith(str(packages))
    for name in ("callbacks", "configs"):
        assert "No module named" in run("new/bin/python", "-c", f"import {name}", check=False).stderr
    assert [line.split()[0] for line in run("new/bin/lit-rl", "configs").stdout.splitlines()] == list(packaged())
    run("new/bin/lit-rl", "fit", "--config=cartpole/qrdqn", "--data.total_steps=6000", "--run_dir=run")
    assert json.loads(run("new/bin/lit-rl", "evaluate", "run", "--json", "--episodes=10").stdout)["return_mean"] > 50
