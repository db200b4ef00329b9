"""Encoders, memory, critics, policies and return heads. The exports are building blocks for agents of your own."""

from lit_rl.networks.actors import ActionScale
from lit_rl.networks.layers import MLP

__all__ = ["MLP", "ActionScale"]
