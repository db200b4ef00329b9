"""What has ended a run before its last step. A rule that did so still holds when the run is resumed."""

from typing import NamedTuple

import lightning as L
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, LambdaCallback, Timer
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason
from lit_rl.callbacks.batching import has_run_out
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.loop import SCORED_AT

from lit_rl.backend.lightning_internals import callback_list, callbacks_of
from lit_rl.backend.promises import promises
from lit_rl.data.base import run_data
from lit_rl.runs.layout import SCORE
from lit_rl.runs.record import Ending


class End(NamedTuple):
    """How a run has ended."""

    ending: Ending
    cause: str | None = None  # None if it had all its steps
    way_on: str = ""  # what a resume must change to train further


BY_CALLBACK = End(Ending.FINISHED, "a callback set trainer.should_stop", "Change or drop that callback")


def met_goal(trainer: L.Trainer) -> End | None:
    """The end that the run has come to, judged by the present options: its length, its goal, or EarlyStopping."""
    clock = run_data(trainer).clock
    if clock.finished:
        return End(Ending.FINISHED, None, f"Ask for more than {clock.now:,} {clock.noun}")
    metrics = trainer.callback_metrics
    if SCORED_AT in metrics and metrics[SCORED_AT] == clock.now:
        for evaluation in callbacks_of(trainer, Evaluation):
            goal = evaluation.stop_at_return
            if goal is not None and metrics[SCORE] >= goal:
                return End(Ending.FINISHED, f"it reached stop_at_return={goal:g}", "Raise or drop stop_at_return")
    for rule in callbacks_of(trainer, EarlyStopping):
        end = _early_stop(rule, trainer)
        if end is not None:
            return end
    return None


def met_limit(trainer: L.Trainer) -> End | None:
    """The limit of the Trainer that the run has reached, if any."""
    if 0 <= trainer.max_steps <= trainer.global_step:
        return End(Ending.FINISHED, f"it reached max_steps={trainer.max_steps}")
    if trainer.max_epochs is not None and 0 <= trainer.max_epochs <= trainer.current_epoch:
        return End(Ending.FINISHED, f"it reached max_epochs={trainer.max_epochs}")
    if any(map(has_run_out, callbacks_of(trainer, Timer))):
        return End(Ending.STOPPED, "max_time has passed")
    return None


def users_callbacks(trainer: L.Trainer) -> list[L.Callback]:
    """The callbacks whose rules only their authors know."""
    return [callback for callback in callback_list(trainer) if not _has_known_effects(type(callback))]


def _has_known_effects(cls: type[L.Callback]) -> bool:
    is_stock = getattr(L.pytorch.callbacks, cls.__name__, None) is cls and cls is not LambdaCallback
    return is_stock or issubclass(cls, Checkpoint) or promises(cls, "has_known_effects")


def describe_rule(callback: L.Callback) -> str:
    """Its class and the numbers that it holds, among which its goal would be."""
    numbers = {name: value for name, value in vars(callback).items() if isinstance(value, int | float)}
    return f"{type(callback).__qualname__}{numbers}"


def _early_stop(rule: EarlyStopping, trainer: L.Trainer) -> End | None:
    """Whether what made it stop the run holds under its present options."""
    reason = rule.stopping_reason
    value = trainer.callback_metrics.get(rule.monitor)
    if reason == EarlyStoppingReason.NOT_STOPPED or value is None:
        return None
    better = rule.monitor_op
    if reason == EarlyStoppingReason.PATIENCE_EXHAUSTED:
        ending = Ending.FINISHED
        option = "patience"
        holds = rule.wait_count >= rule.patience
    elif reason == EarlyStoppingReason.STOPPING_THRESHOLD:
        ending = Ending.FINISHED
        option = "stopping_threshold"
        holds = rule.stopping_threshold is not None and better(value, rule.stopping_threshold)
    elif reason == EarlyStoppingReason.DIVERGENCE_THRESHOLD:
        ending = Ending.FAILED
        option = "divergence_threshold"
        holds = rule.divergence_threshold is not None and better(-value, -rule.divergence_threshold)
    else:
        ending = Ending.FAILED
        option = "check_finite"
        holds = rule.check_finite and not value.isfinite()
    if not holds:
        return None
    cause = f"EarlyStopping on {rule.monitor} met {option}={getattr(rule, option)}"
    return End(ending, cause, f"Change its {option}, or drop it,")
