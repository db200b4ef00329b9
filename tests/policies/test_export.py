"""An exported policy acts as `predict` does, at any batch size."""

import numpy as np
import onnxruntime
import pytest
import tasks
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from helpers import CARTPOLE, SMALL, agent_names, fit, refuse, succeed
from tasks import GRIPPER

import lit_rl
from lit_rl.spaces import Spaces
from lit_rl.spaces.description import follow, walk
from lit_rl.types.batches import map_fields
from lit_rl.types.protocols import Observed

VECTOR = spaces.Box(990, 1010, (3,), np.float64)
NESTED = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 2), np.uint8), tile=spaces.Discrete(4, start=1), speed=VECTOR)
CHOICE, CHOICES, BOX = spaces.Discrete(5, start=-2), spaces.MultiDiscrete([4, 3]), spaces.Box(-1, 3, (2,), np.float64)
MEMORY = {"hidden_size": 8, "last_reward": True}

# The agent, its options, and the spaces of observations and actions.
ATTENTION = {**MEMORY, "cell": "attention", "window": 3, "layers": 2}
TALK = {"hidden_size": 8, "message_size": 8}
RADIO = spaces.Dict(cells=spaces.MultiDiscrete([70, 70]), message_mask=spaces.MultiBinary(2))
CASES = {
    "Rainbow": ("Rainbow", {"exploration": lit_rl.EpsilonZGreedy()}, NESTED, CHOICE),
    "CQNAS": ("CQNAS", {"plan_length": 2, "levels": 2}, VECTOR, BOX),
    "SAC": ("SAC", {}, VECTOR, spaces.Dict(arm=BOX, grip=spaces.Box(0, 1, (1,)))),
    "R2D2": ("R2D2", {"recurrence": {**MEMORY, "layers": 2}}, VECTOR, CHOICES),
    "PPO": ("PPO", {}, VECTOR, BOX),
    "IC3Net": ("IC3Net", {"communication_passes": 2}, VECTOR, CHOICE),
    "TD3": ("TD3", {}, VECTOR, BOX),
    "TD3BC": ("TD3BC", {"residual": True}, VECTOR, BOX),
    "IQL": ("IQL", {}, VECTOR, CHOICES),
    "BC": ("BC", {}, NESTED, GRIPPER),
    "planning BC": ("BC", {"action_sequence": {"length": 3, "temporal_ensemble": False}}, VECTOR, GRIPPER),
    "mixed CQNAS": ("CQNAS", {"plan_length": 2, "levels": 2}, VECTOR, GRIPPER),
    "BCQ": ("BCQ", {"constraint": {"threshold": 0.9}}, VECTOR, CHOICE),
    "CQL": ("CQL", {"ensemble": {"members": 2}}, VECTOR, CHOICE),
    "DQN": ("DQN", {"codec": lit_rl.GriddedBox([3, 5])}, VECTOR, BOX),
    "QRDQN": ("QRDQN", {"cvar": 0.25}, VECTOR, CHOICES),
    "C51": ("C51", {}, VECTOR, CHOICE),
    "IQN": ("IQN", {}, VECTOR, CHOICE),
    "FQF": ("FQF", {}, VECTOR, CHOICE),
    "recurrent CQN": ("CQN", {"recurrence": {**MEMORY, "cell": "gru"}}, VECTOR, BOX),
    "discrete SAC": ("SAC", {}, NESTED, CHOICES),
    "masked PPO": ("PPO", {}, VECTOR, CHOICES),
    "PQN": ("PQN", {"recurrence": MEMORY}, NESTED, CHOICES),
    "recurrent PPO": ("PPO", {"recurrence": MEMORY}, VECTOR, CHOICES),
    "recurrent SAC": ("SAC", {"recurrence": MEMORY}, VECTOR, BOX),
    "recurrent TD3": ("TD3", {"recurrence": {**MEMORY, "cell": "gru"}}, VECTOR, BOX),
    "recurrent BC": ("BC", {"recurrence": MEMORY}, NESTED, GRIPPER),
    "attention PPO": ("PPO", {"recurrence": ATTENTION}, VECTOR, CHOICES),
    "attention R2D2": ("R2D2", {"recurrence": ATTENTION}, VECTOR, CHOICES),
    "talking PPO": ("PPO", {"communication": {**TALK, "rounds": 2, "gated": True}}, RADIO, CHOICE),
    "recurrent talking PPO": ("PPO", {"communication": {**TALK, "join": "max"}, "recurrence": MEMORY}, VECTOR, BOX),
    "IRIC": ("IC3Net", {"communication": "none"}, VECTOR, BOX),
    "CommNet": ("IC3Net", {"communication": "always", "recurrent": False}, VECTOR, CHOICE),
}


def make(name):
    preset, options, observations, actions = CASES[name]
    agent = getattr(lit_rl, preset)(**({} if preset == "IC3Net" else SMALL), normalize_obs=True, **options)
    players = ("a", "b") if preset == "IC3Net" or "communication" in options else ()
    agent.build(Spaces(observations, actions, actions in (CHOICE, CHOICES), players))
    for parameter in agent.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    agent.inputs.observe(
        agent.acting.tensors(Observed(agent.spaces.observations.to_batch(sample(observations, 50))[0]), {})[0]
    )
    return agent


def sample(space, size):
    return batch_space(space, size).sample()


def mask_for(agent, size):
    if not agent.spaces.masked:
        return None
    mask = np.random.default_rng(size).random((size, agent.spaces.actions.mask_size)) < 0.5
    mask[:, agent.spaces.actions.offsets] = True
    return mask


def named(kind, space, value):
    return {".".join([kind, *path]): follow(value, path) for path, _ in walk(space)}


@pytest.mark.parametrize("name", agent_names(["R2D2", "SAC", "talking PPO"], CASES))
def test_onnxruntime_and_torch_export_give_the_actions_of_predict(name):
    agent = make(name)
    inputs, outputs = lit_rl.export(agent, "policy.onnx")
    assert lit_rl.export(agent, "policy.pt2") == (inputs, outputs)
    session, program = onnxruntime.InferenceSession("policy.onnx"), torch.export.load("policy.pt2").module()
    runners = [
        lambda given: session.run(outputs, given),
        lambda given: [out.detach().numpy() for out in program(*(torch.tensor(given[name]) for name in inputs))],
    ]
    agent.spaces.observation_space.seed(0)
    for run, size in [(run, teams * agent.spaces.team_size) for run in runners for teams in (1, 17)]:
        state, theirs, seen = None, {f"state.{key}": zeros for key, zeros in agent.initial_state(size).items()}, []
        memory = {}
        for step in range(3):
            obs, mask = sample(agent.spaces.observation_space, size), mask_for(agent, size)
            actions, state = agent.predict(obs, state, action_masks=mask, reward=step)
            tensors = map_fields(torch.tensor, dict(obs) if isinstance(obs, dict) else obs)
            if "last_reward" in memory:
                memory["last_reward"] = torch.full((size, 1), float(step))
            called = agent(tensors, None if mask is None else torch.tensor(mask), memory)
            torch.testing.assert_close(called, map_fields(torch.tensor, actions), atol=1e-4, rtol=0)
            given = {**named("obs", agent.spaces.observation_space, obs), "action_mask": mask, **theirs}
            given["state.last_reward"] = np.full((size, 1), step, np.float32)
            leading = (-1, 2) if agent.acting.policy.head.rows_interact else (-1,)
            results = run({key: given[key].reshape(*leading, *given[key].shape[1:]) for key in inputs})
            found = {
                key: out.reshape(size, *out.shape[len(leading) :]) for key, out in zip(outputs, results, strict=True)
            }
            for key, wanted in named("action", agent.spaces.action_space, actions).items():
                np.testing.assert_allclose(found[key], wanted, atol=1e-4, strict=True)
                seen += np.ravel(wanted).tolist()
            theirs = {key.removeprefix("next_"): value for key, value in found.items()}
        assert size < 17 or len(set(seen)) > 1


def test_the_command_names_inputs_and_outputs_and_overwrites_nothing():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=44")
    assert "Inputs: obs\nOutputs: action" in succeed("export", "run", "--out=policy.pt2")
    assert "exists" in refuse("export", "run", "--out=policy.pt2") and ".onnx" in refuse("export", "run", "--out=p.zip")


class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_an_encoder_that_cannot_be_traced_is_an_error_without_a_file(tmp_path):
    fit(agent := lit_rl.DQN(encoder=Branching()), tasks.Noise, 2)
    with pytest.raises(lit_rl.ConfigError, match="cannot be exported"):
        lit_rl.export(agent, "policy.pt2")
    assert not list(tmp_path.glob("policy*"))
