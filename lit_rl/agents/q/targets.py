"""Munchausen has moved to `terms`."""

from lit_rl.agents.q.terms import Munchausen as Munchausen
