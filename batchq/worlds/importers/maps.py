"""A grid world from a map that a user drew."""

import math
import numbers
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from batchq.api.calls import Call
from batchq.api.errors import BatchqError
from batchq.api.fields import is_sequence, whole_number
from batchq.worlds import drawings
from batchq.worlds.grid import LEGEND, MAX_SQUARES, Cell, Layout, Map, layout_of
from batchq.worlds.importers.text import as_bool, read_text

_MAX_BYTES = 2**23
_FILE_NAME = re.compile(r".*\w\.(txt|map)")


def from_map(
    text: str | Sequence[Any] | os.PathLike,
    legend: Mapping[str, Cell | Mapping[str, Any]] | None = None,
    *,
    step_reward: Any = 0.0,
    slip: Any = 0.0,
    wind: Sequence[int] = (),
) -> Map:
    """A grid world from a drawing.

    S is a start. `.`, F and a blank are floor, and # is a wall. G pays 1 and ends the episode, and H only ends it.
    C is a cliff, which pays -100 and leads back to the start.

    Args:
        text: the map, as a text (perhaps under the header of a .map file), a list of rows, or a file.
        legend: what other characters mean. A `Cell` replaces all that a character meant, and a dict changes only
            the fields that it names.
        step_reward: for arriving on a square that has no reward of its own. It can be swept.
        slip: the probability that a move goes to one side instead. It can be swept.
        wind: for each column, the number of squares by which a move is pushed up.

    >>> room = from_map(["S.#", "..G"], legend={"G": {"reward": 10}}, step_reward=-1)
    >>> bq.solve(room, gamma=1).start_value
    8.0
    """
    if not isinstance(legend, Mapping | None):
        raise BatchqError(f"legend must be a dict, as in {{'x': {{'reward': -5}}}}, got {legend!r}")
    if isinstance(text, os.PathLike) or (isinstance(text, str) and _FILE_NAME.fullmatch(text)):
        text = read_text(Path(text), _MAX_BYTES)
    drawing, walls = drawings.without_header(drawings.as_text(text))

    cells = dict.fromkeys(walls, Cell(wall=True))
    if not isinstance(text, str) and drawings.BLANK in drawing:  # in a list of rows, every blank is a square
        cells[drawings.BLANK] = Cell()
    for character, meaning in (legend or {}).items():
        cells[character] = _checked_cell(character, meaning)
    pairs = tuple((character, tuple(cell)) for character, cell in cells.items())

    pushes: Any = wind if is_sequence(wind) else [wind]
    wind = tuple(whole_number("each of wind", push, -MAX_SQUARES, MAX_SQUARES) for push in pushes)
    _warn_if_no_goal(layout_of(drawing, pairs, wind))

    world = Map(drawing=drawing, legend=pairs, step_reward=step_reward, slip=slip, wind=wind)
    options = {
        "legend": {character: cell._asdict() for character, cell in cells.items()},
        "step_reward": world.step_reward,
        "slip": world.slip,
        "wind": wind,
    }
    given = {name: value for name, value in options.items() if value}
    return Call("worlds.from_map", (drawing,), given).attach_to(world)


def _checked_cell(character: object, meaning: object) -> Cell:
    if not (isinstance(character, str) and len(character) == 1 and character.isprintable()):
        raise BatchqError(f"the legend's keys must be single characters, got {character!r}")
    name = f"the legend's {character!r}"
    fields = meaning._asdict() if isinstance(meaning, Cell) else meaning
    if not isinstance(fields, Mapping) or not fields.keys() <= set(Cell._fields):
        raise BatchqError(f"{name} must be a Cell, or a dict of {', '.join(Cell._fields)}")

    reward, *flags = LEGEND.get(character, Cell())._replace(**fields)
    if reward is not None and not (isinstance(reward, numbers.Real) and math.isfinite(reward)):
        raise BatchqError(f"the reward of {name} must be a finite number, got {reward!r}")
    cell = Cell(reward, *map(as_bool, flags))
    for field, flag in zip(Cell._fields[1:], cell[1:], strict=True):
        if flag not in (True, False):
            raise BatchqError(f"{field} of {name} must be true or false, got {flag!r}")
    return cell


def _warn_if_no_goal(layout: Layout) -> None:
    if any(cell.terminal or cell.reward for cell in layout.cells):
        return
    message = "No square of this map pays or ends the episode. Mark a goal with G, or give a legend."
    if "F" in layout.characters:
        message += " F is floor here: if it is the finish, write G."
    warnings.warn(message, stacklevel=3)
