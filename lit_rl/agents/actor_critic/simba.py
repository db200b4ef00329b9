"""SAC for hard control."""

from collections.abc import Sequence
from typing import Any

from lit_rl.agents.actor_critic.sac import SAC
from lit_rl.networks.heads import CategoricalHead, ReturnHead


class SimbaV2(SAC):
    """SAC with categorical critics, on networks whose features and weights have unit length (Lee et al., 2025)."""

    def __init__(
        self,
        head: ReturnHead = CategoricalHead(atoms=101),
        hidden_sizes: Sequence[int] = (128,),
        lr: float = 1e-3,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `SAC`.

        Args:
            head: How the critics represent returns.
            hidden_sizes: The widths of the blocks of the actor and of each critic, which are all equal.
            lr: The learning rate at the start.
        """
        super().__init__(head=head, hidden_sizes=hidden_sizes, spherical=True, lr=lr, **kwargs)
