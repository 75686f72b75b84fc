"""A described experiment as a Python script."""

import dataclasses
import math
from pathlib import PurePath, PurePosixPath
from typing import Any

import numpy as np
import xarray as xr

import batchq as bq
from batchq.store import arrays
from batchq.store.description import describe

_LARGEST_ARRAY = 20_000  # entries: a larger one is read from the result's file


def built_in(qualified: str) -> tuple[str, Any] | None:
    """The public name of one of batchq's classes or functions, and the thing itself."""
    module, _, name = qualified.partition(":")
    if module.startswith("batchq."):
        for home in (bq.worlds, bq.learners, bq.schedules, bq):
            if name in home.__all__:
                return f"{home.__name__.replace('batchq', 'bq')}.{name}", getattr(home, name)
    return None


def changed_fields(described: dict[str, Any]) -> dict[str, Any]:
    """Those that are not at their defaults. Of a user's class, the defaults are not known, or may change."""
    found, fields = built_in(described["class"]), described["fields"]
    defaults = {x.name: describe(x.default) for x in dataclasses.fields(found[1])} if found else {}
    if fields.get("explore") is not None:
        defaults["epsilon"] = None
    return {name: value for name, value in fields.items() if name not in defaults or value != defaults[name]}


class Script:
    """`files` are those of the user's modules."""

    def __init__(self, files: dict[str, str], result: xr.Dataset) -> None:
        self._files, self._result = files, result
        self._imports = {"import batchq as bq"}
        self._statements: dict[str, None] = {}
        self._missing: dict[str, None] = {}

    def of_a_sweep(self, world: Any, learner: Any, options: dict[str, Any]) -> str:
        arguments = [self._code(world), self._code(learner)]
        arguments += [f"{name}={self._code(value, list)}" for name, value in options.items()]
        call = "result = bq.sweep(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
        remarks = [f"# First define {what}, as you did for the sweep." for what in self._missing]
        parts = ["\n".join(lines) for lines in (sorted(self._imports), self._statements, remarks) if lines]
        return "\n\n".join([*parts, call])

    def _code(self, value: Any, sequence: type = tuple) -> str:
        """An expression. A static field must be hashable, so a `sequence` is a tuple unless it makes an axis."""
        match value:
            case {"class": str(name)}:
                return f"{self._name(name)}({self._arguments([], changed_fields(value))})"
            case {"call": "replace", "arguments": [made], "keywords": keywords}:
                return f"{self._code(made)}.replace({self._arguments([], keywords)})"
            case {"call": function, "arguments": arguments, "keywords": keywords}:
                return f"bq.{function}({self._arguments(arguments, keywords)})"
            case {"name": str(name)}:
                return self._name(name)
            case {"lambda": str(text), "needs": needs}:
                for name, needed in needs.items():
                    self._define(name, needed)
                return text
            case {"axis": None, "values": values}:
                return self._code(values, list)
            case {"axis": name, "values": values}:
                return f"bq.Axis({name!r}, {self._code(values, list)})"
            case {"range": bounds}:
                return f"range{tuple(bounds)}"
            case {"dict": items}:
                return "{" + ", ".join(f"{key!r}: {self._code(item)}" for key, item in items.items()) + "}"
            case {"array": items, "dtype": dtype}:
                self._imports.add("import numpy as np")
                return f"np.array({self._numbers(items)}, {dtype!r})"
            case {"variable": name, "shape": shape, "dtype": dtype}:
                if math.prod(shape) > _LARGEST_ARRAY or name not in self._result.variables:
                    return self._from_the_file(name, dtype)
                items = np.asarray(arrays.value(value, self._result), dtype or object).tolist()
                return self._code({"array": items, "dtype": dtype} if dtype else items, sequence)
            case {"repr": shown}:
                self._missing[f"what stands as ... below, which was {shown[:100]!r}"] = None
                return "..."
            case list():
                items = ", ".join(self._code(item) for item in value)
                return f"[{items}]" if sequence is list else f"({items}{',' if len(value) == 1 else ''})"
        return self._numbers(value)

    def _arguments(self, arguments: list[Any], keywords: dict[str, Any]) -> str:
        return ", ".join([*map(self._code, arguments), *(f"{name}={self._code(x)}" for name, x in keywords.items())])

    def _numbers(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._numbers, value))}]"
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def _name(self, qualified: str) -> str:
        """How the script refers to a class or function, which it imports if it can."""
        if found := built_in(qualified):
            return found[0]
        module, _, name = qualified.partition(":")
        local = name.rpartition("<locals>.")[2]
        outermost = local.partition(".")[0]
        if module == "__main__" or local != name:
            self._missing[outermost] = None
            return local

        path = PurePosixPath(self._files.get(module, f"{module}.py"))
        if path.parent.name:
            self._imports.add("import sys")
            self._statements[f"sys.path.append({str(path.parent)!r})"] = None
        if all(part.isidentifier() for part in path.stem.split(".")):
            self._statements[f"from {path.stem} import {outermost}"] = None
        else:
            self._imports.add("import importlib")
            self._statements[f"{outermost} = importlib.import_module({path.stem!r}).{outermost}"] = None
        return name

    def _define(self, name: str, value: Any) -> None:
        """Give a name that a lambda uses its value."""
        match value:
            case {"module": module}:
                self._imports.add(f"import {module}" if module == name else f"import {module} as {name}")
            case {"repr": _}:
                self._missing[name] = None
            case _ if (code := self._code(value, list)) != name:
                self._statements[f"{name} = {code}"] = None

    def _from_the_file(self, name: str, dtype: str | None) -> str:
        """A variable that holds an array or, with no `dtype`, a tuple."""
        file = PurePath(self._result.encoding.get("source", "result.nc")).name
        self._statements[f"stored = bq.load({file!r})  # the result's file holds the large arrays"] = None
        values = f"stored[{name!r}].values"
        return f"{values}.astype({dtype!r})" if dtype else f"tuple({values}.tolist())"
