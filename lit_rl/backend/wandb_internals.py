"""Every private use of wandb and of Lightning's WandbLogger. The tests of online runs need each to work."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from lightning.pytorch.loggers import WandbLogger

if TYPE_CHECKING:
    from wandb import Run


def init_arguments(logger: WandbLogger) -> Mapping[str, Any]:
    """What the logger passes to `wandb.init`."""
    return logger._wandb_init


def logged_name(logger: WandbLogger, metric: str) -> str:
    """A metric's name with the logger's prefix."""
    if logger._prefix:
        return f"{logger._prefix}{logger.LOGGER_JOIN_CHAR}{metric}"
    return metric


def started_run(logger: WandbLogger) -> "Run | None":
    """The logger's run, without starting one."""
    return logger._experiment


def set_experiment(logger: WandbLogger, experiment: object) -> None:
    """Make `logger.experiment` return this. With None it starts a run again."""
    vars(logger)["_experiment"] = experiment


def start_run(logger: WandbLogger, overrides: Mapping[str, object]) -> "Run":
    """Have the logger start a run with some other arguments. The logger itself stays as it was."""
    arguments = logger._wandb_init
    experiment = logger._experiment
    logger._wandb_init = {**arguments, **overrides}
    if logger._wandb_init.get("anonymous") is None:  # wandb warns of any value
        logger._wandb_init.pop("anonymous", None)
    logger._experiment = None
    try:
        return cast("Run", logger.experiment)
    finally:
        logger._wandb_init = arguments
        logger._experiment = experiment


def replace_finish(run: "Run", finish: Callable[[int | None], None]) -> None:
    """Take over `wandb.finish()`, `run.finish()` and the end of `with run:`. `finish` gets their `exit_code`."""
    vars(run)["_finish"] = finish


def finish_directly(run: "Run", exit_code: int) -> None:
    """Finish a run as wandb does, past `replace_finish`."""
    vars(run).pop("_finish", None)
    run.finish(exit_code=exit_code)
