"""A run from Python in the form of a config, by which `compare` tells its setting."""

import lightning as L
from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging
from lit_rl.callbacks.curriculum import AddRateCurriculum
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.self_play import SelfPlay
from lit_rl.callbacks.stop_rules import users_callbacks
from lit_rl.callbacks.targets import TargetUpdate

from lit_rl.backend.lightning_internals import averaging_options, callback_list, callbacks_of
from lit_rl.data.base import run_data
from lit_rl.data.online import OnlineData
from lit_rl.runs.layout import FROM_PYTHON, PYTHON_CALLBACKS
from lit_rl.runs.options.fingerprints import fingerprint, with_fingerprints
from lit_rl.runs.options.recipes import class_path, defaults_of
from lit_rl.runs.options.typed_values import UNSAVED
from lit_rl.types.protocols import as_agent

SEED_LIMIT = 2**32  # of `seed_everything`


class PythonConfig:
    """It is made before the run, in which a function or a callback may change what it holds."""

    def __init__(self, trainer: L.Trainer, checkpoint: dict[str, object] | None) -> None:
        """`checkpoint` has the options of the run's RunCheckpoint."""
        agent = as_agent(trainer.lightning_module, trainer)
        self._data = run_data(trainer)
        self._data_options = {name: with_fingerprints(value) for name, value in self._data.arguments.items()}
        self._sections: dict[str, object] = {
            "model": {"class_path": class_path(type(agent)), "init_args": with_fingerprints(agent.arguments)},
            "data": self._data_options,
            "evaluation": _evaluation_options(trainer),
            "trainer": _trainer_options(trainer),
        }
        if checkpoint is not None:
            self._sections["checkpoint"] = checkpoint
        callbacks = _shaping_callbacks(trainer)
        if callbacks:
            self._sections[PYTHON_CALLBACKS] = callbacks

    def completed(self) -> dict[str, object]:
        """With what is known once the DataModule is set up."""
        env = self._data_options.get("env")
        if isinstance(self._data, OnlineData) and isinstance(env, dict) and UNSAVED in env:
            env[UNSAVED] = self._data.envs.title or self._data.envs.name  # every lambda has the same name
        if self._data.seed < SEED_LIMIT:
            return {FROM_PYTHON: True, "seed_everything": self._data.seed, **self._sections}
        self._data_options["seed"] = self._data.seed  # what torch draws for a script that sets none
        return {FROM_PYTHON: True, **self._sections}


def _evaluation_options(trainer: L.Trainer) -> object:
    options = defaults_of(Evaluation)
    for evaluation in callbacks_of(trainer, Evaluation)[:1]:
        options = {name: getattr(evaluation, name) for name in options}
    return with_fingerprints({**options, "opponents": options["opponents"] or None})


def _shaping_callbacks(trainer: L.Trainer) -> list[str]:
    """Those that may change what is learned, and a DataModule of the user's.

    Of the user's own only the class counts, as it may hold a seed.
    """
    names = []
    data_class = type(run_data(trainer))
    if not class_path(data_class).startswith("lit_rl."):
        names.append(data_class.__name__)
    users = users_callbacks(trainer)
    for callback in callback_list(trainer):
        name = type(callback).__name__
        if isinstance(callback, WeightAveraging):
            names.append(f"{name} #{fingerprint(averaging_options(callback))}")
        elif isinstance(callback, EarlyStopping):
            names.append(f"{name}(monitor={callback.monitor}, patience={callback.patience})")
        elif isinstance(callback, TargetUpdate | SelfPlay | AddRateCurriculum):
            options = [f"{key}={getattr(callback, key, None)}" for key in defaults_of(type(callback))]
            names.append(f"{name}({', '.join(options)})")
        elif callback in users:
            names.append(name)
    return sorted(names)


def _trainer_options(trainer: L.Trainer) -> dict[str, object]:
    """Those that change what is learned or logged."""
    options: dict[str, object] = {"max_epochs": trainer.max_epochs, "devices": trainer.num_devices}
    options["log_every_n_steps"] = vars(trainer)["log_every_n_steps"]
    if trainer.gradient_clip_val:
        options["gradient_clip_val"] = trainer.gradient_clip_val
    if trainer.num_nodes != 1:
        options["num_nodes"] = trainer.num_nodes
    if trainer.max_steps != -1:
        options["max_steps"] = trainer.max_steps
    if trainer.precision != "32-true":
        options["precision"] = trainer.precision
    return options
