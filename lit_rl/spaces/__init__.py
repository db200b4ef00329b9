"""Gymnasium spaces as plain data, and their values as flat arrays."""

from lit_rl.spaces.actions import ActionLayout
from lit_rl.spaces.agent_spaces import CRITIC, TASK, Group, Spaces
from lit_rl.spaces.observations import ObservationLayout

__all__ = ["CRITIC", "TASK", "ActionLayout", "Group", "ObservationLayout", "Spaces"]
