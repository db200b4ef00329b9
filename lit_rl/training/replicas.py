"""The ranks' copies of an agent under DDP. The learner averages their gradients, so they only have to start alike."""

import contextlib
import functools

import lightning as L
from lightning.pytorch.strategies import DDPStrategy

from lit_rl.backend.distributed import broadcast_, gather
from lit_rl.backend.lightning_internals import has_communication_hook
from lit_rl.errors import ConfigError


def leave_unwrapped(strategy: DDPStrategy, undo: contextlib.ExitStack) -> None:
    """Until `undo` is closed, the strategy hands out the first rank's weights in place of wrapping the agent.

    The wrapper would tie the parameters to a side stream, where a CUDA graph cannot record their gradients.
    """
    if has_communication_hook(strategy):
        raise ConfigError("ddp_comm_hook would not be called, as an agent averages its own gradients. Leave it out.")
    vars(strategy)["configure_ddp"] = functools.partial(_share_weights, strategy)
    undo.callback(vars(strategy).pop, "configure_ddp", None)


def _share_weights(strategy: DDPStrategy) -> None:
    agent = strategy.lightning_module
    assert isinstance(agent, L.LightningModule)
    tensors = {**dict(agent.named_parameters()), **dict(agent.named_buffers())}
    layouts = gather({name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()})
    for rank, layout in enumerate(layouts):
        differences = layout.items() ^ layouts[0].items()
        if differences:
            name = min(name for name, _ in differences)
            raise ConfigError(f"The networks of ranks 0 and {rank} differ in {name}. Give all the same options.")
    broadcast_([tensors[name].detach() for name in layouts[0]])
