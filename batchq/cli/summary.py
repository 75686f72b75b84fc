"""What `batchq sweep` prints when it is done."""

from typing import TYPE_CHECKING, Any

import numpy as np

from batchq.cli.printing import print_table

if TYPE_CHECKING:
    import xarray as xr

ALL_CELLS, BEST_CELLS = 60, 20  # a larger grid shows only its best cells


def print_summary(result: "xr.Dataset", world: Any, learner: Any, seconds: float) -> None:
    for component in (world, *(learner.values() if isinstance(learner, dict) else [learner])):
        print(repr(component))

    title, score = "reward per step", result.mean_reward
    if "episode" in result.dims:
        title, score = "return per episode", score * result.steps_run / result.episodes_run.clip(1)
    scores = score.values.reshape(-1, result.sizes["seed"])
    cell = score.isel(seed=0, drop=True)
    names = sorted(cell.coords, key=lambda name: cell.dims.index(cell[name].dims[0]))
    labels = [cell[name].broadcast_like(cell).transpose(*cell.dims).values.ravel() for name in names]

    means = scores.mean(axis=1)
    shown = np.arange(means.size) if means.size <= ALL_CELLS else np.argsort(-means, kind="stable")[:BEST_CELLS]
    rows = []
    digits = int(np.clip(3 - np.floor(np.log10(np.abs(means).max() or 1)), 0, 12))
    for at in shown:
        runs = scores[at]
        figures = (means[at], runs.std(ddof=1) if runs.size > 1 else np.nan, runs.min(), runs.max())
        rows.append(
            [
                *(_label(values[at]) for values in labels),
                *("-" if np.isnan(figure) else f"{figure:,.{digits}f}" for figure in figures),
                "highest" if means.size > 1 and means[at] == means.max() else "",
            ]
        )
    which = f", in the best {BEST_CELLS} of {means.size:,} cells" if shown.size < means.size else ""
    print(f"\nMean {title} of a run, across {scores.shape[1]:,} seeds{which}:")
    print_table([*names, "mean", "sd", "min", "max", ""], rows)
    for trouble in _troubles(result):
        print(trouble)
    print(f"{scores.size:,} runs, {int(result.steps_run.sum()):,} steps, {seconds:.1f} s")


def _troubles(result: "xr.Dataset") -> list[str]:
    counts = {"runs diverged: their tables are not finite": int(result.diverged.sum())}
    if "truncations" in result:
        counts["episodes were cut off at the step limit"] = int(result.truncations.sum())
    if "episode" in result.dims:
        counts["runs used up their steps before their episodes"] = int((result.episodes_run < result.episode[-1]).sum())
    return [f"{count:,} {text}." for text, count in counts.items() if count]


def _label(value: Any) -> str:
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value:.10g}"
    return str(value)
