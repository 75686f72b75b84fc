"""`batchq report`, `replay`, `export` and `merge`: commands that read stored results."""

import io
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import batchq as bq
from batchq.cli.catalogue import find
from batchq.cli.scoring import MAXIMIZE_HELP, METRIC_HELP, metric_named
from batchq.cli.values import assignments, parse
from batchq.store import netcdf
from batchq.store.files import Destination

Result = Annotated[Path, Argument(metavar="RESULT", help="A file that `batchq sweep --out` wrote.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Let --out replace a file.")]
Metric = Annotated[str | None, Option(metavar="NAME", help=METRIC_HELP, show_default=False)]
Maximize = Annotated[bool | None, Option("--maximize/--minimize", help=MAXIMIZE_HELP, show_default=False)]


def _out(ending: str) -> Any:
    return Option(metavar="FILE", help=f"Default: the result's name, with {ending}.", show_default=False)


def _own(role: str) -> Any:
    return Option(metavar="FILE.PY:CLASS", help=f"Your own {role}, if runs must be run again. Its file is run.")


def _beside(result: Path, out: str | None, ending: str) -> str:
    out = out or str(result.with_suffix(ending))
    if Path(out).exists() and result.exists() and Path(out).samefile(result):
        raise bq.BatchqError(f"--out {out} is the result itself")
    return out


def report(
    result: Result,
    out: Annotated[str | None, _out(".html")] = None,
    metric: Metric = None,
    maximize: Maximize = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one self-contained HTML page: the conclusion, plots, and the table of cells."""
    stored, out = bq.load(result), _beside(result, out, ".html")
    bq.report(stored, out, metric=metric_named(metric, stored), maximize=maximize, overwrite=overwrite)
    print(f"Saved {out}")


def export(
    result: Result,
    out: Annotated[str | None, _out(".csv")] = None,
    curves: Annotated[bool, Option("--curves", help="A row for each window of each run.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a tidy CSV file, with a row for each run."""
    bq.to_csv(bq.load(result), out := _beside(result, out, ".csv"), curves=curves, overwrite=overwrite)
    print(f"Saved {out}")


def merge(
    results: Annotated[list[Path], Argument(metavar="RESULTS", help="Files of one experiment, with different seeds.")],
    out: Annotated[str, Option(metavar="FILE", help="The netCDF file to write.", show_default=False)],
    world: Annotated[str | None, _own("world")] = None,
    learner: Annotated[str | None, _own("learner")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Join results that differ only in their seeds, such as those of a job array."""
    own_world: Any = world and find(world, (bq.World,), "world", Path())
    own_learner: Any = learner and find(learner, (bq.Learner,), "learner", Path())
    with bq.merge(results, out, overwrite=overwrite, world=own_world, learner=own_learner) as merged:
        seeds = merged.seed.values
    absent = int(seeds[-1] - seeds[0]) + 1 - seeds.size
    gaps = (
        f", but {absent:,} in between are absent, such as {seeds[np.argmax(np.diff(seeds) > 1)] + 1}" if absent else ""
    )
    print(f"Saved {out}: {seeds.size:,} seeds, from {seeds[0]} to {seeds[-1]}{gaps}")


def replay(
    result: Result,
    seed: Annotated[
        str, Option(metavar="SEED", help="A seed, or `worst` among the runs that the other flags leave.")
    ] = "worst",
    alpha: Annotated[str | None, Option(metavar="VALUE", help="Picks a cell.")] = None,
    epsilon: Annotated[str | None, Option(metavar="VALUE", help="Picks a cell.")] = None,
    gamma: Annotated[str | None, Option(metavar="VALUE", help="Picks a cell.")] = None,
    at: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Picks by any coordinate. Repeatable.")] = None,
    learner: Annotated[str | None, Option(metavar="LABEL", help="A label, or file.py:Class for your own.")] = None,
    world: Annotated[str | None, Option(metavar="FILE.PY:CLASS", help="Your own world. Its file is run.")] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="A picture (.png, .pdf, .svg), or the steps (.nc).")] = None,
    metric: Metric = None,
    maximize: Maximize = None,
    overwrite: Overwrite = False,
) -> None:
    """Rerun one run with every step recorded, check that it ends in the stored table, and draw it."""
    from matplotlib.figure import Figure

    from batchq.cli.catalogue import bare
    from batchq.stats.metrics import score_of
    from batchq.store.cells import select

    stored, given = bq.load(result), {"alpha": alpha, "epsilon": epsilon, "gamma": gamma}
    where = {name: parse(name, text) for name, text in (*given.items(), *assignments("--at", at)) if text is not None}
    own: dict[str, Any] = {"world": find(world, (bq.World,), "world", Path())} if world else {}
    if learner and ".py:" in learner:
        own["learner"] = find(learner, (bq.Learner,), "learner", Path())
    elif learner:
        labels = stored.coords["learner"].values.ravel().tolist() if "learner" in stored.coords else []
        where["learner"] = (
            learner if learner in labels else next((x for x in labels if bare(x) == bare(learner)), learner)
        )
    chosen = select(stored, where)
    rest, why = {"seed": parse("seed", seed)}, ""
    if seed == "worst":
        score = score_of(chosen, metric_named(metric, stored), maximize)
        rest, why = bq.stats.worst(chosen, score), f"\nIt is the worst run by {score.title}."

    out = _beside(result, out or f"{result.with_suffix('')}-seed{rest['seed']}.png", "")
    destination, kind, content = (
        Destination(out, overwrite, netcdf.check_replaceable_by_a_view),
        Path(out).suffix[1:].lower(),
        io.BytesIO(),
    )
    if kind not in ("png", "pdf", "svg", "nc"):
        raise bq.BatchqError(f"--out must end in .png, .pdf, .svg or .nc, got {out}")
    trace = bq.replay(select(chosen, rest), **own)
    if kind == "nc":
        destination.write(trace.to_netcdf(engine="h5netcdf"))
    else:
        figure = Figure(figsize=(11, 7), layout="constrained")
        bq.plot.run(trace, ax=figure.subplots(3, 3, sharex="col", sharey="row"))
        figure.savefig(content, format=kind, dpi=130)
        destination.write(content.getvalue())
    print(f"{trace.title}{why}\nIts {trace.time.size:,} steps end as the stored run did.\nSaved {out}")
