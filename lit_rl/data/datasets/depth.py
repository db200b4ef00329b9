"""LeRobot's depth videos, whose pixels are 12-bit codes for distances."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lit_rl.errors import check_choice, check_number

CODE_BITS = 12
_DEFAULTS = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}


class DepthCode(NamedTuple):
    distances: np.ndarray  # [4096], float32: what each code stands for
    unit: str  # `m` or `mm`


def depth_code(feature: Mapping[str, Any]) -> DepthCode | None:
    """The code of a depth video, from its entry in `info.json`; None if that does not call it a depth map.

    Distances come in the unit that the camera gave. Where that is not stated they are millimetres, as in LeRobot.
    """
    stated = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    if not (stated.get("is_depth_map") or stated.get("video.is_depth_map")):
        return None
    info = _DEFAULTS | {name: value for name, value in stated.items() if value is not None}
    nearest = check_number("video.depth_min", info["video.depth_min"])
    farthest = check_number("video.depth_max", info["video.depth_max"], f"({nearest}, inf)")
    if info["video.use_log"]:
        shift = check_number("video.shift", info["video.shift"], f"({-nearest}, inf)")
        distances = np.geomspace(nearest + shift, farthest + shift, 2**CODE_BITS) - shift
    else:
        distances = np.linspace(nearest, farthest, 2**CODE_BITS)
    unit = check_choice("depth_unit", info.get("depth_unit", "mm"), ("m", "mm"))
    if unit == "mm":
        distances = np.rint(1000 * distances)
    return DepthCode(distances.astype(np.float32), unit)
