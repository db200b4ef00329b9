"""Which of our files one DQN step enters: collecting, sampling and an update.

python benchmarks/files_entered.py
"""

import sys
from pathlib import Path

import lightning as L
import lit_rl.callbacks

import lit_rl

FOLDERS = [Path(lit_rl.__file__).parent, Path(lit_rl.callbacks.__file__).parent]
FIRST_UPDATE = 20  # by then all is set up, and no row is due


class Watch(L.Callback):
    """Notes the file of each function that is called from the end of one update to the end of the next."""

    def __init__(self):
        self.files = set()

    def on_train_batch_end(self, trainer, *_):
        is_first = trainer.global_step == FIRST_UPDATE
        sys.setprofile(self.note if is_first else None)

    def note(self, frame, event, argument):
        self.files.add(Path(frame.f_code.co_filename))


def main():
    L.seed_everything(0, verbose=False)
    watch = Watch()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = L.Trainer(accelerator="cpu", max_epochs=-1, callbacks=[watch], enable_model_summary=False, **quiet)
    data = lit_rl.ReplayDataModule("CartPole-v1", 140, num_envs=1, warmup_steps=100, updates_per_step=1)
    trainer.fit(lit_rl.DQN(), data)
    ours = [path.relative_to(folder.parent) for path in watch.files for folder in FOLDERS if folder in path.parents]
    print(*sorted(set(ours)), sep="\n")
    print(f"{len(set(ours))} files")


if __name__ == "__main__":
    main()
