"""What a reader of a statistic must know about the runs behind it."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from batchq.api.scoring import STANDARD, scoring_of
from batchq.store.layout import seed_parts
from batchq.sweeps import warnings as of_runs


def notes(result: xr.Dataset, scores: xr.DataArray, caption: str) -> list[str]:
    """What went wrong, in sentences that name the cells."""
    found = [
        of_runs.diverged(result),
        of_runs.capped(result),
        of_runs.counted(~np.isfinite(scores), f"have no finite {caption}"),  # type: ignore[arg-type]
        of_runs.cut_off(result),
        of_runs.never_ended(result),
        _stuck(result),
        *_infinite_curves(result),
    ]
    return list(filter(None, found))


def _stuck(result: xr.Dataset) -> str | None:
    """Under a budget of steps: runs whose last episode took a tenth of the run, and ten times their mean before."""
    if (
        not {"episode_length", "episodes_run", "steps_run"} <= result.keys()
        or "step" not in result["episode_length"].dims
    ):
        return None
    lengths = result["episode_length"]
    if lengths.isel(step=-1).notnull().all():
        return None
    last_ending = xr.zeros_like(result["steps_run"], float)
    for part in seed_parts(lengths):
        last_ending[part] = (lengths.isel(part).notnull() * lengths["step"]).max("step")
    waiting = lengths["step"].max() - last_ending
    stuck = (last_ending > 0) & (10 * waiting >= result["steps_run"])
    stuck &= waiting * result["episodes_run"] >= 10 * last_ending
    return of_runs.counted(stuck, "got stuck in an episode far longer than their others")


def _infinite_curves(result: xr.Dataset) -> Iterator[str]:
    """Of the exact curves that value a policy."""
    kinds = tuple(str(STANDARD[kind].long_name) for kind in ("policy_value", "regret"))
    for name, curve in result.data_vars.items():
        if str(scoring_of(curve).long_name).startswith(kinds):
            infinite = sum(int(np.isinf(curve.isel(part).values).sum()) for part in seed_parts(curve))
            if share := infinite / curve.size:
                yield (
                    f"{name} is infinite in {100 * share:.3g}% of its readings: at gamma 1, a greedy policy that never "
                    "ends has no finite value. Give a horizon, as in --horizon 100 or bq.Regret(horizon=100)."
                )
