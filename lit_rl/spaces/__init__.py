"""Gymnasium spaces as plain data, and their values as flat arrays."""

from lit_rl.spaces.actions import ActionLayout
from lit_rl.spaces.agent_spaces import CRITIC, Group, Spaces
from lit_rl.spaces.observations import ObservationLayout

__all__ = ["CRITIC", "ActionLayout", "Group", "ObservationLayout", "Spaces"]
