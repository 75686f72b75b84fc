"""`batchq sweep`."""

import contextlib
import os
import sys
import tempfile
import time
import warnings
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.models import OptionInfo

from batchq.api.errors import BatchqError, RunWarning
from batchq.api.scoring import STANDARD
from batchq.cli.catalogue import MAXIMIZE_HELP, METRIC_HELP, find_metric
from batchq.cli.printing import print_summary
from batchq.cli.spec import DEFAULT_LEARNER, OPTIONS, Spec, Target, assign_all
from batchq.cli.values import assignments
from batchq.sweeps.estimate import estimate
from batchq.sweeps.exact_metrics import BY_NAME
from batchq.sweeps.sweep import sweep

if TYPE_CHECKING:
    import xarray as xr

# The panels of --help.
GRID = "The grid"
RUNS = "The runs"
OUTPUT = "What is kept"
SCORE = "The score"
MACHINE = "The machine"

CONNECT_SECONDS = 15


def _flag(panel: str, metavar: str, text: str, *names: str) -> OptionInfo:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def command(
    target: Target,
    learner: Annotated[
        list[str] | None,
        _flag(GRID, "NAMES", f"Names from `batchq list`, or file.py:Class. Default: {DEFAULT_LEARNER}."),
    ] = None,
    alpha: Annotated[
        list[str] | None, _flag(GRID, "VALUES", "The step size, from 0 to 1, or a schedule. Default: 0.1.")
    ] = None,
    epsilon: Annotated[list[str] | None, _flag(GRID, "VALUES", "How often to act at random. Default: 0.1.")] = None,
    gamma: Annotated[list[str] | None, _flag(GRID, "VALUES", "The discount, from 0 to 1. Default: 0.95.")] = None,
    settings: Annotated[
        list[str] | None, _flag(GRID, "FIELD=VALUES", "Any field of the learner, as ties=last. Repeatable.", "--set")
    ] = None,
    world: Annotated[
        list[str] | None, _flag(GRID, "FIELD=VALUES", "A field of the world, as slip=0,0.1. Repeatable.")
    ] = None,
    seeds: Annotated[
        str | None, _flag(RUNS, "N", "Runs in each cell: a count, START:STOP or a list. Default: 100.")
    ] = None,
    steps: Annotated[str | None, _flag(RUNS, "N", "The length of each run; with --episodes, a cap on it.")] = None,
    episodes: Annotated[str | None, _flag(RUNS, "N", "The length of each run, in episodes.")] = None,
    max_episode_steps: Annotated[str | None, _flag(RUNS, "N", "Cut episodes off at this length.")] = None,
    out: Annotated[
        str | None,
        _flag(OUTPUT, "FILE", "Write the result to this netCDF file. The same command then resumes, or adds seeds."),
    ] = None,
    overwrite: Annotated[
        bool, _flag(OUTPUT, "", "Replace what --out holds, in place of adding to it.", "--overwrite")
    ] = False,
    windows: Annotated[
        str | None, _flag(OUTPUT, "N", "Points on each learning curve: a count, or their ends. Default: 100.")
    ] = None,
    record: Annotated[
        list[str] | None, _flag(OUTPUT, "NAMES", "Extras to record: visits, q_error, policy_value, regret.")
    ] = None,
    horizon: Annotated[
        str | None, _flag(OUTPUT, "N", "The steps that policy_value and regret count. It keeps them finite at gamma 1.")
    ] = None,
    keep_q: Annotated[bool | None, _flag(OUTPUT, "", "Keep each run's final table. Default: keep.")] = None,
    metric: Annotated[str | None, _flag(SCORE, "NAME", METRIC_HELP)] = None,
    maximize: Annotated[bool | None, _flag(SCORE, "", MAXIMIZE_HELP, "--maximize/--minimize")] = None,
    engine: Annotated[str | None, _flag(MACHINE, "NAME", "auto (the default), fused or scan.")] = None,
    device: Annotated[str | None, _flag(MACHINE, "NAME", "auto (the default), cpu, gpu, or one GPU, as gpu:0.")] = None,
    dtype: Annotated[str | None, _flag(MACHINE, "NAME", "Of the tables: float64 (the default) or float32.")] = None,
    threads: Annotated[str | None, _flag(MACHINE, "N", "How many cores to use. Default: all.")] = None,
    scheduler: Annotated[
        str | None, _flag(MACHINE, "ADDRESS", "Run on the workers of this Dask scheduler, as tcp://host:8786.")
    ] = None,
    dry_run: Annotated[
        bool, _flag(MACHINE, "", "Print the runs, steps, memory, file size and time that it would take.", "--dry-run")
    ] = False,
    progress: Annotated[bool, _flag(MACHINE, "", "Show a progress bar on a terminal.")] = True,
) -> None:
    """Run many seeds in every cell of a grid, and print how each cell did.

    Commas make an axis, and axes cross. Flags override what a TOML file says. For example:

        batchq sweep track --alpha 0.05,0.2 --epsilon 0.05,0.1 --steps 50000

        batchq sweep cliff --learner sarsa,q-learning --gamma 1 --episodes 500

        batchq sweep experiments/neal_track.toml --seeds 20 --out quick.nc
    """
    flags = dict(locals())
    flags["record"] = ",".join(record) if record else None
    spec = Spec.read(target)
    spec.options |= {name: flags[name] for name in OPTIONS if flags[name] is not None}
    if learner is not None:
        spec.choose_learners([name.strip() for name in ",".join(learner).split(",")])
    assign_all(spec.world, assignments("--world", world))
    learner_fields = [(name, text) for name in ("alpha", "epsilon", "gamma") for text in flags[name] or ()]
    learner_fields += assignments("--set", settings)
    for table in spec.learners:
        assign_all(table, learner_fields)
    _run(spec, scheduler, dry_run, overwrite, progress)


def _run(spec: Spec, scheduler: str | None, dry_run: bool, overwrite: bool, progress: bool) -> None:
    world = spec.make_world()
    learner = spec.make_learner()
    options = spec.make_options()
    options.update(overwrite=overwrite, progress=progress)
    metric = find_metric(options.pop("metric", None), _possible_metrics(options.get("record", [])))
    maximize = options.pop("maximize", None)

    start = time.perf_counter()
    with _connected(scheduler) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", RunWarning)  # the summary says the same
        if dry_run:
            needs = estimate(world, learner, **options, executor=client)
            print(needs)
            if needs.refusal:
                raise BatchqError(needs.refusal)
            return
        result = sweep(world, learner, **options, executor=client)
    seconds = time.perf_counter() - start

    out = options.get("out")
    try:
        learners = learner.values() if isinstance(learner, dict) else [learner]
        for component in (world, *learners):
            print(repr(component))
        print_summary(result, metric, maximize, seconds)
    except Exception:
        path = _save_to_a_new_file(result) if out is None else out
        print(f"The summary failed, but the runs are saved in {path}", file=sys.stderr)
        raise
    print("Not saved: add --out FILE.nc to keep the result." if out is None else f"Saved {out}")


def _possible_metrics(record: list[Any]) -> list[str]:
    """The variables that the result may have, so that a mistyped metric is caught before the work."""
    recorded: list[Any] = []
    for item in record:
        recorded += item if isinstance(item, dict) else [item]
    return [name for name in STANDARD if name not in BY_NAME or name in recorded]


def _save_to_a_new_file(result: "xr.Dataset") -> str:
    """In the current folder if that is writable, and otherwise in the temporary one."""
    folder = os.curdir if os.access(os.curdir, os.W_OK) else None
    handle, path = tempfile.mkstemp(suffix=".nc", prefix="batchq-runs-", dir=folder)
    with open(handle, "wb") as file:
        file.write(result.to_netcdf(engine="h5netcdf"))
    return path


def _connected(address: str | None) -> contextlib.AbstractContextManager:
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise BatchqError('--scheduler needs Dask: in the clone, run pip install ".[dask]"') from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BatchqError(f"--scheduler: cannot reach a Dask scheduler at {address!r}: {error}") from None
