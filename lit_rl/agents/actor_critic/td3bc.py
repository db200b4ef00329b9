"""TD3 that stays near its data."""

import dataclasses
from typing import Any

from lit_rl.agents.actor_critic.td3 import TD3
from lit_rl.errors import check_number
from lit_rl.functional import weighted_mean
from lit_rl.types.batches import Transition, demonstration_weights
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss


class TD3BC(TD3):
    """TD3 whose actor also clones the data's actions (Fujimoto and Gu, 2021).

        actor   (μ(s) − a)² − α · Q₁(s, μ(s)) / mean|Q₁|

    Online it clones the demonstrations, or without any the replay.
    """

    pure = True
    usual_data = "OfflineDataModule"

    def __init__(self, q_weight: float = 2.5, **kwargs: Any) -> None:
        """Further options are those of `TD3`.

        Args:
            q_weight: The paper's α, the weight of the normalised value in the actor's loss. Cloning has weight 1.
        """
        super().__init__(**kwargs)
        self.q_weight = check_number("q_weight", q_weight, "[0, inf)")

    def data_needs(self) -> Needs:
        return dataclasses.replace(super().data_needs(), clones_actions=True)

    def actor_loss(self, batch: Transition) -> Loss:
        actions, values, penalty = self.judge_actor(batch)
        value_size = weighted_mean(values.detach().abs(), batch.weight).clamp(min=1e-8)
        errors = (actions - self.scale.to_unit(batch.action)).square().mean(-1)  # [B]
        cloning_loss = weighted_mean(errors, demonstration_weights(batch.weight, batch.demonstrated))
        total = cloning_loss + penalty - self.q_weight * weighted_mean(values, batch.weight) / value_size
        return Loss(total, stats={"cloning_loss": cloning_loss.detach()})
