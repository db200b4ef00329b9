"""A grid with players on it, as a picture or as text.

A player who is talking has a ring, or a `!`. In a picture, a line in a listener's colour leads to each player whom it
hears, and is the stronger the more it listens.
"""

from typing import NamedTuple

import numpy as np

from lit_rl.envs.base import Talk

CELL_PIXELS = 36
GROUND = {".": (235, 235, 228), " ": (150, 190, 140), "*": (250, 190, 170)}  # open, off the road, prey or a crash
COLOURS = np.array([(31, 119, 180), (214, 39, 40), (44, 120, 44), (148, 103, 189), (60, 60, 60)], np.uint8)
RING = (255, 170, 0)
LEAST_SHARE = 0.05  # of a speaker whose line is drawn


class Scene(NamedTuple):
    ground: np.ndarray  # [size, size] of the keys of GROUND
    cells: dict[int, int]  # where each player who is present stands


class Disc(NamedTuple):
    """Where a player is drawn, in cells."""

    centre: np.ndarray  # the row and the column
    radius: float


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


def as_picture(scene: Scene, talk: Talk) -> np.ndarray:
    colours = np.array([[GROUND[kind] for kind in row] for row in scene.ground], np.uint8)
    picture = colours.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
    picture[::CELL_PIXELS] = picture[:, ::CELL_PIXELS] = 255
    discs = {player: _disc(scene, player) for player in scene.cells}
    if talk.listening is not None:
        for listener, speaker in np.argwhere(talk.listening >= LEAST_SHARE).tolist():
            if listener != speaker and listener in discs and speaker in discs:
                ends = (discs[listener].centre, discs[speaker].centre)
                _draw_line(picture, *ends, _colour_of(listener), talk.listening[listener, speaker])
    rows, columns = np.indices(picture.shape[:2]) / CELL_PIXELS
    for player, (centre, radius) in discs.items():
        distance = np.hypot(rows - centre[0], columns - centre[1])
        if _talks(talk.talking, player):
            picture[distance < 1.7 * radius] = RING
        picture[distance < radius] = _colour_of(player)
    return picture


def _disc(scene: Scene, player: int) -> Disc:
    cell = scene.cells[player]
    middle = np.add(divmod(cell, len(scene.ground)), 0.5)
    crowd = [other for other, theirs in scene.cells.items() if theirs == cell]
    if len(crowd) == 1:
        return Disc(middle, 0.25)
    angle = 2 * np.pi * crowd.index(player) / len(crowd)  # they stand in a circle
    return Disc(middle + 0.24 * np.array([np.sin(angle), np.cos(angle)]), 0.13)


def _draw_line(picture: np.ndarray, start: np.ndarray, end: np.ndarray, colour: np.ndarray, strength: float) -> None:
    count = 2 + int(np.abs(end - start).max() * CELL_PIXELS)
    points = (np.linspace(start, end, count) * CELL_PIXELS).astype(int)
    rows, columns = (points[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2).T
    picture[rows, columns] = (1 - strength) * picture[rows, columns] + strength * colour


def _colour_of(player: int) -> np.ndarray:
    colour: np.ndarray = COLOURS[player % len(COLOURS)]
    return colour


def _talks(talking: np.ndarray | None, player: int) -> bool:
    return talking is not None and bool(np.ravel(talking)[player])
