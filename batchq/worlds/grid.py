"""Worlds that are drawn as a map."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.errors import BatchqError
from batchq.api.fields import Finite, Probability
from batchq.api.world import Step, World
from batchq.worlds import drawings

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
        return layout_of(self.drawing, self.legend, self.wind)  # type: ignore[attr-defined]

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


class Map(GridWorld):
    """A grid drawn as text: what `from_map` returns."""

    drawing: str
    legend: tuple = ()  # type: ignore[misc]
    step_reward: Finite = 0.0  # type: ignore[misc]
    slip: Probability = 0.0  # type: ignore[misc]
    wind: tuple = ()  # type: ignore[misc]


def _role(character: str, cell: Cell, step_reward: float) -> str:
    if cell.wall or cell.start:
        return "wall" if cell.wall else "start"
    gain = 0 if cell.reward is None else cell.reward - step_reward
    if cell.back_to_start or gain < 0 or (character.upper() == "H" and cell.terminal and (cell.reward or 0) <= 0):
        return "hazard"
    return "goal" if cell.terminal or (gain > 0 and (cell.reward or 0) > 0) else "floor"


@functools.lru_cache(maxsize=16)
def layout_of(drawing: str, own: tuple, wind: tuple) -> Layout:
    legend = LEGEND | {character: Cell(*cell) for character, cell in own}
    rows = drawings.rows_of(drawing, legend)
    legend.setdefault(drawings.BLANK, Cell())
    if not 0 < sum(map(len, rows)) <= MAX_CELLS:
        raise BatchqError(f"a map needs from 1 to {MAX_CELLS:,} cells, and this has {sum(map(len, rows)):,}")
    for number, line in enumerate(rows, start=1):
        if len(line) != len(rows[0]):
            blanks = ". A blank counts as a cell" if any(drawings.BLANK in row for row in rows) else ""
            raise BatchqError(
                f"row {number} of the map has {len(line)} cells, and row 1 has {len(rows[0])}: {line[:200]!r}{blanks}"
            )
        for character in (x for x in line if x not in legend and x.upper() not in legend):
            raise BatchqError(
                f"row {number} of the map has {character!r}, and the legend has only {' '.join(legend).strip()}. "
                f"Say what it is, as in legend={{{character!r}: {{'wall': True}}}}"
            )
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
