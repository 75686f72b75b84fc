"""The base of worlds, learners and their parts: a frozen dataclass that is a pytree."""

import dataclasses
import inspect
import re
import sys
import typing
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from batchq.api.errors import BatchqError, unknown
from batchq.api.fields import Axis, Field


@dataclass_transform(frozen_default=True)
class Component:
    """Annotated attributes of a subclass become its fields, checked when it is made.

    Float fields are traced, so a grid over them compiles once. Int, bool and str fields are static.
    Array fields are data that all runs share. A list in a scalar field is an axis to sweep over.
    A subclass may check how its fields fit together in `__post_init__`, which sees one cell at a time.
    """

    __revision__: ClassVar[int] = 1
    """Stored results know a built-in class by its name and this. It rises if the class's numbers must change."""
    __fields__: ClassVar[dict[str, Field]] = {}
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

    def __init_subclass__(cls) -> None:
        annotations = _annotations(cls)
        for name in cls.__fields__.keys() & vars(cls).keys() - annotations.keys():
            raise BatchqError(
                f"{cls.__name__}.{name} overrides a field, so it needs an annotation, "
                f"as in `{name}: {type(vars(cls)[name]).__name__} = {vars(cls)[name]!r}`"
            )
        for name in annotations.keys() & vars(cls).keys():
            default = vars(cls)[name]
            if not isinstance(default, typing.Hashable):  # safe to share, since an instance takes a copy
                setattr(cls, name, dataclasses.field(default_factory=lambda default=default: default))  # type: ignore[misc]
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=True, kw_only=True)  # type: ignore[call-overload]
        inherited = {name: f for base in cls.__mro__[::-1] for name, f in vars(base).get("__fields__", {}).items()}
        cls.__fields__ = {
            field.name: Field.annotated(field.name, annotations[field.name], inherited.get(field.name))
            if field.name in annotations
            else inherited[field.name]
            for field in dataclasses.fields(cls)
        }
        # Both functions read the fields when they are called. A class that cloudpickle rebuilds is
        # still empty at this point, and would otherwise lose its parameters without a word.
        jax.tree_util.register_pytree_with_keys(cls, _flatten, cls._unflatten)

    def __init__(self, *ordered: Any, **named: Any) -> None:
        owner, fields = type(self).__name__, self.__fields__
        if len(ordered) > len(fields):
            raise BatchqError(f"{owner} has {len(fields)} fields, but was given {len(ordered)} values")
        given = dict(zip(fields, ordered, strict=False))
        for name, value in named.items():
            if name not in fields:
                if name in dir(self):
                    raise BatchqError(f"{owner}.{name} is no field: to be one, it needs an annotation like `: float`")
                raise unknown(f"{owner} field", name, fields)
            if name in given:
                raise BatchqError(f"{owner} was given {name} twice")
            given[name] = value
        given |= {name: self.default(name) for name in fields if name not in given}
        try:
            # In the order given, which becomes the order of a sweep's dimensions.
            vars(self).update({name: fields[name].clean(value) for name, value in given.items()})
        except BatchqError as error:
            raise BatchqError(f"{owner}: {error}") from None
        if hasattr(self, "__post_init__") and not self.axes():
            before = dict(vars(self))
            self.__post_init__()
            for name in (name for name, value in vars(self).items() if before.get(name, self) is not value):
                raise BatchqError(
                    f"{owner}.__post_init__ sets {name}, which would not follow a sweep over the other fields: "
                    "make it a @property"
                )

    @classmethod
    def default(cls, name: str) -> Any:
        """What a field holds when it is not given."""
        field = cls.__dataclass_fields__[name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        if field.default is dataclasses.MISSING:
            raise BatchqError(f"{cls.__name__} needs a value for {name}")
        return field.default

    @classmethod
    def is_default(cls, name: str, value: Any) -> bool:
        """Whether a field that is not given would hold this value."""
        try:
            default = cls.__fields__[name].clean(cls.default(name))
        except (KeyError, BatchqError):
            return False
        if isinstance(default, np.ndarray) or isinstance(value, np.ndarray):
            return np.array_equal(default, value)
        return type(default) is type(value) and repr(default) == repr(value)

    @classmethod
    def ready_made(cls) -> bool:
        """Whether it can be made with no arguments, and is not just a base for others."""
        fields = cls.__dataclass_fields__
        given = (
            fields[x].default is not dataclasses.MISSING or fields[x].default_factory is not dataclasses.MISSING
            for x in cls.__fields__
        )
        return not inspect.isabstract(cls) and all(given)

    def settings(self) -> dict[str, Any]:
        """The fields and their values."""
        return {name: value for name, value in vars(self).items() if name in self.__fields__}

    def axes(self) -> dict[tuple[str, ...], Axis]:
        """The fields that are swept, nested ones included, by their path of names."""
        axes: dict[tuple[str, ...], Axis] = {}
        for name, value in self.settings().items():
            if isinstance(value, Axis):
                axes[name,] = value
            elif isinstance(value, Component):
                axes |= {(name, *path): axis for path, axis in value.axes().items()}
        return axes

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**self.settings() | changes)

    def at(self, values: dict[tuple[str, ...], Any]) -> Self:
        """One cell of a grid: a copy with a value for each path in `axes`."""
        changes = {path[0]: value for path, value in values.items() if len(path) == 1}
        for name in {path[0] for path in values} - changes.keys():
            changes[name] = vars(self)[name].at({path[1:]: x for path, x in values.items() if path[0] == name})
        return self.replace(**changes) if changes else self

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            return f"<array {value.shape}>" if isinstance(value, np.ndarray) else repr(value)

        shown = [f"{name}={show(vars(self)[name])}" for name in self.__fields__ if vars(self)[name] is not None]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        (ours, structure), (theirs, other_structure) = jax.tree.flatten(self), jax.tree.flatten(other)
        return structure == other_structure and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash((type(self), *(leaf for leaf in jax.tree.leaves(self) if isinstance(leaf, float))))

    @classmethod
    def _unflatten(cls, structure: tuple[tuple, tuple], children: Any) -> Self:
        static, traced = structure
        self = object.__new__(cls)
        vars(self).update(static, **dict(zip(traced, children, strict=True)))
        return self


def _flatten(self: Component) -> tuple[list, tuple[tuple, tuple]]:
    values = vars(self)
    traced = tuple(name for name, field in self.__fields__.items() if field.traced(values[name]))
    static = tuple((name, values[name]) for name in self.__fields__ if name not in traced)
    return [(jax.tree_util.GetAttrKey(name), values[name]) for name in traced], (static, traced)


def _annotations(cls: type) -> dict[str, Any]:
    """The class's own annotations, evaluated where the class was written."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != cls.__module__:
        frame = frame.f_back
    try:
        return inspect.get_annotations(cls, globals=frame.f_globals, locals=dict(frame.f_locals), eval_str=True)
    except NameError as error:
        raise BatchqError(f"{cls.__name__} has an annotation that cannot be read: {error}") from None


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("batchq.")


def parts_of(value: Any) -> list[Any]:
    """The components and functions in a value, itself included."""
    if isinstance(value, Component):
        return [value, *parts_of(tuple(value.settings().values()))]
    if isinstance(value, tuple):
        return [part for item in value if not isinstance(item, str | float | int) for part in parts_of(item)]
    return [value] if callable(value) else []


def users_parts(value: Any) -> list[Any]:
    """Those that batchq does not define."""
    return [part for part in parts_of(value) if not (isinstance(part, Component) and is_built_in(type(part)))]


def revisions(value: Any) -> dict[str, int]:
    """Of the built-in classes in a value, and of those that a user's classes inherit from, where it is not 1."""
    classes = {cls for part in parts_of(value) if isinstance(part, Component) for cls in type(part).__mro__}
    own = {cls.__name__: vars(cls).get("__revision__", 1) for cls in classes if is_built_in(cls)}
    return {name: own[name] for name in sorted(own) if own[name] != 1}


def command_name(cls: type) -> str:
    """What the command line calls a class: `expected-sarsa`."""
    return re.sub(r"(?<=[a-zA-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "-", cls.__name__).lower()
