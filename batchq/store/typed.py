"""What the user typed, where an experiment's fields do not say it: recorders, lambdas, and importers' arguments."""

import ast
import dataclasses
import enum
import inspect
import linecache
import numbers
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from batchq.api.calls import Call
from batchq.api.component import Component
from batchq.step.purity import closure_variables
from batchq.store.arrays import Arrays
from batchq.store.description import describe, qualified_name, to_json


def typed(arrays: Arrays, world: Any, learner: Any, recorders: dict[str, Any]) -> str:
    """JSON, tagged as `describe` does it. A world or learner is left out if that has nothing to add."""
    files: dict[str, str] = {}
    within: list[Any] = []
    additions = 0

    def special(value: Any) -> Any:
        nonlocal additions
        if type(value) in (bool, int, float, str):
            return None
        files.update(_file_of(value))
        if any(value is outer for outer in within):  # a lambda that refers to itself
            return {"repr": "itself"}
        within.append(value)
        found = _special(value, lambda part: describe(part, special))
        within.pop()
        additions += found is not None
        return found

    parts = {}
    for name, value in (("world", world), ("learner", learner), ("record", recorders)):
        before, described = additions, describe(value, special)
        if additions > before:
            parts[name] = arrays.taken_from(described, f"typed.{name}")
    return to_json(parts | {"files": files})


def _special(value: Any, described: Callable[[Any], Any]) -> Any:
    """None for a value that `describe` handles well enough."""
    if isinstance(call := getattr(value, "made_by", None), Call):
        keywords = {name: described(item) for name, item in call.keywords.items()}
        return {"call": call.function, "arguments": described(call.arguments), "keywords": keywords}
    if isinstance(value, enum.Enum):
        return {"name": f"{qualified_name(type(value))}.{value.name}"}
    if inspect.ismodule(value):
        return {"module": value.__name__}
    if inspect.isfunction(value) and value.__name__ == "<lambda>":
        return _lambda(value, described) or {"repr": "<lambda>"}
    if callable(value) and not isinstance(value, Component) and hasattr(value, "__qualname__"):
        return {"name": qualified_name(value)} if getattr(value, "__module__", None) else None
    if dataclasses.is_dataclass(value) and not isinstance(value, Component | type) and _is_a_recorder(type(value)):
        fields = {field.name: described(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"class": qualified_name(type(value)), "fields": fields}
    if isinstance(value, jax.Array):
        return described(np.asarray(value))
    if isinstance(value, np.generic):
        return described(value.item())
    if hasattr(value, "to_numpy"):
        return described(value.to_numpy())
    return None


def _is_a_recorder(cls: type) -> bool:
    return cls.__module__.startswith("batchq.") and hasattr(cls, "scoring")


def _file_of(value: Any) -> dict[str, str]:
    """The file that defines a user's class or function, if that is a module below the working folder."""
    name = getattr(value if inspect.isfunction(value) else type(value), "__module__", "")
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file or "." in name or name == "__main__":
        return {}
    path = Path(file)
    if not path.is_relative_to(Path.cwd()) or path.name == "__init__.py" or "site-packages" in path.parts:
        return {}
    return {name: path.relative_to(Path.cwd()).as_posix()}


def _lambda(function: Any, described: Callable[[Any], Any]) -> dict[str, Any] | None:
    """Its text, with the numbers that it refers to written out, and what else it `needs`.

    A string that it refers to is not stored, since that might be private.
    """
    if (node := _source(function)) is None:
        return None
    bound = {x.arg for x in ast.walk(node) if isinstance(x, ast.arg)}
    bound |= {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    visible, needs = function.__globals__ | closure_variables(function), {}

    def written_out(value: Any, name: str) -> ast.expr:
        if isinstance(value, numbers.Real) and np.isfinite(float(value)) and not isinstance(value, enum.Enum):
            return ast.parse(repr(np.asarray(value).item()), mode="eval").body
        needs[name] = {"repr": name} if _may_hold_text(value) else described(value)
        return ast.Name(name)

    class Names(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return name if name.id in bound or name.id not in visible else written_out(visible[name.id], name.id)

    node.body = Names().visit(node.body)
    defaults = zip(reversed(function.__defaults__ or ()), reversed(node.args.args), strict=False)
    node.args.defaults = [
        written_out(value, f"{arg.arg}_{function.__code__.co_firstlineno}") for value, arg in defaults
    ]
    node.args.defaults.reverse()
    return {"lambda": ast.unparse(node), "needs": needs}


def _may_hold_text(value: Any) -> bool:
    """Anything but numbers, arrays, code and components."""
    if isinstance(value, list | tuple):
        return any(map(_may_hold_text, value))
    plain_enough = isinstance(value, numbers.Number | np.ndarray | jax.Array | Component | enum.Enum)
    return not (plain_enough or inspect.ismodule(value) or hasattr(value, "__qualname__"))


def _source(function: Any) -> ast.Lambda | None:
    """The innermost lambda of its file that holds all of its instructions."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError:
        return None
    spans = [((line, left), (last, right)) for line, last, left, right in code.co_positions() if line and right]

    def holds_it(node: ast.Lambda) -> bool:
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return node.lineno == code.co_firstlineno and all(start <= first and last <= end for first, last in spans)

    found = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and spans and holds_it(node)]
    return found[-1] if found else None
