"""What to type to run a result's experiment again."""

import json
from typing import Any

import xarray as xr

from batchq.analysis.command import NeedsPython, command
from batchq.analysis.script import Script
from batchq.store.description import class_name, describe
from batchq.store.experiment import Experiment
from batchq.sweeps.budget import Budget
from batchq.sweeps.exact_metrics import BY_NAME


def recipe(result: xr.Dataset) -> str:
    """A shell command if flags can say it all, and otherwise a Python script."""
    experiment = Experiment.of(result.attrs)
    typed = json.loads(result.attrs.get("typed", "{}"))
    world = typed.get("world", experiment.world)
    learner = typed.get("learner", experiment.learner)
    options = {name: getattr(experiment, name) for name in ("seeds", "steps", "episodes", "max_episode_steps")}
    options = {name: value for name, value in options.items() if value} | _windows(experiment)
    if experiment.dtype != "float64":
        options["dtype"] = experiment.dtype
    if record := _record(experiment.record, typed.get("record", {}).get("dict", {})):
        options["record"] = record
    if not experiment.keep_q:
        options["keep_q"] = False

    remark = ""
    if "record" not in typed and (unsure := [name for name in experiment.record if name != "visits"]):
        remark = f"# The file holds only the names of {unsure!r}: give any recorder of your own as you did.\n"
    try:
        return remark + command(world, learner, options)
    except NeedsPython:
        return remark + Script(typed.get("files", {}), result).of_a_sweep(world, learner, options)


def _windows(experiment: Experiment) -> dict[str, Any]:
    """Nothing for the default, a count for even windows, and otherwise their ends."""
    ends = experiment.windows
    for count, option in ((100, {}), (len(ends), {"windows": len(ends)})):
        if ends == Budget.of(experiment.steps, experiment.episodes, count).ends.tolist():
            return option
    return {"windows": ends}


def _record(names: list[str], recorders: dict[str, Any]) -> list[Any]:
    """The extras that go by name, and then a dict of the other recorders."""
    own = {name: described for name, described in recorders.items() if not _is_standard(name, described)}
    by_name: list[Any] = [name for name in names if name not in own and name in ("visits", *BY_NAME)]
    return [*by_name, {"dict": own}] if own else by_name


def _is_standard(name: str, described: dict[str, Any]) -> bool:
    """Whether a recorder is the one that its name alone would give."""
    if name not in BY_NAME:
        return False
    standard = BY_NAME[name]
    is_of_its_class = class_name(described["class"]) == type(standard).__name__
    return is_of_its_class and described["fields"] == describe(vars(standard))["dict"]
