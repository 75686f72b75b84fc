"""What to type to run a described experiment again."""

import inspect
import shlex
from typing import Any

from batchq import learners, schedules, worlds
from batchq.core.component import command_name
from batchq.sweeps.budget import Budget
from batchq.sweeps.recording import EXTRAS

_HOMES = {name: module.__name__ for module in (worlds, learners, schedules) for name in module.__all__}


class _NeedsPython(Exception):
    """Flags cannot say this."""


def recipe(asked: dict[str, Any]) -> str:
    """A shell command if flags can say it all, and otherwise a Python script."""
    options = {name: asked[name] for name in ("seeds", "steps", "episodes", "max_episode_steps") if asked[name]}
    if asked["windows"] != Budget.of(asked["steps"], asked["episodes"], 100).ends.tolist():
        even = asked["windows"] == Budget.of(asked["steps"], asked["episodes"], len(asked["windows"])).ends.tolist()
        options["windows"] = len(asked["windows"]) if even else asked["windows"]
    options |= {"dtype": asked["dtype"]} if asked["dtype"] != "float64" else {}
    options |= {"record": named} if (named := [name for name in asked["record"] if name in EXTRAS]) else {}
    own = [name for name in asked["record"] if name not in EXTRAS]
    remark = f"# and your own recorders: {own!r}\n" if own else ""
    try:
        return remark + _command(asked, options)
    except _NeedsPython:
        options |= {} if asked["keep_q"] else {"keep_q": False}
        arguments = [_code(asked["world"]), _code(asked["learner"]), *(f"{k}={_code(v)}" for k, v in options.items())]
        return remark + "import batchq as bq\n\nresult = bq.sweep(\n" + "".join(f"    {x},\n" for x in arguments) + ")"


def _class(described: dict[str, Any]) -> tuple[str, Any]:
    """Its name, and the class itself if it is built in."""
    module, _, name = described["class"].partition(":")
    homes = {home.__name__: home for home in (worlds, learners, schedules)}
    return name, getattr(homes[_HOMES[name]], name) if module.startswith("batchq.") and name in _HOMES else None


def _changed(described: dict[str, Any]) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    cls, missing = _class(described)[1], object()
    defaults = {name: getattr(cls, name, missing) for name in described["fields"]} if inspect.isclass(cls) else {}
    return {name: x for name, x in described["fields"].items() if x != defaults.get(name, missing) and x is not None}


def _command(asked: dict[str, Any], options: dict[str, Any]) -> str:
    described = asked["learner"].get("dict", {None: asked["learner"]})
    first = next(iter(described.values()))
    if any(label not in (None, _class(x)[0]) or _changed(x) != _changed(first) for label, x in described.items()):
        raise _NeedsPython
    words = [
        "batchq",
        "sweep",
        _flag_value(asked["world"]),
        "--learner",
        ",".join(map(_flag_value, described.values())),
    ]
    for flag, component in (("--world", asked["world"]), ("--set", first)):
        for name, value in _assignments(component):
            short = flag == "--set" and name in ("alpha", "epsilon", "gamma")
            words += [f"--{name}", value] if short else [flag, f"{name}={value}"]
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", _flag_value(value)]
    return shlex.join(words + ["--no-keep-q"] * (not asked["keep_q"]))


def _assignments(described: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    if str(described["fields"].get("origin")).startswith("gymnasium:"):
        return pairs
    for name, value in _changed(described).items():
        pairs.append((prefix + name, _flag_value(value)))
        pairs += _assignments(value, f"{prefix}{name}.") if isinstance(value, dict) and "class" in value else []
    return pairs


def _flag_value(value: Any) -> str:
    match value:
        case {"fields": {"origin": str(origin)}} if origin.startswith("gymnasium:"):
            return origin
        case {"class": _} if _class(value)[1]:
            return command_name(_class(value)[1])
        case {"range": [start, stop, 1]}:
            return f"{start}:{stop}" if start else str(stop)
        case {"axis": None, "values": list(values)} | list(values) if not any(isinstance(x, dict) for x in values):
            return ",".join(map(str, values)) + "," * (len(values) == 1)
        case dict() | list():
            raise _NeedsPython
        case str() if "\n" in value or "," in value:
            raise _NeedsPython
    return str(value)


def _code(value: Any) -> str:
    match value:
        case {"class": _}:
            name, cls = _class(value)
            name = f"{_HOMES[name].replace('batchq', 'bq')}.{name}" if cls else name.rpartition(".")[2]
            return f"{name}({', '.join(f'{field}={_code(x)}' for field, x in _changed(value).items())})"
        case {"axis": name, "values": values}:
            return _code(values) if name is None else f"bq.Axis({name!r}, {_code(values)})"
        case {"range": bounds}:
            return f"range{tuple(bounds)}"
        case {"dict": items}:
            return "{" + ", ".join(f"{key!r}: {_code(item)}" for key, item in items.items()) + "}"
        case {"array": items}:
            return repr(items) if len(repr(items)) < 20_000 else "..."

        case {"repr": shown}:
            return shown
        case list():
            return f"[{', '.join(map(_code, value))}]"
    return repr(value)
