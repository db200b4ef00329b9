"""Two real gloo processes on 127.0.0.1."""

import json
import os
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import (
    CARTPOLE,
    SETUPS,
    TINY_RUN,
    agent_flags,
    agent_names,
    finish,
    free_port,
    make_trainer,
    metrics,
    on_two_ranks,
    started,
    succeed,
    write_cartpole_data,
)
from lightning.pytorch.strategies import DDPStrategy
from resuming import assert_same_run
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from wandb_files import wandb_runs

import lit_rl
from lit_rl.types.batches import from_fields

TWO = ["--config=ddp", "--trainer.devices=2", "--trainer.callbacks+=probes.DumpRank"]
SIGNAL_TO_RANK_1 = "--trainer.callbacks+={class_path: probes.SendSignal, init_args: {update: 13, rank: 1}}"


def ranks():
    dumps = [torch.load(f"rank{rank}.pt") for rank in range(2)]
    torch.testing.assert_close(dumps[0]["weights"], dumps[1]["weights"], rtol=0, atol=0)
    return dumps


def score_on_this_rank():
    class Logging(L.Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            agent.log("rank", float(trainer.global_rank))

    def trainer():
        callbacks = [lit_rl.callbacks.Evaluation(3), Logging()]
        return make_trainer(*callbacks, strategy="ddp", devices=2, logger=lit_rl.MetricsFile("run"))

    agent, data = lit_rl.DQN(), lit_rl.ReplayDataModule("tasks:UnevenRanks-v0", 64, warmup_steps=32)
    scores = trainer().validate(agent, data, verbose=False)
    (fitted := trainer()).fit(agent, data)
    scores += fitted.test(agent, data, verbose=False)
    Path(f"scores{fitted.global_rank}.json").write_text(json.dumps(scores))


def test_validate_test_and_log_cover_both_ranks():
    on_two_ranks("test_ddp:score_on_this_rank")
    first, second = (json.loads(Path(f"scores{rank}.json").read_text()) for rank in range(2))
    assert first == second and first[0]["eval/episodes"] == first[1]["test/episodes"] == 3
    assert first[0]["eval/return_mean"] == first[1]["test/return_mean"] == pytest.approx((3 + 50 + 3) / 3)
    assert metrics("run")[-1]["rank"] == 0.5


def start_on_this_rank():
    rank = int(os.environ["LOCAL_RANK"])

    class Look(L.Callback):
        def on_fit_start(self, trainer, agent):
            assert trainer.model is agent
            torch.save({"weights": agent.state_dict()}, f"rank{rank}.pt")

    def fit_with(agent, *callbacks):
        trainer = make_trainer(*callbacks, strategy="ddp", devices=2)
        trainer.fit(agent, lit_rl.ReplayDataModule("CartPole-v1", 40, warmup_steps=32, batch_size=4))

    torch.manual_seed(rank)
    agent = lit_rl.DQN(hidden_sizes=[4])
    agent.register_buffer("is_first", torch.tensor(rank == 0))
    fit_with(agent, Look())
    with pytest.raises(lit_rl.ConfigError, match="ranks 0 and 1 differ in"):
        fit_with(lit_rl.DQN(hidden_sizes=[4 + rank]))


def test_ranks_start_unwrapped_from_the_first_ones_weights_and_must_have_its_networks():
    on_two_ranks("test_ddp:start_on_this_rank")
    assert ranks()[1]["weights"]["is_first"]


def test_a_hook_for_ddps_own_averaging_is_refused():
    trainer = make_trainer(strategy=DDPStrategy(ddp_comm_hook=fp16_compress_hook))
    with pytest.raises(lit_rl.ConfigError, match="ddp_comm_hook would not be called"):
        trainer.fit(lit_rl.DQN(), lit_rl.ReplayDataModule("CartPole-v1", 40))


@pytest.mark.parametrize("launcher", ["forked", pytest.param("Lightning", marks=pytest.mark.exhaustive)])
def test_uneven_ranks_stay_equal_and_average_their_gradients(launcher):
    task = [
        "--model=QRDQN",
        "--data.env=tasks:UnevenRanks-v0",
        "--model.normalize_obs=true",
        "--config=wandb",
    ]
    command = ["fit", *task, *TINY_RUN, *TWO, "--evaluation.episodes=3"]
    err = finish(*command)[1] if launcher == "Lightning" else on_two_ranks(*command, "--run_dir=runs/only")
    assert err.count("Device: cpu, the first of 2 ranks.") == 1
    (run,) = Path("runs").iterdir()
    assert len(wandb_runs(run)) == 1
    dumps = ranks()
    assert len({start.item() for dump in dumps for start in dump["starts"]}) == 4
    rows = metrics(run)
    assert (rows[-1]["env_steps"], rows[-1]["updates"]) == (240, 50)
    assert rows[-1]["eval/return_mean"] == pytest.approx((3 + 50 + 3) / 3)
    assert sum(row.get("train/episodes", 0) for row in rows) == 2 * 20 + 2 * 1

    agent = lit_rl.load(run)
    agent.load_state_dict(dumps[0]["first"]["weights"])
    halves = [dump["first"]["batch"] for dump in dumps]
    joined = from_fields(lit_rl.Transition, {name: torch.cat([half[name] for half in halves]) for name in halves[0]})
    agent.observe(joined)
    agent.loss(joined).total.backward()
    alone = {name: parameter.grad for name, parameter in agent.named_parameters() if parameter.requires_grad}
    torch.testing.assert_close(dumps[1]["first"]["gradients"], alone, rtol=1e-4, atol=1e-5)


@pytest.mark.exhaustive
def test_a_signal_to_a_rank_that_lightning_launched_stops_both():
    with started("fit", *CARTPOLE, *TWO, "--run_dir=run", SIGNAL_TO_RANK_1) as process:
        err = process.communicate(timeout=240)[1]
    assert process.returncode == 143 and "Traceback" not in err, err


@pytest.mark.parametrize("name", agent_names(quick=("Rainbow",)))
def test_a_signal_to_one_rank_stops_both_and_the_run_resumes_exactly(name):
    flags = [*agent_flags(name), *TWO, "--evaluation.max_episode_steps=5"]
    on_two_ranks("fit", *flags, "--run_dir=whole")
    on_two_ranks("fit", *flags, "--run_dir=parts", SIGNAL_TO_RANK_1, status=143)
    assert lit_rl.load("parts").env_steps == 40 + 16 * 4
    on_two_ranks("fit", "--resume=parts")
    held = sum(dump["rows"] for dump in ranks())
    assert_same_run("whole", "parts")

    with pytest.warns(UserWarning, match=r"had 2 rank\(s\)"):
        succeed(
            "fit",
            "--resume=parts",
            "--trainer.devices=1",
            "--trainer.strategy=auto",
            "--data.total_steps=280",
        )
    assert torch.load("rank0.pt")["rows"] >= held + 40 and metrics("parts")[-1]["updates"] == 60


@pytest.mark.parametrize("name", agent_names(("IC3Net-uneven",), SETUPS))
def test_games_rollouts_and_data_sets_stay_in_step_and_resume_exactly(name):
    write_cartpole_data()
    midway = json.dumps({"class_path": "probes.SaveAt", "init_args": {"update": 7, "name": "midway.ckpt"}})
    on_two_ranks("fit", *SETUPS[name], *TWO, f"--trainer.callbacks+={midway}", "--run_dir=whole")
    whole = ranks()[0]["weights"]
    err = on_two_ranks("fit", "--ckpt_path=whole/checkpoints/midway.ckpt", "--run_dir=parts")
    dumps = ranks()
    assert "not exact" not in err and metrics("parts")[-1] == pytest.approx(metrics("whole")[-1])
    torch.testing.assert_close(dumps[0]["weights"], whole, rtol=0, atol=0)
    assert name != "CQL" or not torch.equal(dumps[0]["starts"], dumps[1]["starts"])


@pytest.mark.exhaustive
def test_two_torchrun_nodes_take_over_a_run_of_one_process():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=80", "--model.encoder=probes.NormEncoder")
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    flags = ["--resume=run", "--data.total_steps=240", *TWO, "--trainer.devices=1", "--trainer.num_nodes=2"]

    def node(rank):
        return started(
            "-m",
            "lit_rl",
            "fit",
            *flags,
            program=[*launcher, "--local_addr=127.0.0.1", f"--node_rank={rank}"],
        )

    with node(0) as first, node(1) as second:
        errors = [process.communicate(timeout=240)[1] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), errors
    assert "had 1 rank(s)" in errors[0] and metrics("run")[-1]["env_steps"] == 240
    ranks()


@pytest.mark.exhaustive
def test_two_ranks_solve_cartpole():
    halved = ["--data.num_envs=4", "--data.batch_size=64", "--trainer.accelerator=cpu"]
    finish("fit", "--config=cartpole/qrdqn", *TWO, *halved, "--run_dir=run", timeout=600)
    assert json.loads(succeed("evaluate", "run", "--json"))["return_mean"] >= 475
