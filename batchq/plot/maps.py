"""A policy on the map of a grid world."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from batchq.plot.style import ink_on, legend, plain
from batchq.worlds.grid import DOWN, LEFT, RIGHT, UP, GridWorld

_ARROWS = {LEFT: "←", UP: "↑", DOWN: "↓", RIGHT: "→"}
_COLOURS = {"start": "#ff8c00", "goal": "#1a9641", "hazard": "#d7191c", "wall": "#404040", "no value": "#d9d4c7"}
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_SMALLEST_FONT = 4  # points: in squares too small for that, colour alone shows the values
_MOST_ARROWS = 2500  # squares


def draw(ax: Axes, world: GridWorld, values: np.ndarray, best: np.ndarray) -> None:
    """`values` are the states', and `best` is (state, action): whether the action is among the best."""
    layout = world.layout
    height, width = layout.shape
    is_acted_in = ~np.array([x.wall or x.terminal or x.back_to_start for x in layout.cells])[layout.kinds]
    values = np.where(is_acted_in, values, np.nan)

    image = ax.imshow(values.reshape(height, width), cmap="Blues_r", interpolation="nearest")
    place: dict[str, Any] = {"location": "top", "shrink": 0.6} if width >= 1.5 * height else {"shrink": 0.8}
    bar = ax.figure.colorbar(image, ax=ax, aspect=25, fraction=0.05, label="value: max Q", **place)
    bar.ax.tick_params(labelsize="small")
    side = 72 / ax.figure.dpi * min(ax.bbox.width / width, ax.bbox.height / height)  # of a square, in points

    def write(state: int, text: str, size: float, colour: str, rise: float = 0, align: str = "center") -> None:
        row, column = divmod(state, width)
        ax.text(column, row - rise, text, ha="center", va=align, fontsize=size, color=colour)

    shown = np.flatnonzero(np.isfinite(values)).tolist() if values.size <= _MOST_ARROWS else []
    numbers = _numbers(values[shown])
    font = min(11, side / 2.5, 1.5 * side / max(map(len, numbers), default=1))
    numbered = font >= _SMALLEST_FONT and values.size <= _MOST_ARROWS
    for state, number in zip(shown, numbers, strict=True):
        ink = ink_on(image.to_rgba(values[state]))
        arrows = "".join(arrow for action, arrow in _ARROWS.items() if best[state, action])
        if numbered:
            write(state, number, font, ink, rise=0.02, align="bottom")
        size = min(14, side / (2.2 if numbered else 1), 1.05 * side / len(arrows))
        write(state, arrows, size, ink, align="top" if numbered else "center")

    roles = np.array(world.roles, object)
    if numbered:
        for state in np.flatnonzero(~is_acted_in & (roles != "wall")).tolist():
            write(state, plain(layout.characters[layout.kinds[state]]), min(12, side / 2), "w")
    roles[(roles == "floor") & np.isnan(values)] = "no value"
    handles = _mark(ax, roles.reshape(height, width), np.isfinite(values).reshape(height, width), min(2, side / 10))

    ax.set(xticks=[], yticks=[])
    if any(world.wind):
        ax.set_xticks(range(width), [f"↑{gust}" if gust > 0 else f"↓{-gust}" if gust else "" for gust in world.wind])
        ax.tick_params(length=0, labelsize="small")
    ax.spines[:].set_visible(True)
    legend(ax, handles, [str(handle.get_label()) for handle in handles], "arrows: each best action", columns=5)


def _mark(ax: Axes, roles: np.ndarray, has_value: np.ndarray, linewidth: float) -> list[Patch]:
    """Frame the special squares that have a value, and fill the others. Gives the entries of the legend."""

    def squares(where: np.ndarray, half_side: float, **style: Any) -> None:
        if where.any():
            corners = np.argwhere(where)[:, None, ::-1] + half_side * _SQUARE
            ax.add_collection(PolyCollection(list(corners), **style), autolim=False)

    handles = []
    for role, colour in _COLOURS.items():
        if (where := roles == role).any():
            squares(where & ~has_value, 0.5, facecolors=colour, linewidths=0)
            squares(where & has_value, 0.47, facecolors="none", edgecolors=colour, linewidths=linewidth, zorder=2)
            handles.append(Patch(facecolor="none" if has_value[where].all() else colour, edgecolor=colour, label=role))
    return handles


def _numbers(values: np.ndarray) -> list[str]:
    """To three digits of the largest, with no decimals if all are whole."""
    largest = abs(values).max(initial=0)
    if largest >= 1e5 or 0 < largest < 0.01:
        return [f"{value:.1e}" for value in values]
    whole = np.allclose(values, np.rint(values), rtol=0, atol=1e-9)
    decimals = 0 if whole or largest >= 100 else 1 if largest >= 10 else 2
    return [f"{value:z.{decimals}f}" for value in values]
