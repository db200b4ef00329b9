"""From converted observations to one feature vector a row."""

import copy
import inspect
import math
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import EvaluationMode, Module
from lit_rl.errors import ConfigError, did_you_mean
from lit_rl.networks.convolutions import CONVOLUTIONS, normalize_before_relus
from lit_rl.networks.images import Image
from lit_rl.networks.inputs import FrozenFeatures, Indices, Inputs
from lit_rl.networks.pretrained import Backbone, Pretrained, is_pretrained_recipe
from lit_rl.networks.team_input import CriticInput, TeamInput
from lit_rl.runs.options.recipes import to_factory, to_part
from lit_rl.runs.options.typed_values import UNSAVED
from lit_rl.spaces import ObservationLayout, Spaces
from lit_rl.spaces.description import AnySpace
from lit_rl.types.batches import STATE_ROWS, is_table, states_in

BUILT_IN = ("auto", "flatten", *CONVOLUTIONS)
PROJECTED_FEATURES = 64
PICTURE_SIDE = 36  # a smaller image is taken for a board or a grid
GAIN_SPREAD = 0.3  # at first: entries that share an embedding are mostly alike, and can be told apart


class Lookup(Module):
    """Features for `Indices [B, entries]`: the sum of an embedding's rows, and beside it the small entries one-hot.

    Entries may share rows, so that what is learned of a value serves it in every place. A learned gain for each entry
    tells the places apart.
    """

    def __init__(self, leaf: Indices, size: int) -> None:
        super().__init__()
        self.looked_up = leaf.looked_up
        self.one_hot_size = leaf.one_hot_size
        self.table = nn.Parameter(torch.randn(leaf.rows, size) / math.sqrt(self.looked_up))
        self.gains = nn.Parameter(1 + GAIN_SPREAD * torch.randn(self.looked_up, size)) if self.looked_up > 1 else None

    def forward(self, indices: Tensor) -> Tensor:
        rows = indices[:, : self.looked_up].flatten()
        vectors = self.table.index_select(0, rows)  # on the CPU, twice as fast to learn as `nn.Embedding`
        if self.gains is not None:
            vectors = (vectors.unflatten(0, (-1, self.looked_up)) * self.gains).sum(1)
        if not self.one_hot_size:
            return vectors
        one_hot = vectors.new_zeros(vectors.shape[0], self.one_hot_size).scatter_(1, indices[:, self.looked_up :], 1.0)
        return torch.cat([vectors, one_hot], 1)


class Views(Module):
    """Gives each view in an array of pictures its own convolutions."""

    def __init__(self, image: Image, kind: str, *, normalize: bool) -> None:
        super().__init__()
        channels, height, width = image.shape
        shape = (channels // image.views, height, width)
        self.views = nn.ModuleList(_convolutions(kind, shape, normalize=normalize) for _ in range(image.views))

    def forward(self, pictures: Tensor) -> Tensor:
        parts = pictures.chunk(len(self.views), 1)
        return torch.cat([layers(part) for layers, part in zip(self.views, parts, strict=True)], 1)


class FineTuned(Module):
    """A backbone that learns."""

    pure = False  # its library makes no such promise

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.backbone(pictures)
        return features


class LeafEncoder(Module):
    """Gives each image its own convolutions, looks indices up, and joins these features with all other leaves."""

    def __init__(self, inputs: Inputs, kind: str, *, normalize: bool = False, learning: Backbone | None = None) -> None:
        """A backbone that is `learning` reads all colour images, in place of convolutions."""
        super().__init__()
        self.fine_tuned = None if learning is None else FineTuned(learning)
        self.nested = inputs.nested
        self.by_name: dict[str, nn.Module | None] = dict.fromkeys(inputs.by_name)
        self.images = nn.ModuleList()
        self.lookups = nn.ModuleList()
        self.of_pictures: list[nn.Module] = []  # those of `images` that read no board
        for name, leaf in inputs.by_name.items():
            if isinstance(leaf, Image) and leaf.is_colour and self.fine_tuned is not None:
                self.by_name[name] = self.fine_tuned
            elif isinstance(leaf, Image) and kind != "flatten":
                if leaf.views > 1:
                    self.images.append(Views(leaf, kind, normalize=normalize))
                else:
                    self.images.append(_convolutions(kind, leaf.shape, normalize=normalize))
                self.by_name[name] = self.images[-1]
                if min(leaf.shape[1:]) >= PICTURE_SIDE:
                    self.of_pictures.append(self.images[-1])
            elif isinstance(leaf, Indices):
                assert inputs.embedding_size is not None
                self.lookups.append(Lookup(leaf, inputs.embedding_size))
                self.by_name[name] = self.lookups[-1]

    def forward(self, obs: Any) -> Tensor:
        if not self.nested:
            return _encode(self.by_name[""], obs)
        return torch.cat([_encode(module, obs[name]) for name, module in self.by_name.items()], dim=1)

    def encode_leaf(self, name: str, x: Tensor) -> Tensor:
        """The features `[B, F]` that one converted leaf contributes."""
        return _encode(self.by_name[name], x)


class ProjectingEncoder(Module):
    """Projects the many features of all images together, so that they do not drown the other leaves.

    With `projects_others`, those are projected together to the same width.
    """

    def __init__(self, leaves: LeafEncoder, inputs: Inputs, *, projects_others: bool) -> None:
        super().__init__()
        self.leaves = leaves
        self.image_names = [name for name, leaf in inputs.by_name.items() if isinstance(leaf, Image | FrozenFeatures)]
        self.other_names = [name for name in inputs.by_name if name not in self.image_names]
        example = inputs.example()
        with torch.no_grad():
            self.of_images = _projection(self._joined(example, self.image_names).shape[1])
            self.of_others: nn.Module = nn.Identity()
            if projects_others and self.other_names:
                self.of_others = _projection(self._joined(example, self.other_names).shape[1])

    def forward(self, obs: Any) -> Tensor:
        features: Tensor = self.of_images(self._joined(obs, self.image_names))
        if not self.other_names:
            return features
        return torch.cat([features, self.of_others(self._joined(obs, self.other_names))], 1)

    def _joined(self, obs: Any, names: list[str]) -> Tensor:
        if not self.leaves.nested:
            return self.leaves.encode_leaf("", obs)
        return torch.cat([self.leaves.encode_leaf(name, obs[name]) for name in names], 1)


class CriticReader(Module):
    """From what only a critic reads to `size` features a row."""

    def __init__(self, layout: ObservationLayout, *, normalize: bool, embedding_size: int | None) -> None:
        super().__init__()
        self._pack = layout.pack
        self.inputs = Inputs(layout, normalize=normalize, embedding_size=embedding_size)
        self.encoder = LeafEncoder(self.inputs, "auto")
        with torch.no_grad():
            self.size: int = self.encoder(self.inputs.example()).shape[1]

    def forward(self, critic_obs: Any) -> Tensor:
        if is_table(critic_obs):
            rows = critic_obs[STATE_ROWS]
            critic_obs = self._pack({name: leaf.index_select(0, rows) for name, leaf in states_in(critic_obs).items()})
        return self.encoder(self.inputs(critic_obs))

    def beside(self, features: Tensor, critic_obs: Any) -> CriticInput:
        """`features [B, F]` and its own. A table with fewer states than rows is read once."""
        if is_table(critic_obs):
            states = states_in(critic_obs)
            if len(next(iter(states.values()))) < len(features):
                return TeamInput(features, self(self._pack(states)), critic_obs[STATE_ROWS])
        return torch.cat([features, self(critic_obs)], -1)

    def observe(self, critic_obs: Any, counted: Tensor | None) -> None:
        """Move the normalisers towards a batch, or its `counted` rows. A table's state counts once for each row."""
        if not is_table(critic_obs):
            self.inputs.observe(critic_obs, counted)
            return
        states = states_in(critic_obs)
        rows = critic_obs[STATE_ROWS].flatten()
        weight = torch.ones(len(rows), device=rows.device) if counted is None else counted.flatten().float()
        counts = weight.new_zeros(len(next(iter(states.values())))).index_add_(0, rows, weight)
        self.inputs.observe(self._pack(states), counts)


def is_built_in(recipe: object) -> bool:
    """Whether an `encoder` is a plain name, and so no module of the user's."""
    return isinstance(recipe, str) and "." not in recipe and pretrained_in(recipe) is None


def pretrained_in(recipe: object) -> Pretrained | None:
    """The pretrained model that an `encoder` stands for, if it does. Only such a name or folder has a slash."""
    if isinstance(recipe, Pretrained):
        return recipe
    if isinstance(recipe, os.PathLike) or (isinstance(recipe, str) and ("/" in recipe or os.sep in recipe)):
        return Pretrained(os.fspath(recipe))
    if is_pretrained_recipe(recipe):
        return to_part(recipe, Pretrained, "encoder")
    return None


def make_encoder(
    recipe: Any, spaces: Spaces, inputs: Inputs, *, normalize: bool = False, backbone: Backbone | None = None
) -> tuple[nn.Module, int]:
    """The encoder, and the number of features that it gives. `normalize` applies to built-in convolutions."""
    encoder: nn.Module
    if backbone is not None:
        if not any(isinstance(part, Image) and part.is_colour for part in inputs.leaves.modules()):
            raise ConfigError(
                f"A pretrained encoder needs RGB images, but observations are {spaces.observation_space}."
            )
        learning = None if backbone.options.frozen else backbone
        leaves = LeafEncoder(inputs, "auto", normalize=normalize, learning=learning)
        encoder = ProjectingEncoder(leaves, inputs, projects_others=False)
    elif is_built_in(recipe):
        if recipe not in BUILT_IN:
            hint = did_you_mean(recipe, BUILT_IN)
            raise ConfigError(
                f"encoder must be one of {', '.join(BUILT_IN)}, a class path, or a pretrained model such as "
                f"facebook/dinov2-small.{hint}"
            )
        if recipe in CONVOLUTIONS and not inputs.has_images:
            raise ConfigError(f"encoder={recipe} needs images, but observations are {spaces.observation_space}.")
        encoder = leaves = LeafEncoder(inputs, recipe, normalize=normalize)
        if recipe == "cqnas":
            encoder = ProjectingEncoder(leaves, inputs, projects_others=True)
    else:
        encoder = _users_encoder(recipe, inputs.space)
    # One that was passed as an object may be on any device.
    device = next((tensor.device for tensor in (*encoder.parameters(), *encoder.buffers())), None)
    try:
        with torch.no_grad(), EvaluationMode(encoder.modules()):  # each part then goes back to its own mode
            features = encoder(inputs.example(device))
    except (RuntimeError, TypeError, KeyError, ValueError) as error:
        shapes = {name or "the observation": leaf.shape for name, leaf in inputs.by_name.items()}
        raise ConfigError(f"The encoder cannot take a batch of {shapes}: {error}") from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        raise ConfigError("The encoder must return a tensor of shape [batch, features]. End it with nn.Flatten.")
    return encoder, features.shape[1]


def picture_convolutions(networks: nn.Module) -> list[nn.Module]:
    """The built-in convolutions among these networks that read pictures, as opposed to boards."""
    encoders = [module for module in networks.modules() if isinstance(module, LeafEncoder)]
    return [layers for encoder in encoders for layers in encoder.of_pictures]


def frozen_copy(module: nn.Module, shared: nn.Module) -> nn.Module:
    """A copy that no optimizer trains, in evaluation mode. If the module holds `shared`, so does the copy."""
    return copy.deepcopy(module, {id(shared): shared}).requires_grad_(False).eval()


def _users_encoder(recipe: Any, space: AnySpace) -> nn.Module:
    if isinstance(recipe, nn.Module):
        return recipe
    if isinstance(recipe, dict) and UNSAVED in recipe:
        raise ConfigError(
            f"This agent's encoder ({recipe[UNSAVED]}) was passed as an object, and a checkpoint holds no code. "
            "Pass a new one in Python: lit_rl.load(path, encoder=...)."
        )
    if isinstance(recipe, Mapping) and recipe.get("class_path") in BUILT_IN:
        raise ConfigError(
            f"encoder={recipe['class_path']} takes no arguments. Set hidden_sizes, or name your own class."
        )
    make = to_factory(recipe, nn.Module, "encoder")
    wants_space = "observation_space" in inspect.signature(make).parameters
    try:
        return make(observation_space=space) if wants_space else make()
    except TypeError as error:
        raise ConfigError(f"encoder: {error}") from error


def _convolutions(kind: str, shape: tuple[int, int, int], *, normalize: bool) -> nn.Sequential:
    if kind == "auto":
        kind = "nature" if min(shape[1:]) >= PICTURE_SIDE else "grid"
    layers = CONVOLUTIONS[kind](shape[0]).append(nn.Flatten())
    if normalize:
        normalize_before_relus(layers, shape[0])
    try:
        with torch.no_grad():
            width = layers(torch.zeros(1, *shape)).shape[1]
    except RuntimeError as error:
        raise ConfigError(f"Images of {shape[1]}×{shape[2]} are too small for encoder={kind}. Use grid.") from error
    if kind == "drq":
        layers.extend(_projection(width))
    return layers


def _projection(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, PROJECTED_FEATURES), nn.LayerNorm(PROJECTED_FEATURES), nn.Tanh())


def _encode(layers: nn.Module | None, x: Tensor) -> Tensor:
    if layers is not None:
        return layers(x)
    return x if x.ndim == 2 else x.reshape(x.shape[0], -1)
