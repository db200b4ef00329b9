"""Agents: LightningModules that hold networks, a loss and a choice of actions."""
