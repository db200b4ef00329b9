"""What the tests of W&B run in processes of their own."""

import atexit
import os
import signal
import time
from pathlib import Path

import lightning as L
import psutil
import wandb
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks import Evaluation, wandb_run

import lit_rl


class Pause(L.Callback):
    """Before each of some updates it makes the file `at-N`, and waits for the test to make `go-N`."""

    def __init__(self, updates: list[int]):
        self.updates = updates

    def on_train_batch_start(self, trainer, *_):
        update = trainer.global_step + 1
        if update not in self.updates:
            return
        Path(f"at-{update}").touch()
        while not Path(f"go-{update}").exists():
            time.sleep(0.01)


class SignalAll(L.Callback):
    """Sends SIGTERM to its own process and to W&B's service, which it started, as a scheduler does to a job."""

    def __init__(self, update: int):
        self.update = update

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 != self.update:
            return
        (service,) = [child for child in psutil.Process().children() if child.name() == "wandb-core"]
        service.terminate()
        while service.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)


def train():
    """A user's script. The variable OPTIONS has words that vary it."""
    options = os.environ.get("OPTIONS", "").split()
    if "opens" in options:
        wandb.init(project="mine")
    if "impatient" in options:
        wandb_run.FINISH_SECONDS = 0.5
    L.seed_everything(0, verbose=False)
    agent = lit_rl.DQN(hidden_sizes=[16], gamma=0.9)
    data = lit_rl.ReplayDataModule(
        "CartPole-v1", 240, steps_per_epoch=80, warmup_steps=40, num_envs=2, batch_size=16, updates_per_step=0.25
    )
    callbacks = [Evaluation(episodes=2, video_every_epochs=0)]
    if "pauses" in options:
        callbacks.append(Pause([12, 27, 40]))
    if "fails" in options:
        callbacks.append(L.pytorch.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: 1 / 0))
    trainer = L.Trainer(
        accelerator="cpu",
        logger=WandbLogger(project="mine", prefix="rl" if "prefix" in options else ""),
        callbacks=callbacks,
        log_every_n_steps=7,
        max_epochs=-1,
        max_time={"microseconds": 1} if "max_time" in options else None,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    checkpoint = "lightning_logs/version_0/checkpoints/last.ckpt" if "resumes" in options else None
    trainer.fit(agent, data, ckpt_path=checkpoint)
    if "logs_later" in options:
        trainer.test(agent, data, verbose=False)
        wandb.log({"later": 1})
    if "finishes" in options:
        wandb.finish()
    if "leaves_block" in options:
        with wandb.run:
            wandb.log({"later": 1})


def train_and_exit():
    """A forked process would leave out the hooks that run as a script ends."""
    atexit._clear()
    try:
        train()
    finally:
        atexit._run_exitfuncs()


if __name__ == "__main__":
    train()
