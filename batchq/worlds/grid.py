"""Worlds that are drawn as a map."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.core.chance import Chance
from batchq.core.errors import BatchqError
from batchq.core.fields import Finite, Probability, whole_number
from batchq.core.world import Step, World

UP, RIGHT, DOWN, LEFT = range(4)
MAX_CELLS = 1_000_000


class Cell(NamedTuple):
    """What a character of a map stands for."""

    reward: float | None = None
    """For arriving here. None pays the map's `step_reward`."""
    terminal: bool = False
    wall: bool = False
    start: bool = False
    back_to_start: bool = False


LEGEND = {
    ".": Cell(),
    "F": Cell(),
    "S": Cell(start=True),
    "#": Cell(wall=True),
    "G": Cell(reward=1.0, terminal=True),
    "H": Cell(terminal=True),
    "C": Cell(reward=-100.0, back_to_start=True),
}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    cells: list[Cell]
    """The kinds of cell on the map."""
    characters: list[str]
    """How each kind is drawn."""
    kinds: np.ndarray
    """Of each state."""
    starts: np.ndarray
    moves: np.ndarray
    """(state, action): the next state times the number of kinds, plus the kind of cell that was entered."""


class GridWorld(World):
    """A subclass gives a `drawing`. A state is row * `columns` + column, from the top left.

    The actions are up, right, down and left. A move into a wall or off the map stays put. With probability
    `slip`, the move goes to one side instead. `wind` pushes up by that many cells in each column.
    """

    legend: ClassVar[Any] = ()
    """Pairs of a character and its `Cell`, beside those of `LEGEND`."""
    step_reward: ClassVar[Any] = 0.0
    slip: ClassVar[Any] = None
    wind: ClassVar[Any] = ()

    @classmethod
    def ready_made(cls) -> bool:
        return hasattr(cls, "drawing") and super().ready_made()

    @property
    def layout(self) -> Layout:
        return _layout(self.drawing, self.legend, self.wind)  # type: ignore[attr-defined]

    @property
    def n_states(self) -> int:
        return len(self.layout.moves)

    @property
    def n_actions(self) -> int:
        return 4

    @property
    def action_labels(self) -> Sequence[str]:
        return ["up", "right", "down", "left"]

    @property
    def roles(self) -> list[str]:
        """What each state is in a picture: "start", "goal", "hazard", "wall" or "floor"."""
        layout = self.layout
        roles = [_role(x, cell, self.step_reward) for x, cell in zip(layout.characters, layout.cells, strict=True)]
        return [roles[kind] for kind in layout.kinds]

    def start(self, chance: Chance) -> Array:
        starts = jnp.asarray(self.layout.starts)
        return starts[chance.integer(starts.size) if starts.size > 1 else 0]

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        cells = self.layout.cells
        if self.slip is not None:
            action = jnp.where(chance.bernoulli(self.slip), action + 1 + 2 * chance.integer(2), action) & 3
        move = jnp.asarray(self.layout.moves)[state, action]
        state, kind = (part.astype(jnp.int32) for part in divmod(move, np.uint32(len(cells))))
        rewards = jnp.array([self.step_reward if cell.reward is None else cell.reward for cell in cells], float)
        ends = [cell.terminal for cell in cells]
        return Step(state, rewards[kind], terminated=any(ends) and jnp.array(ends)[kind])


def _role(character: str, cell: Cell, step_reward: float) -> str:
    if cell.wall or cell.start:
        return "wall" if cell.wall else "start"
    gain = 0 if cell.reward is None else cell.reward - step_reward
    if cell.back_to_start or gain < 0 or (character.upper() == "H" and cell.terminal and (cell.reward or 0) <= 0):
        return "hazard"
    return "goal" if cell.terminal or (gain > 0 and (cell.reward or 0) > 0) else "floor"


@functools.lru_cache(maxsize=16)
def _layout(drawing: str, own: tuple, wind: tuple) -> Layout:
    legend = LEGEND | {character: Cell(*cell) for character, cell in own}
    rows = ["".join(line.split()) for line in drawing.splitlines() if line.strip()]
    if not 0 < sum(map(len, rows)) <= MAX_CELLS:
        raise BatchqError(f"a map needs from 1 to {MAX_CELLS:,} cells, and this has {sum(map(len, rows)):,}")
    for number, line in enumerate(rows, start=1):
        if len(line) != len(rows[0]):
            raise BatchqError(f"row {number} of the map has {len(line)} cells, and row 1 has {len(rows[0])}: {line!r}")
        for character in (x for x in line if x not in legend and x.upper() not in legend):
            raise BatchqError(f"row {number} of the map has {character!r}, and the legend has only {' '.join(legend)}")
    characters, kinds = np.unique(list("".join(rows)), return_inverse=True)
    cells, (height, width) = [legend.get(x) or legend[x.upper()] for x in characters], (len(rows), len(rows[0]))
    is_wall, is_start, is_fall = (
        np.array([getattr(c, x) for c in cells])[kinds] for x in ("wall", "start", "back_to_start")
    )
    starts = np.flatnonzero(is_start)
    if starts.size == 0 or (starts.size > 1 and is_fall.any()):
        raise BatchqError(f"the map has {starts.size} starts (S): it needs one, or several if no cell leads back")
    if wind and len(wind) != width:
        raise BatchqError(f"wind needs a number for each of the map's {width} columns, got {len(wind)}")

    here = np.arange(kinds.size)[:, None]
    row = np.clip(here // width + [-1, 0, 1, 0] - np.array(wind or [0] * width)[here % width], 0, height - 1)
    there = row * width + np.clip(here % width + [0, 1, 0, -1], 0, width - 1)
    there = np.where(is_wall[there], here, there)
    moves = np.where(is_fall[there], starts[0], there) * len(cells) + kinds[there]
    return Layout((height, width), cells, characters.tolist(), kinds, starts.astype(np.int32), moves.astype(np.uint32))


class Map(GridWorld):
    """A grid drawn as text: what `from_map` returns."""

    drawing: str
    legend: tuple = ()  # type: ignore[misc]
    step_reward: Finite = 0.0  # type: ignore[misc]
    slip: Probability = 0.0  # type: ignore[misc]
    wind: tuple = ()  # type: ignore[misc]


def from_map(
    text: str,
    legend: Mapping[str, Cell | Mapping[str, Any]] | None = None,
    *,
    step_reward: Any = 0.0,
    slip: Any = 0.0,
    wind: Sequence[int] = (),
) -> Map:
    """A grid world from a drawing. `slip` and `step_reward` can be swept.

    S is a start, `.` and F are floor, # is a wall, G pays 1 and ends the episode, H ends it, and C is a cliff that
    pays -100 and leads back to the start. `legend` adds characters. A dict in it changes only the fields it names.

    >>> from_map("S.# \\n ..G", legend={"G": Cell(reward=10, terminal=True)}).n_states
    6
    """
    pairs = []
    for character, cell in (legend or {}).items():
        fields = cell._asdict() if isinstance(cell, Cell) else cell
        if not (isinstance(character, str) and len(character.strip()) == len(character) == 1):
            raise BatchqError(f"the legend's keys must be single characters, got {character!r}")
        if not isinstance(fields, Mapping) or not fields.keys() <= set(Cell._fields):
            raise BatchqError(f"the legend's {character!r} must be a Cell, or a dict of {', '.join(Cell._fields)}")
        pairs.append((character, tuple(LEGEND.get(character, Cell())._replace(**fields))))
    gusts = tuple(whole_number("each of wind", gust, -MAX_CELLS, MAX_CELLS) for gust in wind)
    _layout(text, tuple(pairs), gusts)
    return Map(drawing=text, legend=tuple(pairs), step_reward=step_reward, slip=slip, wind=gusts)
