"""Recurrent networks as memories."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.backend.devices import in_float32
from lit_rl.backend.torch_internals import is_being_traced
from lit_rl.errors import ConfigError
from lit_rl.networks.memory.base import History, TensorState
from lit_rl.networks.memory.recurrence import Cell, Recurrence, StateLayout

MIN_FUSED_STEPS = 4  # for each call of the fused kernel on average, or setting it up costs more than it saves


class RNN(Cell):
    """A recurrent network whose input is added to its output. Each entry of its state is `[B, layers, size]`."""

    pure = True
    ignores_mode = True
    network: type[nn.LSTM | nn.GRU]

    @classmethod
    def layout(cls, options: Recurrence) -> StateLayout:
        for name in ("window", "heads"):
            if getattr(options, name) != getattr(Recurrence, name):
                raise ConfigError(f"recurrence.{name} is for attention, and the cell is {options.cell}. Drop it.")
        return StateLayout(stored=dict.fromkeys(cls.stored, (int(options.layers), int(options.hidden_size))))

    def make_layers(self) -> None:
        self.rnn = self.network(self.size, self.size, int(self.options.layers))

    def step(self, features: Tensor, state: TensorState) -> tuple[Tensor, TensorState]:
        output, hidden = self._one_step(self.inputs(features, state), state)
        return output, {**state, **hidden}

    def unroll(self, features: Tensor, history: History, *, time_first: bool = False) -> Tensor:
        inputs = self.inputs(features, history.state, time_first=time_first)
        if not time_first:
            inputs = inputs.transpose(0, 1)
        hidden = {name: history.state[name] for name in self.stored if name in history.state}
        if history.context:
            hidden = self._burn_in(inputs, hidden, history)
            inputs = inputs[history.context :]
        if history.ended is None:
            outputs, _ = self._fused(inputs, hidden)
            return outputs if time_first else outputs.transpose(0, 1)
        outputs = self._across_episodes(inputs, hidden, history.ended[:, history.context :])
        return outputs.transpose(0, 1) if time_first else outputs

    @torch.no_grad()
    def _burn_in(self, inputs: Tensor, hidden: TensorState, history: History) -> TensorState:
        """The state after the context. Where an episode's start cuts that short, a whole number of strides is left."""
        assert history.real_context is not None
        bounds = sorted({0, *range(history.context, 0, -self.options.stride_or_default())})
        for start, end in itertools.pairwise(bounds):
            _, after = self._fused(inputs[start:end], hidden)
            is_real = (history.real_context >= history.context - start).view(-1, 1, 1)
            hidden = {name: torch.where(is_real, after[name], hidden.get(name, 0.0)) for name in after}
        return hidden

    def _across_episodes(self, inputs: Tensor, hidden: TensorState, ended: Tensor) -> Tensor:
        """The outputs `[B, T, size]` for `inputs [T, B, size]`. The state is cleared after each step that `ended`."""
        outputs = []
        sizes = _unbroken_stretches(ended)
        if sizes:
            for stretch, ends in zip(inputs.split(sizes), ended.split(sizes, 1), strict=True):
                output, hidden = self._fused(stretch, hidden)
                hidden = _cleared(hidden, ends[:, -1])
                outputs.append(output)
            return torch.cat(outputs).transpose(0, 1)
        for step, ends in zip(inputs.transpose(0, 1).unbind(1), ended.unbind(1), strict=True):
            output, hidden = self._one_step(step, hidden)
            hidden = _cleared(hidden, ends)
            outputs.append(output)
        return torch.stack(outputs, 1)

    def _fused(self, inputs: Tensor, hidden: TensorState) -> tuple[Tensor, TensorState]:
        """The outputs for `inputs [T, B, size]` by one kernel, and the last state. An empty state means zeros."""
        start: Any = None
        if hidden:
            start = tuple(hidden[name].transpose(0, 1).contiguous() for name in self.stored)
            if len(start) == 1:
                (start,) = start
        with in_float32(inputs.device):
            outputs, end = self.rnn(inputs, start)
        if not isinstance(end, tuple):
            end = (end,)
        return inputs + outputs, {name: last.transpose(0, 1) for name, last in zip(self.stored, end, strict=True)}

    def _one_step(self, inputs: Tensor, hidden: TensorState) -> tuple[Tensor, TensorState]:
        """The same for `inputs [B, size]`, where setting that kernel up would cost more than it saves."""
        x = inputs
        layers = []
        with in_float32(inputs.device):
            for layer, weights in enumerate(self.rnn.all_weights):
                layers.append(self._layer(x, [hidden[name][:, layer] for name in self.stored], weights))
                x = layers[-1][0]
        return inputs + x, {name: torch.stack(new, 1) for name, *new in zip(self.stored, *layers, strict=True)}

    def _layer(self, x: Tensor, state: list[Tensor], weights: list[nn.Parameter]) -> tuple[Tensor, ...]:
        """One layer's next state, whose first entry is its output."""
        raise NotImplementedError


class LSTM(RNN, name="lstm"):
    pure = True
    ignores_mode = True
    network = nn.LSTM
    stored = ("hidden", "cell")

    def _layer(self, x: Tensor, state: list[Tensor], weights: list[nn.Parameter]) -> tuple[Tensor, ...]:
        return torch.lstm_cell(x, state, *weights)


class GRU(RNN, name="gru"):
    pure = True
    ignores_mode = True
    network = nn.GRU
    stored = ("hidden",)

    def _layer(self, x: Tensor, state: list[Tensor], weights: list[nn.Parameter]) -> tuple[Tensor, ...]:
        return (torch.gru_cell(x, state[0], *weights),)


def _unbroken_stretches(ended: Tensor) -> list[int]:
    """The lengths between the times at which any row of `ended [B, T]` ends, or none if stepping is better.

    A device would have to wait for them, and a traced graph cannot depend on them.
    """
    if not ended.is_cpu or is_being_traced():
        return []
    length = ended.shape[1]
    cuts = (ended[:, :-1].any(0).nonzero()[:, 0] + 1).tolist()
    sizes = [end - start for start, end in itertools.pairwise([0, *cuts, length])]
    return sizes if length >= MIN_FUSED_STEPS * len(sizes) else []


def _cleared(hidden: TensorState, rows: Tensor) -> TensorState:
    return {name: tensor.masked_fill(rows.view(-1, 1, 1), 0) for name, tensor in hidden.items()}
