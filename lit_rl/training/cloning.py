"""What the agents share that copy demonstrations, and learn no values."""

import dataclasses
from typing import Any

from lit_rl.networks.images import RandomShift
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.policies.chunks import ActionSequence
from lit_rl.runs.options.recipes import optional_part
from lit_rl.training.agent import Agent
from lit_rl.training.encoding import EncodedSteps, Encoders, encode_sequences
from lit_rl.types.batches import Batch, Trajectory
from lit_rl.types.needs import Needs


class CloningAgent(Agent):
    """An agent that ignores rewards. Beside a replay, only the demonstrated rows are copied."""

    pure = True
    usual_data = "OfflineDataModule"

    def __init__(
        self,
        augmentation: RandomShift | None = None,
        recurrence: Recurrence | None = None,
        action_sequence: ActionSequence | None = None,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            augmentation: RandomShift, for the images of training batches.
            recurrence: A memory. Data holds none, so each sequence starts from zeros before its burn-in.
            action_sequence: Plan several actions at a time.
        """
        super().__init__(**kwargs)
        self.augmentation = optional_part(augmentation, RandomShift, "augmentation")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self.action_sequence = optional_part(action_sequence, ActionSequence, "action_sequence")

    def data_needs(self) -> Needs:
        needs = Needs() if self.recurrence is None else self.recurrence.needs()
        return dataclasses.replace(
            needs,
            gamma=self.gamma,
            action_sequence=None if self.action_sequence is None else int(self.action_sequence.length),
            demonstrations=True,
            learns_values=False,
        )

    def observe(self, batch: Batch) -> None:
        self._observe_replayed(batch)

    def _add_targets(self) -> None:
        self.inputs.check_augmentation(self.augmentation)

    def _encode_sequences(self, batch: Trajectory) -> EncodedSteps:
        encoders = Encoders(self.inputs, self.encoder, None, self.acting.evaluation_mode)
        return encode_sequences(batch, encoders, self.memory, None)
