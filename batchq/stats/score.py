"""One number for each run, with its name and its direction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.api.scoring import Scoring
from batchq.stats.notes import notes
from batchq.store import stored
from batchq.store.cells import flat, select, text


@dataclass(frozen=True)
class Score:
    """A metric, worked out once. Every function that takes a metric takes one of these too."""

    values: xr.DataArray
    """For each run, with `seed` last."""
    scoring: Scoring
    result: xr.Dataset
    """The part that holds those runs."""

    @property
    def name(self) -> str:
        return str(self.values.name)

    @property
    def caption(self) -> str:
        return self.scoring.long_name or self.name

    @property
    def title(self) -> str:
        """The caption, and which way is better."""
        return f"{self.caption} ({self.scoring.better} is better)" if self.scoring.better else self.caption

    @property
    def attributes(self) -> dict[str, str]:
        """How a statistic names its score."""
        return {"metric": self.name, "score": self.title}

    @property
    def sign(self) -> int:
        """1 if more is better, and -1 if less is."""
        if self.scoring.better is None:
            raise BatchqError(
                f"there is no telling whether a higher or a lower {self.caption} is better: "
                "pass maximize=True or maximize=False (--maximize or --minimize on the command line)"
            )
        return 1 if self.scoring.better == "higher" else -1

    @cached_property
    def notes(self) -> list[str]:
        """What went wrong. Finding out reads whole curves, and a summary or a report asks many times."""
        return notes(self.result, self.values, self.caption)

    @cached_property
    def failed(self) -> xr.DataArray:
        """The runs that diverged, or have no finite score."""
        diverged = self.for_each_run(self.result.get("diverged"))
        return diverged.copy(data=diverged.values | ~np.isfinite(self.values.values))

    def for_each_run(self, flags: xr.DataArray | None) -> xr.DataArray:
        """Some flags of the result's runs, laid out as the scores are. Without any, they are all false."""
        if flags is None or not set(flags.dims) <= set(self.values.dims):
            return xr.zeros_like(self.values, bool)
        return self.values.copy(data=flat(flags, self.values).reshape(self.values.shape) == 1)

    def with_worst(self) -> xr.DataArray:
        """The scores, in which a failed run has the worst that any run got, so that failing never pays."""
        values, failed = self.values.values, self.failed.values
        if not failed.any():
            return self.values
        if failed.all():
            raise BatchqError(f"every run diverged, or has no finite {self.caption}")
        worst = self.sign * np.min(self.sign * values[np.isfinite(values)])
        return self.values.copy(data=np.where(failed, worst, values))

    def means(self) -> np.ndarray:
        """Of each cell, in one row. A cell with a failed run has none."""
        seeds = self.values.sizes["seed"]
        return np.where(self.failed, np.nan, self.values).reshape(-1, seeds).mean(axis=1)

    def ranking(self) -> np.ndarray | None:
        """The cells' flat indices from the best to the worst, or None if they cannot be ranked."""
        if self.scoring.better is None or np.unique(self.scales()).size > 1:
            return None
        if self.failed.all():
            return None
        seeds = self.values.sizes["seed"]
        merit = self.sign * self.with_worst().values.reshape(-1, seeds).mean(axis=1)
        return np.lexsort([-merit, self.failed.values.reshape(-1, seeds).sum(axis=1)])

    def at(self, params: Mapping[str, Any]) -> "Score":
        return replace(self, values=select(self.values, params), result=select(self.result, params))

    def scales(self) -> xr.DataArray:
        """For each cell, a number that cells on one scale share."""
        cells = self.values.isel(seed=0, drop=True)
        if self.scoring.scale is None:
            return xr.zeros_like(cells)
        return stored.learner_field(self.result, cells, self.scoring.scale)

    def check_one_scale(self, scales: np.ndarray | None = None) -> None:
        """Refuse to set cells against each other if their `scales`, by default those of all cells, differ."""
        distinct = np.unique(self.scales().values if scales is None else scales)
        if distinct.size > 1:
            field = self.scoring.scale
            raise BatchqError(
                f"the {self.caption} is on another scale for each {field}, so cells with {field} {text(distinct[0])} "
                f"and {text(distinct[-1])} cannot be ranked by it. Select one {field}, judge by the default score, or "
                "record it on one scale, as in record={'regret': bq.Regret(gamma=0.99)}"
            )
