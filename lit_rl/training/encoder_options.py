"""An agent's options for reading observations, and the modules that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import nn

from lit_rl.networks.encoders import CriticReader, is_built_in, pretrained_in
from lit_rl.networks.images import Cameras
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.pretrained import Backbone, Pretrained
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.options.recipes import Recipe
from lit_rl.spaces import Spaces

if TYPE_CHECKING:
    EncoderSource = Recipe | nn.Module | Pretrained
else:
    EncoderSource = Recipe


@dataclass(frozen=True)
class EncoderOptions:
    """The agent's options of these names. `source` is its `encoder`."""

    source: EncoderSource
    normalize_obs: bool
    embedding_size: int | None
    split_views: bool

    @property
    def pretrained(self) -> Pretrained | None:
        return pretrained_in(self.source)

    def make_backbone(self, saved: str | None) -> Backbone | None:
        """The pretrained model, if there is one. With a `saved` description, its weights are not fetched."""
        options = self.pretrained
        if options is None:
            return None
        # Its random start is overwritten, and takes other draws when it comes from a checkpoint.
        with keeping_global_generators():
            return Backbone(options, saved)

    def make_inputs(self, spaces: Spaces, left_out: Sequence[str], backbone: Backbone | None) -> Inputs:
        """What prepares observations for the encoder. A user's encoder gets all discrete values one-hot."""
        is_ours = is_built_in(self.source)
        return Inputs(
            spaces.seen,
            normalize=self.normalize_obs,
            embedding_size=self.embedding_size if is_ours or backbone is not None else None,
            left_out=left_out,
            cameras=Cameras(spaces.resizes, spaces.frame_stack, split_views=self.split_views and is_ours),
            backbone=backbone if backbone is not None and backbone.options.frozen else None,
        )

    def make_critic_reader(self, spaces: Spaces) -> CriticReader:
        """What gives the features of `spaces.critic`, which only a critic reads."""
        assert spaces.critic is not None
        return CriticReader(spaces.critic, normalize=self.normalize_obs, embedding_size=self.embedding_size)
