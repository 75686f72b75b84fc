"""Worlds and learners by name: the built-in ones, and those in a user's own file."""

import importlib.util
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from rich.console import Console
from rich.table import Table

from batchq import learners, schedules, worlds
from batchq.api.component import Component, command_name
from batchq.api.errors import BatchqError, unknown
from batchq.api.learner import Learner
from batchq.api.world import World

USER_FILES: set[str] = set()
"""Those that have been imported."""


def built_in(roles: Any) -> dict[str, type[Component]]:
    """The classes that can fill a role, by their names on the command line: `expected-sarsa`."""
    classes = [getattr(module, name) for module in (worlds, learners, schedules) for name in module.__all__]
    return {command_name(cls): cls for cls in classes if _fills(cls, roles) and cls.ready_made()}


def _fills(value: Any, roles: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, roles)


def bare(name: str) -> str:
    """A name without what people vary in typing it: case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


def find(name: Any, roles: Any, what: str, folder: Path) -> type[Component]:
    """The class that `name` means: a built-in one, or `file.py:Class` with the file in `folder`."""
    file, _, class_name = str(name).rpartition(":")
    if file.endswith(".py"):
        members = vars(_import(folder / Path(file).expanduser()))
        classes = {key: x for key, x in members.items() if _fills(x, roles)}
        if class_name not in classes:
            raise unknown(f"{what} in {file}:", class_name, classes)
        if missing := sorted(classes[class_name].__abstractmethods__):
            raise BatchqError(f"{class_name} in {file} must define {' and '.join(missing)}")
        return classes[class_name]
    if str(name).endswith(".py"):
        raise BatchqError(f"say which {what} in {name} to use, as in {name}:MyClass")
    known = built_in(roles)
    for key, cls in known.items():
        if bare(key) == bare(str(name)):
            return cls
    raise unknown(what, name, known)


def _import(path: Path) -> ModuleType:
    """Run a user's file once, as Python would import it from its folder."""
    if not path.is_file():
        raise BatchqError(f"there is no file {path}")
    path = path.resolve()
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.path.append(str(path.parent))
    USER_FILES.add(str(path))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def command() -> None:
    """Show the built-in worlds and learners, with their fields and defaults."""
    console = Console(markup=False, highlight=False)
    roles = {"world": World, "learner": Learner, "alpha, epsilon": schedules.Schedule, "explore": learners.Exploration}
    for title, role in roles.items():
        table = Table(title, "what it is", "fields", box=None, padding=(0, 1, 1, 1))
        table.columns[0].no_wrap = True
        for name, cls in built_in((role,)).items():
            fields = [f"{field}={cls.default(field)}" for field in cls.__fields__]
            table.add_row(name, inspect.cleandoc(cls.__doc__ or "").partition("\n")[0], " ".join(fields))
        console.print(table)
    console.print("Set a world's field with --world slip=0.1, and a learner's with --set ties=last.")
    console.print("Set a schedule's with --alpha visit-decay --set alpha.power=0.8.")
    console.print("For a class of your own, write file.py:Class in place of a name.")
    console.print("A world can also be gymnasium:Taxi-v4, a table (.csv), arrays (.npz) or a map (.txt).")
