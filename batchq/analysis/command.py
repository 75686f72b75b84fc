"""A described experiment as a shell command, where flags can say all of it."""

import re
import shlex
from typing import Any

from batchq.analysis.script import built_in, changed_fields
from batchq.api.component import command_name


class NeedsPython(Exception):
    """Flags cannot say this."""


def command(world: Any, learner: Any, options: dict[str, Any]) -> str:
    learners = _alike(learner["dict"]) if "dict" in learner else [learner]
    words = ["batchq", "sweep", _value(world), "--learner", ",".join(map(_value, learners))]
    for name, value in _assignments(world):
        words += ["--world", f"{name}={value}"]
    for name, value in _assignments(learners[0]):
        words += [f"--{name}", value] if name in ("alpha", "epsilon", "gamma") else ["--set", f"{name}={value}"]
    for name, value in options.items():
        words += ["--no-keep-q"] if name == "keep_q" else [f"--{name.replace('_', '-')}", _value(value)]
    return shlex.join(words)


def _alike(learners: dict[str, Any]) -> list[Any]:
    """Flags give several learners the same settings, and their classes' names as labels."""
    settings = [changed_fields(learner) for learner in learners.values()]
    named = all(learner["class"].endswith(f":{label}") for label, learner in learners.items())
    if len(learners) < 2 or not named or any(fields != settings[0] for fields in settings):
        raise NeedsPython
    return list(learners.values())


def _assignments(described: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    pairs = []
    for name, value in changed_fields(described).items() if "class" in described else ():
        pairs.append((prefix + name, _value(value)))
        if isinstance(value, dict):
            pairs += _assignments(value, f"{prefix}{name}.")
    return pairs


def _value(value: Any) -> str:
    match value:
        case {"call": "worlds.from_gymnasium", "arguments": [str(name)], "keywords": keywords} if not keywords:
            return f"gymnasium:{name}"
        case {"class": name} if (found := built_in(name)) and hasattr(found[1], "ready_made") and found[1].ready_made():
            return command_name(found[1])
        case {"range": [start, stop, 1]}:
            return f"{start}:{stop}" if start else str(stop)
        case {"axis": None, "values": list(values)} | list(values) if all(map(_is_a_word, values)):
            listed = ",".join(map(str, values))
            could_be_one_number = len(values) == 1 or re.fullmatch(r"-?\d{1,2},\d{3}", listed)
            return f"[{listed}]" if could_be_one_number else listed
        case _ if _is_a_word(value):
            return str(value)
    raise NeedsPython


def _is_a_word(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and value.isidentifier())
