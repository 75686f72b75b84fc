"""Writing LLVM IR as text. Every value is a vector with one lane for each run."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from batchq.engines.base import Unsupported

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
ENTRY = "entry"
"""The label that a function starts at."""

T = TypeVar("T")


@dataclass(frozen=True)
class Vector:
    name: str
    dtype: np.dtype


Operand = Vector | int | float
"""A number takes the dtype of the vector that it is used with."""


class _Line(NamedTuple):
    text: str
    depth: int
    """How many scopes it lies in."""


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind in "biu":
        return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    if dtype not in (np.float32, np.float64):
        raise Unsupported(f"values of type {dtype}")
    return "float" if dtype == np.float32 else "double"


class Builder:
    """One function's body. No instruction carries a flag that lets LLVM assume anything.

    `flush` makes subnormal float results zero, for a device that has no such mode.
    """

    def __init__(self, lanes: int, flush: bool = False) -> None:
        self.lanes = lanes
        self.flush = flush
        self.current_label = ENTRY
        self._allocas: list[str] = []
        self._lines: list[_Line] = []
        self._cache: ChainMap[Hashable, Any] = ChainMap()
        self._counter = itertools.count()

    @property
    def line_count(self) -> int:
        return len(self._lines)

    @property
    def depth(self) -> int:
        return len(self._cache.maps)

    def text(self) -> str:
        return "\n".join([f"{ENTRY}:", *self._allocas, *(line.text for line in self._lines)])

    # Lines and names

    def new_name(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._counter)}"

    def emit(self, instruction: str) -> int:
        """Append an instruction, and give its line for `rewrite`."""
        self._lines.append(_Line(instruction, self.depth))
        return len(self._lines) - 1

    def rewrite(self, line: int, instruction: str) -> None:
        self._lines[line] = self._lines[line]._replace(text=instruction)

    def assign(self, instruction: str) -> str:
        """Append an instruction, and give the name of its result."""
        name = self.new_name()
        self.emit(f"{name} = {instruction}")
        return name

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, unless its result is already in scope."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def pure(self, instruction: str) -> str:
        """Like `assign`, but equal instructions get one name. That is how two reads of a row become one."""
        return self.cached(instruction, lambda: self.assign(instruction))

    def alloca(self, llvm_type: str) -> str:
        name = self.new_name()
        self._allocas.append(f"{name} = alloca {llvm_type}")
        return name

    # Control flow

    def label(self, name: str) -> None:
        self.current_label = name
        self.emit(f"{name}:")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may not run, so that what it computes cannot be used after it."""
        self._cache = self._cache.new_child()
        yield
        self._cache = self._cache.parents

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Code that shares no instruction with the rest, so that it can be moved."""
        outer = self._cache
        self._cache = ChainMap()
        yield
        self._cache = outer

    def if_unlikely(self, condition: str, then: Callable[[], list[Vector]], otherwise: list[Vector]) -> list[Vector]:
        """`then() if condition else otherwise`, as a real branch that is seldom taken."""
        before = self.current_label
        branch, after = self.new_name("rare"), self.new_name("after")
        hinted = self.assign(f"call i1 @llvm.expect(i1 {condition}, i1 false)")
        self.emit(f"br i1 {hinted}, label %{branch}, label %{after}")
        self.label(branch)
        with self.scope():
            results = then()
        end_of_branch = self.current_label
        self.emit(f"br label %{after}")
        self.label(after)
        return [
            Vector(self.assign(self.phi(usual, before, rare, end_of_branch)), usual.dtype)
            for usual, rare in zip(otherwise, results, strict=True)
        ]

    def phi(self, x: Vector, x_label: str, y: Vector, y_label: str) -> str:
        return f"phi {self.type(x.dtype)} [{x.name}, %{x_label}], [{y.name}, %{y_label}]"

    def interleave(self, start: int, middle: int) -> None:
        """Move the `isolated` lines from `middle` on in among the lines from `start` to `middle`, evenly."""
        staying = self._lines[start:middle]
        moving = [_Line(line.text, self.depth) for line in self._lines[middle:]]
        # A line can go before any vector operation that always runs.
        is_opening = [depth == self.depth and " x " in text and " = phi " not in text for text, depth in staying]
        targets = np.linspace(0, 0.7 * sum(is_opening), len(moving)).astype(int)
        order = np.argsort(np.concatenate([np.cumsum(is_opening), targets]), kind="stable")
        lines = staying + moving
        self._lines[start:] = [lines[index] for index in order]

    # Operations on vectors

    def type(self, dtype: np.dtype) -> str:
        return f"<{self.lanes} x {scalar_type(dtype)}>"

    def typed(self, x: Vector) -> str:
        return f"{self.type(x.dtype)} {x.name}"

    def constant(self, value: ArrayLike, dtype: DTypeLike) -> Vector:
        number = np.array(value, dtype)
        if number.dtype.kind == "f":
            bits = number.view(f"i{number.itemsize}")
            return self.cast("bitcast", self.constant(bits, bits.dtype), dtype)
        return Vector(f"splat ({scalar_type(number.dtype)} {int(number)})", number.dtype)

    def op(self, opcode: str, x: Vector, y: Operand) -> Vector:
        y = self._as_vector(y, x.dtype)
        return Vector(self.pure(f"{opcode} {self.typed(x)}, {y.name}"), x.dtype)

    def compare(self, predicate: str, x: Vector, y: Operand) -> Vector:
        opcode = "fcmp" if x.dtype.kind == "f" else "icmp"
        return Vector(self.op(f"{opcode} {predicate}", x, y).name, BOOL)

    def select(self, mask: Vector, yes: Operand, no: Vector) -> Vector:
        yes = self._as_vector(yes, no.dtype)
        if yes == no:
            return no
        return Vector(self.pure(f"select {self.typed(mask)}, {self.typed(yes)}, {self.typed(no)}"), no.dtype)

    def cast(self, opcode: str, x: Vector, dtype: DTypeLike) -> Vector:
        dtype = np.dtype(dtype)
        return Vector(self.pure(f"{opcode} {self.typed(x)} to {self.type(dtype)}"), dtype)

    def call(self, intrinsic: str, x: Vector, *more: Operand) -> Vector:
        arguments = ", ".join(self.typed(self._as_vector(y, x.dtype)) for y in (x, *more))
        return Vector(self.pure(f"call {self.type(x.dtype)} @llvm.{intrinsic}({arguments})"), x.dtype)

    def both(self, x: Vector | None, y: Vector | None) -> Any:
        """Where two masks hold. None is a mask that always does, and is the result only if both are None."""
        return self.op("and", x, y) if x and y else x or y

    def any_lane(self, mask: Vector) -> str:
        """Whether a mask holds in any lane, as an i1."""
        bits = self.pure(f"bitcast {self.typed(mask)} to i{self.lanes}")
        return self.pure(f"icmp ne i{self.lanes} {bits}, 0")

    def _as_vector(self, operand: Operand, dtype: np.dtype) -> Vector:
        return operand if isinstance(operand, Vector) else self.constant(operand, dtype)
