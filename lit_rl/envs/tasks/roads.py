"""The routes through Traffic Junction's maps. Cells are (row, column), and traffic keeps to the right."""

from collections.abc import Iterator
from typing import NamedTuple

Cell = tuple[int, int]
SOUTH = (1, 0)
NORTH = (-1, 0)
EAST = (0, 1)
WEST = (0, -1)
STRAIGHT, RIGHT, LEFT = range(3)


class RoadMap(NamedTuple):
    size: int
    lanes: list[tuple[Cell, int]]  # each one's heading and its column or row, in the order of their entries
    max_turns: int


MAPS = {
    "easy": RoadMap(7, [(SOUTH, 3), (EAST, 3)], 0),
    "medium": RoadMap(14, [(SOUTH, 6), (NORTH, 7), (EAST, 7), (WEST, 6)], 1),
    "hard": RoadMap(
        18, [(SOUTH, 4), (SOUTH, 12), (EAST, 5), (EAST, 13), (NORTH, 5), (NORTH, 13), (WEST, 4), (WEST, 12)], 2
    ),
}


def routes_of(roads: RoadMap) -> list[list[Cell]]:
    """The route from each entry to each exit but its own, by the fewest turns, turning earliest.

    They are ordered by entry, then by straight, right and left at each junction.
    """
    routes = []
    for heading, line in roads.lanes:
        edge = 0 if sum(heading) > 0 else roads.size - 1
        entry = (edge, line) if heading[0] else (line, edge)
        drives = sorted(_drives(roads, [entry], heading, ()), key=lambda drive: _preference(drive[0]), reverse=True)
        best = {path[-1]: (choices, path) for choices, path in drives}
        routes += [path for _, path in sorted(best.values())]
    return routes


def _preference(choices: tuple[int, ...]) -> tuple[int, list[bool]]:
    """Sorts drives by their number of turns, and then by how early they turn."""
    return len(choices) - choices.count(STRAIGHT), [choice == STRAIGHT for choice in choices]


def _drives(
    roads: RoadMap, path: list[Cell], heading: Cell, choices: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], list[Cell]]]:
    """Every way to go on from the end of `path`, with the choice made at each junction."""
    ahead = _go(path[-1], heading)
    if not all(0 <= axis < roads.size for axis in ahead):
        yield choices, path
        return
    right = (heading[1], -heading[0])
    left = (-heading[1], heading[0])
    crossing_line = ahead[1] if right[0] else ahead[0]
    if not roads.max_turns or (right, crossing_line) not in roads.lanes:
        yield from _drives(roads, [*path, ahead], heading, choices)
        return
    # A junction is two cells deep: the lane to the right crosses the first, the one to the left the second.
    across = [*path, ahead, _go(ahead, heading)]
    yield from _drives(roads, across, heading, (*choices, STRAIGHT))
    if _preference(choices)[0] < roads.max_turns:
        yield from _drives(roads, [*path, ahead], right, (*choices, RIGHT))
        yield from _drives(roads, [*across, _go(across[-1], left)], left, (*choices, LEFT))


def _go(cell: Cell, heading: Cell) -> Cell:
    return cell[0] + heading[0], cell[1] + heading[1]
