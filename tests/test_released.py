"""Files of every released format open whole, and released names stay."""

import inspect
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
from fixtures.make_fixtures import answers
from helpers import metrics, succeed

import lit_rl
from lit_rl.cli.main import COMMANDS

METHODS = ("predict", "q_values", "return_distribution", "initial_state", "features", "target_features")
LATER_METHODS = ("forward", "init_from", "phases", "lr_scales", "make_exploration", "advance", "make_networks", "act")
LATER_METHODS += ("group", "with_critic_obs", "width_for_critic", "fit_errors", "greedy_values")
FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = sorted(FIXTURES.glob("format-*"))


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_each_family_s_checkpoint_gives_the_answers_that_it_gave(folder):
    for name, numbers in expected(folder).items():
        if name != "run":
            assert answers(lit_rl.load(folder / f"{name}.ckpt")) == pytest.approx(numbers, abs=1e-4), name


@pytest.mark.filterwarnings("error:.*(resum|replay)")
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_resumes_to_where_it_did(folder):
    shutil.copytree(folder / "run", "run")
    succeed("fit", "--resume=run", "--data.total_steps=80", "--trainer.accelerator=cpu")
    assert [row["env_steps"] for row in metrics("run")] == [40, 80]
    assert answers(lit_rl.load("run")) == pytest.approx(expected(folder)["run"], abs=1e-3)


def public_interface():
    """Each export, documented method and command, with the names of its arguments in order."""
    homes = (lit_rl, lit_rl.callbacks, lit_rl.envs, lit_rl.functional, lit_rl.networks)
    exports = {f"{home.__name__}.{name}": getattr(home, name) for home in homes for name in home.__all__}
    exports.update({f"lit_rl.QAgent.{name}": getattr(lit_rl.QAgent, name) for name in METHODS})
    exports.update({f"lit_rl.Agent.{name}": getattr(lit_rl.Agent, name) for name in LATER_METHODS})
    exports.pop("lit_rl.Observation")  # a type alias
    interface = {name: arguments_of(value) for name, value in exports.items() if callable(value)}
    for command in sorted(set(COMMANDS) - {"fit"}):
        interface[f"lit-rl:{command}"] = sorted(set(re.findall(r"--\w+", succeed(command, "--help"))))
    return interface


def arguments_of(value):
    """Those of a class include the ones that it hands on to a parent which is not exported."""
    if isinstance(value, type) and issubclass(value, Exception):
        return []
    names = list(getattr(value, "__dataclass_fields__", None) or inspect.signature(value).parameters)
    if "kwargs" in names and value.__base__.__name__ not in lit_rl.__all__:
        names += [name for name in arguments_of(value.__base__) if name not in names]
    return names


def test_released_names_and_arguments_remain():
    """A new export gets a line in interface.txt, and one with new arguments a further line. No line is changed."""
    lines, interface = list(map(str.split, (FIXTURES / "interface.txt").read_text().splitlines())), public_interface()
    assert interface == {name: arguments for name, *arguments in lines}
    for name, *arguments in lines:
        if name.startswith("lit-rl:"):
            assert set(arguments) <= set(interface[name]), name
        else:  # those before `**kwargs` or `**overrides` may be passed by position
            own = list(itertools.takewhile(lambda name: name not in ("kwargs", "overrides"), arguments))
            assert interface[name][: len(own)] == own and set(arguments) <= set(interface[name]), name
