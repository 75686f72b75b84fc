"""A policy on the map of a grid world."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from batchq.plot.style import legend, plain, text_colour_on
from batchq.worlds.grid import DOWN, LEFT, RIGHT, UP, GridWorld

_ARROWS = {LEFT: "←", UP: "↑", DOWN: "↓", RIGHT: "→"}
_COLOURS = {"start": "#ff8c00", "goal": "#1a9641", "hazard": "#d7191c", "wall": "#404040", "no value": "#d9d4c7"}
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_MIN_FONT_POINTS = 4  # in squares too small for that, colour alone shows the values
_MAX_SQUARES_WITH_ARROWS = 2500


def draw_map(ax: Axes, world: GridWorld, values: np.ndarray, is_best: np.ndarray) -> None:
    """`values` are the states', and `is_best` is (state, action): whether the action is among the best."""
    layout = world.layout
    height, width = layout.shape
    kind_has_no_actions = np.array([kind.wall or kind.terminal or kind.back_to_start for kind in layout.cells])
    is_acted_in = ~kind_has_no_actions[layout.kinds]
    values = np.where(is_acted_in, values, np.nan)
    roles = np.array(world.roles, object)

    image = ax.imshow(values.reshape(height, width), cmap="Blues_r", interpolation="nearest")
    placement: dict[str, Any] = {"location": "top", "shrink": 0.6} if width >= 1.5 * height else {"shrink": 0.8}
    colorbar = ax.figure.colorbar(image, ax=ax, aspect=25, fraction=0.05, label="value: max Q", **placement)
    colorbar.ax.tick_params(labelsize="small")
    side = 72 / ax.figure.dpi * min(ax.bbox.width / width, ax.bbox.height / height)  # of a square, in points

    def write(state: int, text: str, size: float, colour: str, rise: float = 0, align: str = "center") -> None:
        row, column = divmod(state, width)
        ax.text(column, row - rise, text, ha="center", va=align, fontsize=size, color=colour)

    if values.size <= _MAX_SQUARES_WITH_ARROWS:
        states = np.flatnonzero(np.isfinite(values)).tolist()
        numbers = _formatted(values[states])
        font = min(11, side / 2.5, 1.5 * side / max(map(len, numbers), default=1))
        shows_numbers = font >= _MIN_FONT_POINTS
        for state, number in zip(states, numbers, strict=True):
            colour = text_colour_on(image.to_rgba(values[state]))
            arrows = "".join(arrow for action, arrow in _ARROWS.items() if is_best[state, action])
            arrow_font = min(14, 1.05 * side / len(arrows))
            if shows_numbers:
                write(state, number, font, colour, rise=0.02, align="bottom")
                write(state, arrows, min(arrow_font, side / 2.2), colour, align="top")
            else:
                write(state, arrows, min(arrow_font, side), colour)
        if shows_numbers:
            for state in np.flatnonzero(~is_acted_in & (roles != "wall")).tolist():
                write(state, plain(layout.characters[layout.kinds[state]]), min(12, side / 2), "w")

    roles[(roles == "floor") & np.isnan(values)] = "no value"
    has_value = np.isfinite(values).reshape(height, width)
    handles = _mark_roles(ax, roles.reshape(height, width), has_value, linewidth=min(2, side / 10))

    ax.set(xticks=[], yticks=[])
    if any(world.wind):
        ax.set_xticks(range(width), [_wind_label(strength) for strength in world.wind])
        ax.tick_params(length=0, labelsize="small")
    ax.spines[:].set_visible(True)
    legend(ax, handles, [str(handle.get_label()) for handle in handles], "arrows: each best action", columns=5)


def _mark_roles(ax: Axes, roles: np.ndarray, has_value: np.ndarray, linewidth: float) -> list[Patch]:
    """Frame the special squares that have a value, and fill the others. Gives the entries of the legend."""

    def draw_squares(where: np.ndarray, half_side: float, **style: Any) -> None:
        if where.any():
            centres = np.argwhere(where)[:, None, ::-1]
            ax.add_collection(PolyCollection(list(centres + half_side * _CORNERS), **style), autolim=False)

    handles = []
    for role, colour in _COLOURS.items():
        where = roles == role
        if not where.any():
            continue
        draw_squares(where & ~has_value, 0.5, facecolors=colour, linewidths=0)
        draw_squares(where & has_value, 0.47, facecolors="none", edgecolors=colour, linewidths=linewidth, zorder=2)
        handles.append(Patch(facecolor="none" if has_value[where].all() else colour, edgecolor=colour, label=role))
    return handles


def _formatted(values: np.ndarray) -> list[str]:
    """To three digits of the largest, with no decimals if all are whole."""
    largest = abs(values).max(initial=0)
    if largest >= 1e5 or 0 < largest < 0.01:
        return [f"{value:.1e}" for value in values]
    if largest >= 100 or np.allclose(values, np.rint(values), rtol=0, atol=1e-9):
        decimals = 0
    else:
        decimals = 1 if largest >= 10 else 2
    return [f"{value:z.{decimals}f}" for value in values]


def _wind_label(strength: int) -> str:
    if not strength:
        return ""
    return f"↑{strength}" if strength > 0 else f"↓{-strength}"
