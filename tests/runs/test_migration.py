"""What format 1 stored keeps its meaning in format 2."""

import http
import pkgutil
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
import yaml
from fixtures.make_runs import fit_from_python
from helpers import fit, succeed
from released import assert_comes_to, contents, copy, outcomes, runs_of

import lit_rl
from lit_rl.runs.migrate import migrated_config
from lit_rl.runs.options.recipes import defaults_of
from lit_rl.runs.options.typed_values import from_typed, to_typed

STORED = runs_of(1)
pytestmark = pytest.mark.filterwarnings("error:.*(resum|replay)")


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ({"as_type": "numpy_scalar", "value": 0.5, "dtype": "float32"}, np.float32(0.5)),
        ({"as_type": "tensor", "value": [1.0], "dtype": "float32", "shape": [1]}, torch.ones(1)),
        ({"as_type": "numpy_type", "value": "uint8"}, np.uint8),
        ({"as_type": "class", "value": "pathlib:Path"}, Path),
        ({"as_type": "enum", "value": "http:HTTPStatus", "name": "OK"}, http.HTTPStatus.OK),
    ],
)
def test_an_argument_comes_back_with_its_type(stored, value):
    config = migrated_config({"lit_rl_format": 1, "data": {"env_kwargs": {"given": [stored]}}})
    (typed,) = config["data"]["env_kwargs"]["given"]
    assert typed == to_typed(value) and repr(from_typed(typed)) == repr(value)


def test_a_run_from_python_keeps_its_defaults_through_a_second_resume():
    copy(1, "python")
    stop = L.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", True)
    )
    fit_from_python(stop, ckpt_path="python/checkpoints/last.ckpt")
    assert torch.load("python/checkpoints/last.ckpt")["lit_rl_format"] == 2 and lit_rl.load("python").env_steps < 96
    fit_from_python(ckpt_path="python/checkpoints/last.ckpt")
    assert_comes_to("python", outcomes(1)["python"])


class Narrow(lit_rl.QRDQN):
    """It passes no options on, so a checkpoint of it lists none."""

    def __init__(self):
        super().__init__(hidden_sizes=[4], exploration=lit_rl.EpsilonGreedy(end=0.1))


def test_a_subclass_and_a_new_run_from_old_weights_get_the_defaults_that_those_had():
    path = STORED / "python/checkpoints/last.ckpt"
    stored = torch.load(path)
    stored["hyper_parameters"] = {}
    stored["lit_rl_agent"].update(class_path="test_migration.Narrow", arguments={})
    torch.save(stored, "narrow.ckpt")
    started = lit_rl.QRDQN(hidden_sizes=[4], exploration=lit_rl.EpsilonGreedy(end=0.1)).init_from(path)
    fit(started, "CartPole-v1", 2)
    wanted = lit_rl.load(path).q_values(np.ones(4))
    for agent in (lit_rl.load("narrow.ckpt", trusted=True), started):
        assert np.array_equal(agent.q_values(np.ones(4)), wanted)
    assert started.exploration.decay_steps == 10_000


def test_an_agent_that_takes_old_defaults_is_made_afresh_and_keeps_what_was_attached_to_it():
    agent = lit_rl.QMIX(hidden_sizes=[4])
    agent.note = "mine"
    agent.init_from(STORED / "qmix")
    assert agent.defaults_format == 1
    assert agent.followed == ("critic", "mixer")
    assert agent.note == "mine"


def test_opening_changes_no_file():
    copy(1, "self-play")
    before = contents("self-play")
    succeed("evaluate", "self-play", "--episodes=2")
    assert lit_rl.DQN.load_from_checkpoint("self-play/checkpoints/last.ckpt").env_steps == 52
    assert contents("self-play") == before


def test_a_checkpoint_that_weight_averaging_left_empty_gives_the_weights_that_were_trained():
    stored = torch.load(STORED / "dqn/checkpoints/last.ckpt")
    trained = stored["state_dict"]
    torch.save({**stored, "state_dict": {}, "current_model_state": trained}, "averaged.ckpt")
    found = lit_rl.load("averaged.ckpt").state_dict()
    assert all(torch.equal(found[name], weights) for name, weights in trained.items())


def test_a_run_is_evaluated_as_its_config_says():
    copy(1, "schedule-and-wrappers")
    scores = [lit_rl.evaluate("schedule-and-wrappers", episodes=2, env_kwargs=g) for g in (None, {"g": 3}, {"g": 10})]
    assert scores[0].returns == scores[1].returns != scores[2].returns


def test_options_that_a_config_lacks_get_the_defaults_of_its_format():
    memory = {"class_path": "lit_rl.networks.recurrence.Recurrence", "init_args": {"cell": "gru"}}
    model = {"class_path": "lit_rl.agents.presets.DQN", "init_args": {"recurrence": memory}}
    data = {"capacity": 9, "env_kwargs": {"name": "lit_rl.agents.presets.DQN"}}
    config = migrated_config({"lit_rl_format": 1, "model": model, "data": data})
    options = config["model"]["init_args"]
    assert (config["model"]["class_path"], options["gamma"], options["normalize_obs"]) == ("lit_rl.DQN", 0.99, False)
    assert options["recurrence"]["init_args"]["burn_in"] == 5
    assert (config["data"]["capacity"], config["data"]["updates_per_step"]) == (9, 0.25)
    assert config["data"]["env_kwargs"] == data["env_kwargs"]
    assert migrated_config({"model": model}) == {"model": model}


def test_a_users_agent_keeps_its_one_hot_inputs():
    model = {"class_path": "mine.Residual", "init_args": {"lr": 0.1, "frozen_groups": []}}
    assert migrated_config({"lit_rl_format": 1, "model": model})["model"]["init_args"]["embedding_size"] is None


def test_every_option_of_a_class_that_format_1_had_has_its_value_for_that_format():
    """Otherwise an old run would get today's default."""
    table = yaml.safe_load((Path(lit_rl.__file__).parent / "runs/format_1_defaults.yaml").read_text())
    assert len(table) > 60
    for path, old in table.items():
        cls = pkgutil.resolve_name(path)
        if old:
            options = cls().arguments if issubclass(cls, lit_rl.Agent) else defaults_of(cls)
            assert set(options) - {"dirpath"} <= set(old), path
