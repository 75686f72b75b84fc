"""What to type to run a result's experiment again."""

import json
from typing import Any

import xarray as xr

from batchq.analysis.command import NeedsPython, command
from batchq.analysis.script import Script
from batchq.store import stored
from batchq.store.describe import plain, qualified
from batchq.sweeps.budget import Budget
from batchq.sweeps.truth import BY_NAME


def recipe(result: xr.Dataset) -> str:
    """A shell command if flags can say it all, and otherwise a Python script."""
    asked, typed = stored.experiment(result), json.loads(result.attrs.get("typed", "{}"))
    world, learner = (typed.get(name, asked[name]) for name in ("world", "learner"))
    options = {name: asked[name] for name in ("seeds", "steps", "episodes", "max_episode_steps") if asked[name]}
    options |= _windows(asked)
    if asked["dtype"] != "float64":
        options["dtype"] = asked["dtype"]
    if record := _record(asked["record"], typed.get("record", {}).get("dict", {})):
        options["record"] = record
    if not asked["keep_q"]:
        options["keep_q"] = False

    remark = ""
    if "record" not in typed and (unsure := [name for name in asked["record"] if name != "visits"]):
        remark = f"# The file holds only the names of {unsure!r}: give any recorder of your own as you did.\n"
    try:
        return remark + command(world, learner, options)
    except NeedsPython:
        return remark + Script(typed.get("files", {}), result).of_a_sweep(world, learner, options)


def _windows(asked: dict[str, Any]) -> dict[str, Any]:
    """Nothing for the default, a count for even windows, and otherwise their ends."""
    ends = asked["windows"]
    for count, option in ((100, {}), (len(ends), {"windows": len(ends)})):
        if ends == Budget.of(asked["steps"], asked["episodes"], count).ends.tolist():
            return option
    return {"windows": ends}


def _record(names: list[str], recorders: dict[str, Any]) -> list[Any]:
    """The extras that go by name, and then a dict of the other recorders."""
    own = {name: described for name, described in recorders.items() if described != _standard(name)}
    by_name: list[Any] = [name for name in names if name not in own and name in ("visits", *BY_NAME)]
    return [*by_name, {"dict": own}] if own else by_name


def _standard(name: str) -> dict[str, Any] | None:
    if name not in BY_NAME:
        return None
    return {"class": qualified(type(BY_NAME[name])), "fields": plain(vars(BY_NAME[name]))["dict"]}
