"""`batchq sweep`."""

import contextlib
import time
import warnings
from typing import Annotated, Any

from typer import Option

from batchq.api.errors import BatchqError, RunWarning
from batchq.cli.scoring import MAXIMIZE_HELP, METRIC_HELP, metric_named, metrics_of_a_sweep
from batchq.cli.spec import DEFAULT_LEARNER, OPTIONS, Spec, Target, assign_all
from batchq.cli.summary import keep_the_runs, print_summary
from batchq.cli.values import assignments
from batchq.sweeps.estimate import estimate
from batchq.sweeps.sweep import sweep

GRID, RUNS, OUTPUT, SCORE, MACHINE = "The grid", "The runs", "What is kept", "The score", "The machine"
CONNECT_SECONDS = 15


def _flag(panel: str, metavar: str, text: str, *names: str) -> Any:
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
    spec = Spec(target)
    spec.options |= {name: flags[name] for name in OPTIONS if flags[name] is not None}
    if learner is not None:
        spec.choose_learners([name.strip() for name in ",".join(learner).split(",")])
    assign_all(spec.world, assignments("--world", world))
    common = [(name, text) for name in ("alpha", "epsilon", "gamma") for text in flags[name] or ()]
    for table in spec.learners:
        assign_all(table, common + assignments("--set", settings))

    the_world, the_learner, options = spec.make_world(), spec.make_learner(), spec.make_options()
    scoring: dict[str, Any] = {name: options.pop(name) for name in ("metric", "maximize") if name in options}
    scoring["metric"] = metric_named(scoring.get("metric"), metrics_of_a_sweep(options.get("record", ())))
    options |= {"overwrite": overwrite, "progress": progress}
    began = time.perf_counter()
    with _connected(scheduler) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", RunWarning)  # the summary says the same
        if dry_run:
            print(needs := estimate(the_world, the_learner, **options, executor=client))
            if needs.refusal:
                raise BatchqError(needs.refusal)
            return
        result = sweep(the_world, the_learner, **options, executor=client)
    try:
        print_summary(result, the_world, the_learner, time.perf_counter() - began, scoring)
    except Exception:
        keep_the_runs(result, options.get("out"))
        raise
    print(f"Saved {options['out']}" if "out" in options else "Not saved: add --out FILE.nc to keep the result.")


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
