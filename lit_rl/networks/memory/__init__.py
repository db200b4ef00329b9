"""What a policy remembers of its episode. Importing a kind of memory makes its `cell` known to `Recurrence`."""

from lit_rl.networks.memory import attention, rnn

__all__ = ["attention", "rnn"]
