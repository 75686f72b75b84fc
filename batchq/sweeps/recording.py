"""What a sweep keeps of each run, and the shapes that it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from batchq.api.errors import BatchqError, unknown
from batchq.api.recorders import Snapshot, Sum
from batchq.api.scoring import STANDARD, WINDOW_COUNTS, Scoring
from batchq.step.conform import as_array
from batchq.step.program import Program
from batchq.store.layout import Column
from batchq.sweeps import exact_metrics
from batchq.sweeps.budget import Budget
from batchq.tracing.fresh import call_anew

Recorders = Mapping[str, Sum | Snapshot | exact_metrics.Exact]
Record = str | Recorders | Sequence[str | Recorders]
"""What `record` takes: extras by name, a {name: recorder} dict, or a list of both."""

DTYPES = ("float64", "float32")
EXTRAS = ("visits", *exact_metrics.BY_NAME)
BUILT_IN = (
    *("seed", "state", "action", "step", "episode"),
    *("q", "v", "mean_reward", "steps_run", "diverged", "reward"),
    *("episode_return", "episode_length", "episodes_run", "truncations", *WINDOW_COUNTS.values()),
    *EXTRAS,
)


@dataclass(frozen=True)
class Recording:
    keep_q: bool
    dtype: str
    """Of the learner's tables."""
    visits: bool
    sums: dict[str, Sum]
    snapshots: dict[str, Snapshot]
    exact: dict[str, exact_metrics.Exact]

    @classmethod
    def of(cls, record: Any, keep_q: Any, dtype: Any) -> "Recording":
        """`record` is a list of extras by name, a {name: recorder} dict, or a list of both."""
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, DTYPES)
        if not isinstance(keep_q, bool | np.bool_):
            raise BatchqError(f"keep_q must be true or false, got {keep_q!r}")
        extras: set[str] = set()
        recorders: dict[str, Any] = {}
        for item in record if isinstance(record, list | tuple | set) else [record or {}]:
            if isinstance(item, Mapping):
                for name, recorder in item.items():
                    own = {name} if type(recorder) is type(exact_metrics.BY_NAME.get(name)) else set()
                    _check_recorder(name, recorder, taken={*BUILT_IN, "learner", "config", *recorders} - own)
                    recorders[name] = recorder
            elif isinstance(item, Snapshot | Sum | exact_metrics.Exact):
                raise BatchqError("a recorder needs a name: write record={'my_name': recorder}")
            elif item not in EXTRAS:
                raise unknown("name in record", item, EXTRAS)
            else:
                extras.add(item)
        recorders = {name: r for name, r in exact_metrics.BY_NAME.items() if name in extras} | recorders
        return cls(
            keep_q=bool(keep_q),
            dtype=dtype,
            visits="visits" in extras,
            sums={name: r for name, r in recorders.items() if isinstance(r, Sum)},
            snapshots={name: r for name, r in recorders.items() if isinstance(r, Snapshot)},
            exact={name: r for name, r in recorders.items() if isinstance(r, exact_metrics.Exact)},
        )

    @property
    def recorders(self) -> dict[str, Sum | Snapshot | exact_metrics.Exact]:
        """Of the curves that were asked for."""
        return {**self.sums, **self.snapshots, **self.exact}

    @property
    def taken_names(self) -> list[str]:
        """Those that a swept field cannot have."""
        return [*BUILT_IN, *self.recorders]

    def read(self, table: Array) -> dict[str, Array]:
        """One run's snapshots."""
        read = {name: call_anew(one.function, one.function, table) for name, one in self.snapshots.items()}
        return {name: as_array(value, f"the recorder {name!r}") for name, value in read.items()}

    def columns(self, program: Program, budget: Budget) -> dict[str, Column]:
        """The variables that a program's runs give."""
        table = program.table
        pairs = {"state": program.world.n_states, "action": program.world.n_actions}
        curve = {budget.unit: budget.ends.size}

        columns = {}
        if self.keep_q:
            table_sizes = dict(zip(pairs, table.shape, strict=False))
            columns["q" if table.ndim == 2 else "v"] = Column(table_sizes, table.dtype)
        columns |= {"mean_reward": Column({}, float), "steps_run": Column({}, int), "diverged": Column({}, bool)}
        columns["reward"] = Column(curve, float)
        if program.rules.episodic:
            columns |= dict.fromkeys(["episode_return", "episode_length"], Column(curve, float))
            columns[WINDOW_COUNTS[budget.unit]] = Column(curve, int)
            columns |= dict.fromkeys(["episodes_run", "truncations"], Column({}, int))
        if self.visits:
            columns["visits"] = Column(pairs, int)

        snapshots = jax.eval_shape(lambda table: self.read(table), table) if self.snapshots else {}
        for name, value in ({name: program.shapes.sums[name] for name in self.sums} | snapshots).items():
            own = {f"{name}_dim_{axis}": size for axis, size in enumerate(value.shape)}
            columns[name] = Column(curve | own, value.dtype if name in self.sums else float)
        columns |= dict.fromkeys(self.exact, Column(curve, float))

        scorings = STANDARD | {name: recorder.scoring(name) for name, recorder in self.recorders.items()}
        return {name: c._replace(attributes=scorings.get(name, Scoring()).attributes) for name, c in columns.items()}


def _check_recorder(name: Any, recorder: Any, taken: set[str]) -> None:
    if not isinstance(recorder, exact_metrics.Exact) and not (
        isinstance(recorder, Snapshot | Sum) and callable(recorder.function)
    ):
        raise BatchqError(f"record[{name!r}] must be bq.Snapshot(function) or bq.Sum(function), got {recorder!r}")
    if isinstance(recorder, Snapshot | Sum) and not isinstance(recorder.maximize, bool | np.bool_):
        raise BatchqError(f"record[{name!r}]: maximize must be true or false, got {recorder.maximize!r}")
    if not isinstance(name, str) or not name.isprintable() or "/" in name or not name[:1].isalnum():
        raise BatchqError(f"a recorder's name must start with a letter or digit and hold no '/', got {name!r}")
    if name in taken:
        raise BatchqError(f"a recorder cannot be called {name!r}: the result uses that name already")
