"""A result that is gathered in memory."""

from typing import TYPE_CHECKING

from batchq.store.block import Block
from batchq.store.layout import Layout

if TYPE_CHECKING:
    import xarray as xr


class InMemory:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._arrays = {name: column.blank(layout.runs) for name, column in layout.columns.items()}

    def keep(self, block: Block) -> None:
        """A later block takes the place of an earlier one with the same runs."""
        rows = self.layout.rows(block)
        for name, values in block.variables.items():
            self._arrays[name][rows] = self.layout.columns[name].fitted(values, len(block))

    def dataset(self) -> "xr.Dataset":
        variables = {}
        for name, rows in self._arrays.items():
            sizes = self.layout.sizes(name)
            variables[name] = tuple(sizes), rows.reshape(*sizes.values()), self.layout.columns[name].attributes
        return self.layout.frame().assign(variables)
