"""The usual mistakes of a newcomer to JAX, told with the user's own line and what to write in its place."""

import ast
import contextlib
import dataclasses
import inspect
import linecache
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from batchq.api.errors import BatchqError

_TRACED = "a state, an action or a float field"
_DRAWS = (
    "chance has bernoulli(p), integer(n), categorical(probs), uniform(), normal() and loop(n, body, carry). "
    "To choose an item, write jnp.array(items)[chance.integer(len(items))]"
)
_REMEDIES: list[tuple[type[Exception], str, str]] = [
    (
        jax.errors.TracerBoolConversionError,
        "",
        f"Python cannot branch on {_TRACED}. Write jnp.where(condition, a, b) for `if`; &, | and ~ for `and`, `or` "
        "and `not`; jnp.maximum and jnp.minimum for max and min; jnp.isin for `in`; and jax.lax.while_loop for `while`",
    ),
    (
        jax.errors.TracerIntegerConversionError,
        "",
        f"A list, a string or range() cannot take {_TRACED}. Write jnp.array(items)[index], and loop with "
        "chance.loop or jax.lax.fori_loop",
    ),
    (
        jax.errors.TracerArrayConversionError,
        "",
        f"NumPy cannot compute with {_TRACED}. Write jnp in place of np, index a NumPy array as "
        "jnp.asarray(array)[index], and draw random numbers from `chance`",
    ),
    (
        jax.errors.ConcretizationTypeError,
        "",
        f"Python cannot turn {_TRACED} into a number of its own. Write x.astype(int) for int(x), drop float(x) and "
        ".item(), and write jnp in place of math. A shape must be a constant or an int field",
    ),
    (
        jax.errors.NonConcreteBooleanIndexError,
        "",
        "A mask cannot pick out items, since every shape is fixed. Write jnp.where(mask, x, -jnp.inf).max(), "
        "or the like",
    ),
    (
        TypeError,
        "item assignment",
        "JAX arrays cannot be changed in place. Write q = q.at[s, a].add(x), or q = q.at[s, a].set(x)",
    ),
    (
        TypeError,
        "unhashable type",
        f"A dict or a set cannot look up {_TRACED}. Keep the values in an array, and write jnp.array(values)[index]",
    ),
    (
        TypeError,
        "Shapes must be",
        "A shape must be a constant or an int field. Annotate the field as int, or use the largest shape and a mask",
    ),
    (TypeError, "Indexer must have integer", "An index must be an integer. Write index.astype(int), and // for /"),
    (
        IndexError,
        "lice",  # "Slice" or "slice"
        f"A slice's ends cannot depend on {_TRACED}. Write jnp.where(jnp.arange(n) < end, x, 0), "
        "or jax.lax.dynamic_slice",
    ),
    (
        dataclasses.FrozenInstanceError,
        "",
        "A world or learner cannot store anything on self. Keep it in the state or the memory, and return that",
    ),
    (AttributeError, "'Sampler' object has no attribute", _DRAWS),
    (AttributeError, "'Enumerator' object has no attribute", _DRAWS),
    (AttributeError, "can't set attribute", "A named tuple cannot be changed. Write memory = memory._replace(q=q)"),
]
"""The type of an error, some words of its message, and what the user is told."""

_LIBRARIES = [Path(__file__).parents[1], *(Path(package.__file__ or "").parent for package in (jax, np))]


class Mistake(BatchqError):
    """A mistake in a user's code, whose message gives its place."""

    def __init__(self, file: str, line: int, remedy: str) -> None:
        super().__init__(file, line, remedy)

    def __str__(self) -> str:
        file, line, remedy = self.args
        text = f"{file}, line {line}: {remedy}"
        code = linecache.getline(file, line).strip()
        return f"{text}. The line is: {code}" if code else text


@contextlib.contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Wrap the tracing of a user's code in this. An error that has a known remedy becomes a `Mistake`."""
    try:
        yield
    except Exception as error:
        remedies = [remedy for kind, words, remedy in _REMEDIES if isinstance(error, kind) and words in str(error)]
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_user_code(frame.filename)]
        frames = [frame for frame in frames if frame.name != "__setattr__"]  # a frozen dataclass generates that
        if not remedies or not frames:
            raise
        raise Mistake(frames[-1].filename, frames[-1].lineno or 0, remedies[0]) from None


def _is_user_code(filename: str) -> bool:
    path = Path(filename)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in path.parts
    return not is_standard and not any(map(path.is_relative_to, _LIBRARIES))


def check_updates_are_kept(cls: type) -> None:
    """Refuse `q.at[s, a].add(x)` as a statement of its own. JAX accepts it, and nothing would ever be learned."""
    for _, method in inspect.getmembers_static(cls, inspect.isfunction):
        file = method.__code__.co_filename
        line = _line_of_dropped_update(method) if _is_user_code(file) else None
        if line is not None:
            remedy = "This makes a changed copy, and drops it. Assign it, as in q = q.at[s, a].add(x)"
            raise Mistake(file, line, remedy)


def _line_of_dropped_update(function: Callable) -> int | None:
    try:
        lines, first = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError):  # it has no source, or is a part of a longer statement
        return None
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Subscript(ast.Attribute(attr="at")), "set" | "add"))):
                return first + node.lineno - 1
    return None
