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
from batchq.worlds.grid import LEGEND, MAX_CELLS, Cell, Map, layout_of
from batchq.worlds.importers.files import read_text
from batchq.worlds.importers.numerals import as_bool

_MAX_BYTES = 2**23


def from_map(
    text: str | Sequence[Any] | os.PathLike,
    legend: Mapping[str, Cell | Mapping[str, Any]] | None = None,
    *,
    step_reward: Any = 0.0,
    slip: Any = 0.0,
    wind: Sequence[int] = (),
) -> Map:
    """A grid world from a drawing: a text, perhaps under the header of a .map file, a list of rows, or a file.

    S is a start, `.`, F and a blank are floor, # is a wall, G pays 1 and ends the episode, H ends it, and C is a cliff
    that pays -100 and leads back to the start. `legend` adds characters. A dict in it changes only the fields it names.
    `slip` and `step_reward` can be swept.

    >>> from_map(["S.#", "..G"], legend={"G": Cell(reward=10, terminal=True)}).n_states
    6
    """
    if not isinstance(legend, Mapping | None):
        raise BatchqError(f"legend must be a dict, as in {{'x': {{'reward': -5}}}}, got {legend!r}")
    if isinstance(text, os.PathLike) or (isinstance(text, str) and re.fullmatch(r".*\w\.(txt|map)", text)):
        text = read_text(Path(text), _MAX_BYTES)
    drawing, is_a_list = drawings.as_text(text)
    drawing, walls = drawings.without_header(drawing)
    own = {character: _cell(character, cell) for character, cell in (legend or {}).items()}
    implied = dict.fromkeys(walls, Cell(wall=True)) | ({drawings.BLANK: Cell()} if is_a_list and " " in drawing else {})
    pairs = tuple((character, tuple(cell)) for character, cell in (implied | own).items())
    gusts = tuple(
        whole_number("each of wind", x, -MAX_CELLS, MAX_CELLS) for x in (wind if is_sequence(wind) else [wind])
    )

    layout = layout_of(drawing, pairs, gusts)
    if not any(cell.terminal or cell.reward for cell in layout.cells):
        finish = " F is floor here: if it is the finish, write G." if "F" in layout.characters else ""
        message = f"No square of this map pays or ends the episode. Mark a goal with G, or give a legend.{finish}"
        warnings.warn(message, stacklevel=2)

    world = Map(drawing=drawing, legend=pairs, step_reward=step_reward, slip=slip, wind=gusts)
    given = {
        "legend": {character: cell._asdict() for character, cell in (implied | own).items()},
        "step_reward": world.step_reward,
        "slip": world.slip,
        "wind": gusts,
    }
    return Call("worlds.from_map", (drawing,), {name: x for name, x in given.items() if x}).made(world)


def _cell(character: Any, given: Any) -> Cell:
    fields = given._asdict() if isinstance(given, Cell) else given
    if not (isinstance(character, str) and len(character) == 1 and character.isprintable()):
        raise BatchqError(f"the legend's keys must be single characters, got {character!r}")
    if not isinstance(fields, Mapping) or not fields.keys() <= set(Cell._fields):
        raise BatchqError(f"the legend's {character!r} must be a Cell, or a dict of {', '.join(Cell._fields)}")
    reward, *flags = LEGEND.get(character, Cell())._replace(**fields)
    if reward is not None and not (isinstance(reward, numbers.Real) and math.isfinite(reward)):
        raise BatchqError(f"the reward of the legend's {character!r} must be a finite number, got {reward!r}")
    flags = [as_bool(flag) for flag in flags]
    for name, flag in zip(Cell._fields[1:], flags, strict=True):
        if flag not in (True, False):
            raise BatchqError(f"{name} of the legend's {character!r} must be true or false, got {flag!r}")
    return Cell(reward, *flags)  # type: ignore[arg-type]
