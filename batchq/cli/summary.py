"""What `batchq sweep` prints when it is done."""

import textwrap
from typing import TYPE_CHECKING, Any

from batchq.cli.printing import print_table

if TYPE_CHECKING:
    import xarray as xr

ALL_CELLS, BEST_CELLS = 60, 20  # a larger grid shows only its best cells


def print_summary(result: "xr.Dataset", world: Any, learner: Any, seconds: float) -> None:
    from batchq.analysis import verdict

    for component in (world, *(learner.values() if isinstance(learner, dict) else [learner])):
        print(repr(component))
    title, headings, rows = verdict.table(result, ALL_CELLS, BEST_CELLS)
    print(f"\n{title}:")
    print_table(headings, rows)
    for sentence in verdict.conclusion(result):
        print(textwrap.fill(sentence, 110, break_on_hyphens=False))
    print(f"\n{result.mean_reward.size:,} runs, {int(result.steps_run.sum()):,} steps, {seconds:.1f} s")
