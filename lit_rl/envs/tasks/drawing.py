"""A grid with players on it, as a picture or as text. A player who is talking has a ring, or a `!`."""

from typing import NamedTuple

import numpy as np

CELL_PIXELS = 36
GROUND = {".": (235, 235, 228), " ": (150, 190, 140), "*": (250, 190, 170)}  # open, off the road, prey or a crash
COLOURS = np.array([(31, 119, 180), (214, 39, 40), (44, 120, 44), (148, 103, 189), (60, 60, 60)], np.uint8)
RING = (255, 170, 0)


class Scene(NamedTuple):
    ground: np.ndarray  # [size, size] of the keys of GROUND
    cells: dict[int, int]  # where each player who is present stands


def as_text(scene: Scene, talking: np.ndarray | None) -> str:
    marks = [""] * scene.ground.size
    for player, cell in scene.cells.items():
        marks[cell] += str(player)
        if _talks(talking, player):
            marks[cell] += "!"
    cells = [mark + kind.strip(". ") if mark else kind for mark, kind in zip(marks, scene.ground.flat, strict=True)]
    width = max(3, *map(len, cells))
    rows = np.reshape(cells, scene.ground.shape)
    return "\n".join(" ".join(cell.center(width) for cell in row).rstrip() for row in rows)


def as_picture(scene: Scene, talking: np.ndarray | None) -> np.ndarray:
    colours = np.array([[GROUND[kind] for kind in row] for row in scene.ground], np.uint8)
    picture = colours.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
    picture[::CELL_PIXELS] = picture[:, ::CELL_PIXELS] = 255
    rows, columns = np.indices(picture.shape[:2]) / CELL_PIXELS
    for player, cell in scene.cells.items():
        crowd = [other for other, theirs in scene.cells.items() if theirs == cell]
        spread = 0.0
        radius = 0.25
        if len(crowd) > 1:  # they stand in a circle
            spread = 0.24
            radius = 0.13
        angle = 2 * np.pi * crowd.index(player) / len(crowd)
        row, column = divmod(cell, len(scene.ground))
        distance = np.hypot(rows - row - 0.5 - spread * np.sin(angle), columns - column - 0.5 - spread * np.cos(angle))
        if _talks(talking, player):
            picture[distance < 1.7 * radius] = RING
        picture[distance < radius] = COLOURS[player % len(COLOURS)]
    return picture


def _talks(talking: np.ndarray | None, player: int) -> bool:
    return talking is not None and bool(np.ravel(talking)[player])
