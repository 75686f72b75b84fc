"""The unit in which runs are computed, sent and saved."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Block:
    """Some runs: not yet begun, part-way, or finished. Every array has a row for each run."""

    cells: np.ndarray
    """Flat indices into the grid."""
    seeds: np.ndarray
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    """Of the result. Part-way, only the curves and `steps_run`."""
    state: dict[str, np.ndarray] = field(default_factory=dict)
    """Part-way, all else that the runs need to go on. `used` is how much of their budget is gone."""

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: np.ndarray | slice) -> "Block":
        variables, state = ({name: x[rows] for name, x in part.items()} for part in (self.variables, self.state))
        return Block(self.cells[rows], self.seeds[rows], variables, state)

    def joined(self, other: "Block") -> "Block":
        """With the runs of another, which has the same variables."""
        variables, state = (
            {name: np.concatenate([x, theirs[name]]) for name, x in ours.items()}
            for ours, theirs in ((self.variables, other.variables), (self.state, other.state))
        )
        return Block(np.append(self.cells, other.cells), np.append(self.seeds, other.seeds), variables, state)

    @property
    def key(self) -> tuple[int, int]:
        """Its first run, which tells it from the other blocks of a sweep."""
        return int(self.cells[0]), int(self.seeds[0])

    @property
    def finished(self) -> bool:
        return bool(self.variables) and not self.state
