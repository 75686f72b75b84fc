"""What the plots share."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator
from matplotlib.transforms import ScaledTranslation

from batchq.store.cells import text


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(label: Any, width: int = 60) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return textwrap.fill(text(label)[:200], width).replace("$", r"\$")


def ink_on(colour: Any) -> str:
    """Black or white: whichever can be read on a colour."""
    return "k" if np.mean(colour[:2]) > 0.45 else "w"


def is_geometric(values: np.ndarray) -> bool:
    """Whether positive values are more evenly spread on a log scale than on a linear one."""
    values = np.unique(values[np.isfinite(values)])
    if values.size < 3 or values[0] <= 0 or values[-1] < 4 * values[0]:
        return False
    even = np.linspace(0, 1, values.size)
    linear, logarithmic = (abs((x - x[0]) / (x[-1] - x[0]) - even).mean() for x in (values, np.log(values)))
    return bool(logarithmic < linear)


def scale(ax: Axes, which: str, name: str, values: np.ndarray) -> None:
    """Label the "x" or "y" axis, and make it logarithmic for a geometric grid."""
    axis, distinct = getattr(ax, f"{which}axis"), np.unique(values[np.isfinite(values)])
    axis.set_label_text(plain(name))
    if is_geometric(values):
        getattr(ax, f"set_{which}scale")("log")
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_locator(NullLocator())
    if distinct.size <= 8:
        axis.set_ticks(distinct, [f"{value:,.0f}" if value >= 1000 else text(value) for value in distinct])


def legend(ax: Axes, handles: list[Any], labels: list[str], title: str | None = None, columns: int = 0) -> None:
    """Below the axes, where it hides nothing."""
    columns = columns or (2 if max(map(len, labels)) < 42 else 1)
    below = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)
    style: Any = {"fontsize": 8, "title_fontsize": 8, "frameon": False, "columnspacing": 1, "handlelength": 1.5}
    ax.legend(
        handles,
        labels,
        title=title,
        ncols=columns,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        **style,
    )
