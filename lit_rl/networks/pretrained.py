"""Pretrained image models from the Hugging Face Hub, or from a folder in its layout."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_rl.backend.modules import EvaluationMode, Module
from lit_rl.errors import CheckpointError, ConfigError, check_count, check_number, first_line, import_extra
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces.images import resized

# Only these are built. Other architectures can name further models or code in their configs.
ARCHITECTURES: dict[str, dict[str, bool]] = {
    "dinov2": {},
    "dinov2_with_registers": {},
    "vit": {"add_pooling_layer": False},
    "resnet": {},
    "convnext": {},
}
LONGER_SIDE = (112, 224)  # a smaller frame has too few patches, and a larger one costs more than it tells
EXAMPLES = "facebook/dinov2-small or microsoft/resnet-50"


@dataclass(frozen=True)
class Pretrained(Part):
    """An encoder that reads every colour camera with a pretrained model. Its name alone means these defaults.

    Args:
        name: Of a DINOv2, ViT, ResNet or ConvNeXt on the Hugging Face Hub, or a folder that holds one.
        frozen: Keep its weights as they are. Its features are then worked out once for each stored frame.
        size: The longer side of the pictures that it is given. By default the frames' own, kept from 112 to 224.
        grid: Its map of features is averaged into so many cells a side, which tell where things are.
        lr_scale: If it is not frozen: its share of the agent's learning rate.
    """

    name: str
    frozen: bool = True
    size: int | None = None
    grid: int = 2
    lr_scale: float = 0.01

    pure = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ConfigError(f"A pretrained encoder needs a name, such as {EXAMPLES}; got {self.name!r}.")
        if self.size is not None:
            check_count("encoder.size", self.size, minimum=16)
        check_count("encoder.grid", self.grid)
        check_number("encoder.lr_scale", self.lr_scale, "(0, inf)")


class Backbone(Module):
    """From pictures `[B, 3 × N, H, W]` in [0, 1] to `[B, N × size]` features. It always runs in evaluation mode.

    Attributes:
        description: JSON of all but the weights, from which a checkpoint builds it again without the Hub.
    """

    sealed = True
    mean: Tensor
    std: Tensor

    def __init__(self, options: Pretrained, description: str | None) -> None:
        """With a checkpoint's `description` it gets random weights, which the saved ones are to replace."""
        super().__init__()
        transformers = import_extra("transformers", f"The encoder {options.name}", "pretrained")
        with _explaining(options.name, transformers):
            stated = _describe(options.name, transformers) if description is None else json.loads(description)
            self.model = _model(stated, transformers, with_weights=description is None)
        self.description = json.dumps({**stated, "size": options.size})
        self.options = options
        self.lr_scale = 1.0 if options.frozen else options.lr_scale
        self.model.train().requires_grad_(not options.frozen)
        self.register_buffer("mean", torch.tensor(stated["mean"]).float().view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(stated["std"]).float().view(-1, 1, 1), persistent=False)
        self._evaluation_mode = EvaluationMode(self.model.modules())
        self._is_vit = stated["config"]["model_type"] == "vit"
        self._patch = 1 if "hidden_sizes" in stated["config"] else int(self.model.config.patch_size)
        with torch.no_grad():
            self.size: int = self(torch.zeros(1, 3, 32, 32)).shape[1]

    def forward(self, pictures: Tensor) -> Tensor:
        pixels = self._at_model_size(pictures.reshape(-1, 3, *pictures.shape[2:]))
        pixels = (pixels - self.mean) / self.std
        with self._evaluation_mode:
            outputs = self.model(pixels, interpolate_pos_encoding=True) if self._is_vit else self.model(pixels)
        features = outputs.last_hidden_state
        if features.ndim == 3:  # tokens, of which the last are the patches
            rows, columns = (side // self._patch for side in pixels.shape[2:])
            features = features[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))
        cells = resized(features.float(), [int(self.options.grid)] * 2)
        return cells.reshape(pictures.shape[0], -1)

    def train(self, mode: bool = True) -> Self:
        """The model is left alone, as `forward` sets its mode, and its own `train` may look for other kernels."""
        self.training = mode
        return self

    def _at_model_size(self, pictures: Tensor) -> Tensor:
        longer = max(pictures.shape[2:])
        wanted = self.options.size or min(max(longer, LONGER_SIDE[0]), LONGER_SIDE[1])
        size = [max(round(side * wanted / longer / self._patch), 1) * self._patch for side in pictures.shape[2:]]
        if wanted < longer:
            return resized(pictures, size)
        return F.interpolate(pictures, size, mode="bilinear")


def is_pretrained_recipe(recipe: object) -> bool:
    return isinstance(recipe, Mapping) and recipe.get("class_path") in ("Pretrained", "lit_rl.Pretrained")


def name_in(description: str) -> str:
    return str(json.loads(description)["name"])


def check_same_backbone(description: str | None, wanted: Pretrained | None) -> None:
    """Refuse saved weights that would fit another model's layers, and take its place unseen."""
    if description is None or wanted is None:
        return
    saved = json.loads(description)
    if (saved["name"], saved["size"]) != (wanted.name, wanted.size):
        raise CheckpointError(
            f"The checkpoint's encoder is {saved['name']} with size={saved['size']}, not {wanted.name} with "
            f"size={wanted.size}. Set it as it was, or start a new run with --init_from and --init_partial true."
        )


def _describe(name: str, transformers: ModuleType) -> dict[str, Any]:
    """A model's config and its input normalisation."""
    config, _ = transformers.PretrainedConfig.get_config_dict(name)
    _check_architecture(name, config)
    processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    stated = {"name": name, "config": _plain_options(config, transformers), "mean": [0.0], "std": [1.0]}
    if processor.get("do_normalize", True):
        stated.update(mean=processor["image_mean"], std=processor["image_std"])
    return stated


def _model(stated: dict[str, Any], transformers: ModuleType, *, with_weights: bool) -> Any:
    _check_architecture(stated["name"], stated["config"])
    config = transformers.AutoConfig.for_model(**_plain_options(stated["config"], transformers))
    model_class = transformers.MODEL_MAPPING[type(config)]
    arguments = ARCHITECTURES[config.model_type]
    if not with_weights:
        return model_class(config, **arguments)
    model, report = model_class.from_pretrained(
        stated["name"], config=config, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **arguments
    )
    if report["missing_keys"]:
        raise ConfigError(f"The encoder {stated['name']} lacks weights, such as {min(report['missing_keys'])}.")
    return model


def _check_architecture(name: str, config: dict[str, Any]) -> None:
    kind = config.get("model_type")
    if kind not in ARCHITECTURES or config.get("num_channels", 3) != 3:
        raise ConfigError(
            f"The encoder {name} is {f'a {kind}' if kind else 'no model of transformers'}, but only colour models of "
            f"these kinds are read: {', '.join(ARCHITECTURES)}. Use one such as {EXAMPLES}."
        )


def _plain_options(config: dict[str, Any], transformers: ModuleType) -> dict[str, Any]:
    """The options of the architecture itself. Those that every model has can name code to fetch and run."""
    own = transformers.AutoConfig.for_model(config["model_type"]).to_dict()
    common = transformers.PretrainedConfig().to_dict().keys() - {"model_type"}
    return {name: config.get(name, own[name]) for name in own if name not in common and not name.startswith("_")}


@contextlib.contextmanager
def _explaining(name: str, transformers: ModuleType) -> Iterator[None]:
    """Keeps the library's reports quiet, and says why a model could not be had."""
    hub = import_extra("huggingface_hub.errors", f"The encoder {name}", "pretrained")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # its HTTP client's errors share no base with its own
        causes = list(_causes(error))
        if any(isinstance(cause, hub.HfHubHTTPError | hub.HFValidationError) for cause in causes):
            raise ConfigError(
                f"There is no model {name}: it is no folder, and the Hugging Face Hub does not offer it to you. Check "
                f"the name, as in {EXAMPLES}, or log in for a private one."
            ) from error
        if any(isinstance(cause, hub.LocalEntryNotFoundError | ConnectionError | TimeoutError) for cause in causes):
            raise ConfigError(
                f"The encoder {name} has to be downloaded, but there is no network connection to the Hugging Face Hub. "
                f"Run `hf download {name}` where there is one, or give the folder of a copy."
            ) from error
        raise ConfigError(f"Cannot load the encoder {name}: {first_line(error)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
