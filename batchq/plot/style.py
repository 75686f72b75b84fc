"""What the plots share: their axes, labels and legends."""

import textwrap
from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.ticker import FuncFormatter, NullLocator
from matplotlib.transforms import ScaledTranslation

from batchq.store.cells import format_value


def prepared_axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure, without their top and right spines."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(label: object, width: int = 60) -> str:
    """A user's label, wrapped, and escaped so that matplotlib does not read it as mathematics."""
    return textwrap.fill(format_value(label)[:200], width).replace("$", r"\$")


def text_colour_on(background: Sequence[float] | np.ndarray) -> str:
    """Black or white: whichever can be read on an RGBA colour."""
    return "k" if np.mean(background[:2]) > 0.45 else "w"


def is_geometric(values: np.ndarray) -> bool:
    """Whether positive values are more evenly spread on a log scale than on a linear one."""
    values = np.unique(values[np.isfinite(values)])
    if values.size < 3 or values[0] <= 0 or values[-1] < 4 * values[0]:
        return False
    return _unevenness(np.log(values)) < _unevenness(values)


def _unevenness(rising: np.ndarray) -> float:
    positions = (rising - rising[0]) / (rising[-1] - rising[0])
    return float(abs(positions - np.linspace(0, 1, rising.size)).mean())


def set_up_axis(ax: Axes, which: Literal["x", "y"], name: str, values: np.ndarray) -> np.ndarray:
    """Label an axis for a setting, and give the positions of its values along it.

    Labels lie side by side. Numbers lie at their own places, on a log scale if they form a geometric grid.
    """
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_label_text(plain(name))
    if values.dtype.kind == "O":
        axis.set_ticks(range(values.size), [plain(value, 14) for value in values], fontsize="small")
        return np.arange(values.size)

    if is_geometric(values):
        set_scale = ax.set_xscale if which == "x" else ax.set_yscale
        set_scale("log")
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_locator(NullLocator())
    distinct = np.unique(values[np.isfinite(values)])
    if distinct.size <= 8:
        axis.set_ticks(distinct, [f"{value:,.0f}" if value >= 1000 else format_value(value) for value in distinct])
    return values


def legend(
    ax: Axes,
    handles: Sequence[Artist | Container],
    labels: list[str],
    title: str | None = None,
    columns: int | None = None,
) -> None:
    """Below the axes, where it hides nothing."""
    if columns is None:
        columns = 2 if max(map(len, labels)) < 42 else 1
    ax.legend(
        handles,
        labels,
        title=title,
        ncols=columns,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans),
        fontsize=8,
        title_fontsize=8,
        frameon=False,
        columnspacing=1,
        handlelength=1.5,
    )
