"""Pretrained encoders, on tiny random models unless a test says otherwise."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import simulated
import torch
import transformers
from gymnasium import spaces
from helpers import SMALL, TINY_RUN, assert_close_weights, cli, fit, free_port, make_data, make_trainer, refuse, succeed
from resuming import assert_same_run, stop_at

import lit_rl
from lit_rl.networks.pretrained import Backbone

MEAN = [0.1, 0.5, 0.9]
STD = [0.2, 0.4, 0.8]
TRANSFORMER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 16}
TINY = {
    "dinov2": TRANSFORMER,
    "dinov2_with_registers": TRANSFORMER,
    "vit": {**TRANSFORMER, "intermediate_size": 8},
    "resnet": {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]},
    "convnext": {"hidden_sizes": [8, 8], "depths": [1, 1], "num_stages": 2},
}
PICTURE = spaces.Box(0, 255, (16, 16, 3), np.uint8)


class TwoCameras(gym.Env):
    """The left camera's brighter half tells which way pays."""

    observation_space = spaces.Dict(left=PICTURE, right=PICTURE, arm=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observed(), {}

    def observed(self):
        left, right = self.np_random.integers(100, size=(2, 16, 16, 3), dtype=np.uint8)
        self.side = self.np_random.integers(2)
        left[:, 8 * self.side : 8 * self.side + 8] += 150
        return {"left": left, "right": right, "arm": np.float32([0, 0])}

    def step(self, action):
        self.time += 1
        reward = float((action[0] > 0) == self.side)
        return self.observed(), reward, self.time == 5, False, {"is_success": True}


gym.register("TwoCameras-v0", TwoCameras)


def tiny(kind="dinov2", **options):
    folder = Path("models", kind)
    transformers.logging.disable_progress_bar()
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **TINY[kind])).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return lit_rl.Pretrained(str(folder), **{"size": 32, **options})


def demonstrations(steps=100):
    env = TwoCameras()
    seen = [env.reset(seed=seed)[0] for seed in range(steps)]
    arrays = {f"obs/{name}": np.array([obs[name] for obs in seen]) for name in seen[0]}
    is_right = arrays["obs/left"][:, 0, -1, 0] > 120
    return {**arrays, "actions": is_right[:, None] - 0.5, "terminals": np.arange(steps) % 5 == 4}


def counting_pictures(monkeypatch):
    counts = []
    at_model_size = Backbone._at_model_size
    monkeypatch.setattr(Backbone, "_at_model_size", lambda self, x: counts.append(x.shape[0]) or at_model_size(self, x))
    return counts


@pytest.mark.parametrize("kind", TINY)
def test_features_are_the_models_own_with_its_normalisation(kind):
    options = tiny(kind, grid=1)
    pictures = torch.rand(3, 3, 32, 32)
    pixels = (pictures - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    hidden = transformers.AutoModel.from_pretrained(options.name)(pixels).last_hidden_state
    wanted = hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, -4:].mean(1)
    torch.testing.assert_close(Backbone(options, None).train()(pictures), wanted, atol=1e-5, rtol=1e-4)


def test_cloning_encodes_each_frame_once_and_the_export_takes_pixels(monkeypatch):
    counts = counting_pictures(monkeypatch)
    arrays = demonstrations()
    agent = lit_rl.BC(**SMALL, encoder=tiny(), lr=1e-2)
    trainer = make_trainer()
    trainer.fit(agent, lit_rl.OfflineDataModule(arrays, 100, batch_size=32))
    assert 2 * 120 <= sum(counts) < 2 * 125
    trainer.save_checkpoint("agent.ckpt")

    shutil.rmtree("models")
    agent = lit_rl.load("agent.ckpt")
    obs = {name: arrays[f"obs/{name}"] for name in ("left", "right", "arm")}
    actions, _ = agent.predict(obs)
    np.testing.assert_allclose(actions, arrays["actions"], atol=0.2)
    lit_rl.export(agent, "policy.onnx")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {f"obs.{key}": one for key, one in obs.items()})
    np.testing.assert_allclose(exported, actions, atol=1e-3)


@pytest.mark.parametrize("stack", [1, 2])
def test_stored_features_train_as_frames_would(stack, monkeypatch):
    options = tiny()
    agents = []
    for stores in (True, False):
        if not stores:
            monkeypatch.setattr(lit_rl.Agent, "frame_encoders", lambda self: {})
        torch.manual_seed(0)
        agents.append(lit_rl.TD3(**SMALL, encoder=options, optimizer="SGD"))
        shown = lit_rl.Demonstrations(demonstrations(20), relabel=True)
        fit(agents[-1], TwoCameras, 70, capacity=50, frame_stack=stack, demonstrations=shown)
    assert_close_weights(*agents, atol=1e-3)


def test_the_fast_path_takes_its_features(uncompiled):
    options = tiny()
    agents = []
    for fast in (False, True):
        torch.manual_seed(0)
        agents.append(lit_rl.TD3(**SMALL, encoder=options, optimizer="SGD", target_noise=0, fast=fast))
        fit(agents[-1], TwoCameras, 60)
    assert agents[1].run_state.fast_path.compilations == 3
    assert_close_weights(*agents)


def on_the_device(folder):
    shown = lit_rl.Demonstrations(demonstrations(20), interventions=False)
    online = make_data(TwoCameras, 48, demonstrations=shown, image_size=(8, 8))
    offline = lit_rl.OfflineDataModule(demonstrations(20), 2, image_size=(8, 8), validation_share=0.3)
    for data in (online, offline):
        agent = lit_rl.CQN(**SMALL, encoder=lit_rl.Pretrained(folder, size=32))
        trainer = make_trainer()
        trainer.fit(agent, data)
        features = data.storage.leaves["left"][:3]
        assert features.device == simulated.device()
        frames = data.storage.columns["obs/left"][:3].cpu()
        torch.testing.assert_close(features.cpu(), agent.cpu().frame_encoders()["left"](frames), atol=1e-4, rtol=0)
    assert trainer.callback_metrics["val/action_error"] > 0


@pytest.mark.exhaustive
def test_on_a_device_its_features_are_stored_there():
    simulated.run(on_the_device, tiny("resnet").name, kind="cuda")


def test_a_frozen_one_is_held_run_and_saved_once(monkeypatch):
    options = tiny("resnet")
    pretrained = Backbone(options, None).model.state_dict()
    agent = lit_rl.SAC(**SMALL, encoder=options, augmentation=lit_rl.RandomShift(1))
    counts = counting_pictures(monkeypatch)
    fit(agent, TwoCameras, 48)
    assert counts.count(16) == 2 * 2 * 2  # updates, cameras, and the observations before and after
    assert sum(isinstance(module, Backbone) for module in agent.modules()) == 1
    saved = {name: weight for name, weight in agent.state_dict().items() if "embedder" in name or ".stages." in name}
    wanted = {f"inputs.backbone.model.{name}": weight for name, weight in pretrained.items()}
    torch.testing.assert_close(saved, wanted, rtol=0, atol=0)


def test_one_that_is_not_frozen_learns_slowly():
    options = tiny(frozen=False)
    before = Backbone(options, None).model.layernorm.weight
    agent = lit_rl.BC(**SMALL, encoder=options, lr_scheduler=None)
    make_trainer().fit(agent, lit_rl.OfflineDataModule(demonstrations(), 1))
    moved = (agent.encoder.leaves.fine_tuned.backbone.model.layernorm.weight - before).abs().max()
    assert float(moved.detach()) == pytest.approx(1e-3 * 0.01, rel=0.05)  # Adam's first step is its rate


def test_a_rollout_is_encoded_once_whatever_its_passes(monkeypatch):
    counts = counting_pictures(monkeypatch)
    data = lit_rl.RolloutDataModule(TwoCameras, 20, num_envs=2, rollout_length=10, batch_size=5)
    make_trainer().fit(lit_rl.PPO(**SMALL, encoder=tiny(), passes=4), data)
    assert sum(counts) < 2 * 3 * 20 + 5  # for each camera: acting, and the observations before and after


def test_a_run_resumes_exactly_without_the_model_and_opens_as_a_strangers():
    encoder = {"class_path": "lit_rl.Pretrained", "init_args": {"name": tiny().name, "size": 32}}
    flags = ["--model=CQN", f"--model.encoder={json.dumps(encoder)}", "--data.env=TwoCameras-v0", *TINY_RUN]
    flags += ["--data.total_steps=100", "--data.demonstrations={relabel: true}"]
    succeed("fit", *flags, "--run_dir=whole")
    assert cli("fit", *flags, "--run_dir=stopped", stop_at(7))[0] == 143
    shutil.rmtree("models")
    succeed("fit", "--resume=stopped")
    assert_same_run("whole", "stopped")
    assert lit_rl.load("whole", trusted=False).inputs.backbone.options.size == 32


def test_another_models_saved_weights_never_take_its_place():
    first = tiny()
    shutil.move(first.name, "models/first")
    trainer = make_trainer()
    data = lit_rl.OfflineDataModule(demonstrations(10), 1)
    trainer.fit(lit_rl.BC(**SMALL, encoder=lit_rl.Pretrained("models/first", size=32)), data)
    trainer.save_checkpoint("agent.ckpt")
    second = tiny()
    with pytest.raises(lit_rl.CheckpointError, match="encoder is models/first with size=32, not models/dinov2"):
        make_trainer().fit(lit_rl.BC(**SMALL, encoder=second).init_from("agent.ckpt"), data)
    agent = lit_rl.BC(**SMALL, encoder=second).init_from("agent.ckpt", partial=True)
    with pytest.warns(UserWarning, match="start anew"):
        make_trainer().fit(agent, data)
    torch.testing.assert_close(agent.inputs.backbone.state_dict(), Backbone(second, None).state_dict())


def test_a_models_config_cannot_name_code():
    path = Path(tiny().name, "config.json")
    config = json.loads(path.read_text())
    wishes = {"_attn_implementation_internal": "someone/kernel", "attn_implementation": "someone/kernel"}
    path.write_text(json.dumps({**config, **wishes, "auto_map": {"AutoModel": "code.Model"}}))
    assert "someone" not in Backbone(lit_rl.Pretrained(str(path.parent)), None).description
    path.write_text(json.dumps({**config, "model_type": "timm_backbone"}))
    assert "is a timm_backbone, but only" in refuse(
        "fit", "--model=SAC", f"--model.encoder={path.parent}", "--data.env=TwoCameras-v0"
    )


class NoSuchModel(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


@pytest.mark.exhaustive
@pytest.mark.parametrize(("is_up", "message"), [(True, "There is no model no/such"), (False, "no network connection")])
def test_an_unknown_name_and_a_missing_network_are_told_apart(is_up, message):
    with http.server.HTTPServer(("127.0.0.1", 0), NoSuchModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        variables["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port if is_up else free_port()}"
        flags = ["--model=SAC", "--model.encoder=no/such", "--data.env=Pendulum-v1"]
        done = subprocess.run(
            [sys.executable, "-m", "lit_rl", "fit", *flags], env=variables, capture_output=True, text=True
        )
        server.shutdown()
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr, done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_real_model_learns_from_pixels(name):
    """It downloads the model."""
    arrays = demonstrations(60)
    agent = lit_rl.BC(encoder=name)
    data = lit_rl.OfflineDataModule(arrays, 200, validation_share=0.25, observation_keys=["left"])
    trainer = make_trainer()
    trainer.fit(agent, data)
    assert agent.inputs.backbone.mean.ravel().tolist() == pytest.approx([0.485, 0.456, 0.406])
    assert trainer.callback_metrics["val/action_error"] < 0.3
