"""Opening and finishing a W&B run, so that neither its server nor its service process can hold up or end ours."""

import contextlib
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from lightning.pytorch.loggers import WandbLogger

from lit_rl.backend.wandb_internals import finish_directly, init_arguments, start_run
from lit_rl.errors import ConfigError

if TYPE_CHECKING:
    from wandb import Run

TIMEOUT_VARIABLE = "WANDB_FINISH_TIMEOUT"
SERVICE = "wandb-core"  # the client's child process, which writes the logs and talks to the server


def open_run(logger: WandbLogger, overrides: dict[str, object], finish_seconds: float) -> "Run":
    """Start a logger's run, with `overrides` for its arguments. It is offline if the server does not take it."""
    import wandb

    settings = init_arguments(logger).get("settings") or {}
    if isinstance(settings, dict):
        settings = wandb.Settings(**settings)
    settings = settings.clone()
    settings.finish_timeout_raises = True
    if not settings.finish_timeout and TIMEOUT_VARIABLE not in os.environ:
        settings.finish_timeout = finish_seconds
    overrides = {**overrides, "settings": settings}
    try:
        return start_run(logger, overrides)
    except wandb.errors.UsageError as error:
        raise ConfigError(f"W&B cannot start its run: {error}") from error
    except wandb.errors.CommError as error:
        cause = " ".join(str(error).split())
    drop_service()  # which holds on to the id of a run that did not start
    run = start_run(logger, {**overrides, "mode": "offline"})
    say(f"W&B's server did not take the run, so it is offline ({cause}). Upload it with: {sync_command(run)}")
    return run


def finish_run(run: "Run", exit_code: int, *, preempted: bool, finish_seconds: float) -> None:
    """Send the rest of a run, or say how to. It raises only if the service has ended."""
    if preempted:
        run.mark_preempting()
    try:
        with _time_limit(run, finish_seconds):
            finish_directly(run, exit_code)
    except TimeoutError:
        say(f"W&B's server has not got all of the run. It is on disk; upload it with: {sync_command(run)}")


def drop_service() -> None:
    """End the client's service, whatever its state. The next run starts a new one."""
    import wandb

    services = _services()
    with contextlib.suppress(ConnectionError, SystemExit):
        wandb.teardown()
    wandb.run = None  # or a logger would take it up again
    _, alive = psutil.wait_procs(services, timeout=5)  # one that got a signal sends its last words
    _kill(alive)


def sync_command(run: "Run") -> str:
    return f"wandb sync --include-online {shlex.quote(str(Path(run.sync_dir)))}"


def say(message: str) -> None:
    print(message, file=sys.stderr)


@contextlib.contextmanager
def _time_limit(run: "Run", seconds: float) -> Iterator[None]:
    """A run that the user's code opened waits for its server for ever, and cannot be given a timeout afterwards."""
    if run.offline or run.settings.finish_timeout or TIMEOUT_VARIABLE in os.environ:
        yield
        return
    expired = threading.Event()

    def give_up() -> None:
        expired.set()
        _kill(_services())

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    except Exception as error:
        if not expired.is_set():
            raise
        drop_service()
        raise TimeoutError from error
    finally:
        timer.cancel()


def _services() -> list[psutil.Process]:
    services = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.name().startswith(SERVICE):
                services.append(child)
    return services


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
