"""The tasks of IC3Net (Singh et al., 2019)."""

from lit_rl.envs.tasks.predator_prey import PredatorPrey
from lit_rl.envs.tasks.traffic_junction import TrafficJunction

__all__ = ["TASKS", "PredatorPrey", "TrafficJunction"]

TASKS = {"lit_rl/PredatorPrey-v0": PredatorPrey, "lit_rl/TrafficJunction-v0": TrafficJunction}
