"""What `batchq sweep` prints when it is done."""

import os
import sys
import tempfile
import textwrap
from typing import TYPE_CHECKING, Any

from batchq.cli.printing import print_table

if TYPE_CHECKING:
    import xarray as xr

ALL_CELLS, BEST_CELLS = 60, 20  # a larger grid shows only its best cells


def print_summary(result: "xr.Dataset", world: Any, learner: Any, seconds: float, scoring: dict[str, Any]) -> None:
    """`scoring` may have a `metric` and `maximize`."""
    from batchq.analysis import summary
    from batchq.stats.metrics import score_of

    for component in (world, *(learner.values() if isinstance(learner, dict) else [learner])):
        print(repr(component))
    score = score_of(result, **scoring)
    title, headings, rows = summary.table(score, ALL_CELLS, BEST_CELLS)
    print(f"\n{title}:")
    print_table(headings, rows)
    for sentence in summary.conclusion(score):
        print(textwrap.fill(sentence, 110, break_on_hyphens=False))
    print(f"\n{result['mean_reward'].size:,} runs, {int(result['steps_run'].sum()):,} steps, {seconds:.1f} s")


def keep_the_runs(result: "xr.Dataset", out: str | None) -> None:
    """For when the summary fails. Runs that are only in memory go to a new file, here or in the temporary folder."""
    if out is None:
        folder = os.curdir if os.access(os.curdir, os.W_OK) else None
        handle, out = tempfile.mkstemp(".nc", "batchq-runs-", folder)
        with open(handle, "wb") as file:
            file.write(result.to_netcdf(engine="h5netcdf"))
    print(f"The summary failed, but the runs are saved in {out}", file=sys.stderr)
