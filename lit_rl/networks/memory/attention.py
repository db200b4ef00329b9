"""Self-attention over an episode's last steps as a memory."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.devices import in_float32
from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError
from lit_rl.networks.memory.base import Caches, History, TensorState
from lit_rl.networks.memory.recurrence import Cell, Recurrence, StateLayout

KEYS = "keys"
VALUES = "values"
AGE = "age"  # how many steps of the cache belong to the present episode

HIDDEN = -1e9  # the logit of a step that may not be read. Its weight is exactly 0, and no gradient is NaN.
LAG_GAIN = 10.0  # Adam moves a weight by about lr an update, which is too slow for a logit
EXPANSION = 2
STEPS_AT_A_TIME = 8192


class Block(Module):
    """A pre-norm transformer block. Each head has a learned bias for each lag, and knows no other positions."""

    def __init__(self, size: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads = heads
        self.window = window
        self.norm = nn.LayerNorm(size)
        self.query = nn.Linear(size, size)
        self.key_and_value = nn.Linear(size, 2 * size)
        self.lag_bias = nn.Parameter(torch.zeros(heads, window))
        self.merge = nn.Linear(size, size)
        self.dense = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, EXPANSION * size), nn.ReLU(), nn.Linear(EXPANSION * size, size)
        )

    def forward(
        self, x: Tensor, age: Tensor, cache: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs `[B, T, size]` of the last T steps, and the keys and values `[B, heads, S, width]` of all.

        Args:
            x: `[B, T or more, size]`.
            age: `[B, T]`, how many earlier steps each may read, at most `window − 1`.
            cache: The keys and values of the steps before `x`.
        """
        steps = age.shape[1]
        normed = self.norm(x)
        queries = self._by_head(self.query(normed[:, -steps:]))
        keys, values = map(self._by_head, self.key_and_value(normed).chunk(2, -1))
        if cache is not None:
            keys = torch.cat([cache[0], keys], 2)
            values = torch.cat([cache[1], values], 2)

        times = torch.arange(keys.shape[2], device=x.device)
        lag = times[-steps:, None] - times  # [T, S]
        readable = (lag >= 0) & (lag <= age[:, None, :, None])  # [B, 1, T, S]
        bias = LAG_GAIN * self.lag_bias.index_select(1, lag.clamp(0, self.window - 1).flatten())
        logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT + bias.unflatten(1, lag.shape)
        read = F.softmax(torch.where(readable, logits, HIDDEN), -1) @ values

        x = x[:, -steps:] + self.merge(read.transpose(1, 2).flatten(2))
        return x + self.dense(x), keys, values

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Attention(Cell, name="attention"):
    """Transformer blocks, each of which reads the last `window` steps of the block below within the episode.

    Acting caches keys and values, `[B, layers, heads, window − 1, width]`. Learning works them out from the context.
    """

    pure = True
    ignores_mode = True

    @classmethod
    def layout(cls, options: Recurrence) -> StateLayout:
        width, rest = divmod(int(options.hidden_size), int(options.heads))
        if rest:
            raise ConfigError(
                f"recurrence.hidden_size={options.hidden_size} must be a multiple of recurrence.heads={options.heads}."
            )
        layers = int(options.layers)
        reach = int(options.window) - 1
        cache = (layers, int(options.heads), reach, width)
        return StateLayout(per_step={AGE: (1,)}, cached={KEYS: cache, VALUES: cache}, context=layers * reach)

    def make_layers(self) -> None:
        heads = int(self.options.heads)
        window = int(self.options.window)
        self.reach = window - 1
        self.blocks = nn.ModuleList(Block(self.size, heads, window) for _ in range(int(self.options.layers)))
        self.norm = nn.LayerNorm(self.size)

    def step(self, features: Tensor, state: TensorState) -> tuple[Tensor, TensorState]:
        x = self.inputs(features, state).unsqueeze(1)
        kept_keys = []
        kept_values = []
        with in_float32(x.device):
            for layer, block in enumerate(self.blocks):
                x, keys, values = block(x, state[AGE], (state[KEYS][:, layer], state[VALUES][:, layer]))
                kept_keys.append(keys[:, :, 1:])
                kept_values.append(values[:, :, 1:])
        cache = {KEYS: torch.stack(kept_keys, 1), VALUES: torch.stack(kept_values, 1)}
        return self.norm(x.squeeze(1)), {**state, **cache, AGE: (state[AGE] + 1).clamp(max=self.reach)}

    def unroll(self, features: Tensor, history: History, *, time_first: bool = False) -> Tensor:
        x = self.inputs(features, history.state, time_first=time_first)
        if time_first:
            x = x.transpose(0, 1)
        x, _, _ = self._run(x, self._ages(x, history), history.context)
        return self.norm(x.transpose(0, 1) if time_first else x)

    def caches(self, features: Tensor, history: History) -> Caches:
        x = self.inputs(features, history.state)
        ages = self._ages(x, history)
        rows = max(STEPS_AT_A_TIME // x.shape[1], 1)
        parts: dict[str, list[Tensor]] = {KEYS: [], VALUES: []}
        for part, part_ages in zip(x.split(rows), ages.split(rows), strict=True):
            _, keys, values = self._run(part, part_ages, history.context)
            needed = self.reach + x.shape[1] - history.context
            parts[KEYS].append(torch.stack([layer[:, :, -needed:] for layer in keys], 1))
            parts[VALUES].append(torch.stack([layer[:, :, -needed:] for layer in values], 1))
        # Views `[B, T + 1, layers, heads, window − 1, width]`, in which no step is copied until it is asked for.
        windows = {
            name: torch.cat(entries).unfold(3, self.reach, 1).permute(0, 3, 1, 2, 5, 4)
            for name, entries in parts.items()
        }
        return lambda sequences, times: {name: view[sequences, times] for name, view in windows.items()}

    def _run(self, x: Tensor, ages: Tensor, context: int) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The outputs after the `context`, and each block's keys and values. A block skips what none above reads."""
        all_keys = []
        all_values = []
        with in_float32(x.device):
            for layer, block in enumerate(self.blocks):
                blocks_above = len(self.blocks) - 1 - layer
                first = max(context - blocks_above * self.reach, 0)
                x, keys, values = block(x, ages[:, first:])
                all_keys.append(keys)
                all_values.append(values)
        return x, all_keys, all_values

    def _ages(self, x: Tensor, history: History) -> Tensor:
        """`[B, C + T]`, how many earlier steps each step of `x` may read."""
        if history.real_context is None:
            return history.state[AGE].squeeze(-1)
        first_real = history.context - history.real_context.unsqueeze(1)
        return (torch.arange(x.shape[1], device=x.device) - first_real).clamp(0, self.reach)
