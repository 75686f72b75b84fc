"""Writing LLVM IR as text. Every value is a vector with one lane for each run."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchq.engines.base import Unsupported

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)


@dataclass(frozen=True)
class Vector:
    name: str
    dtype: np.dtype


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind in "biu":
        return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    if dtype not in (np.float32, np.float64):
        raise Unsupported(f"values of type {dtype}")
    return "float" if dtype == np.float32 else "double"


class Builder:
    """One function's body. No instruction carries a flag that lets LLVM assume anything.

    `flush` makes float results below the normal range zero, for a device that cannot be told to.
    """

    def __init__(self, lanes: int, flush: bool = False) -> None:
        self.lanes, self.flush = lanes, flush
        self.block = "entry"
        self._prologue: list[str] = []
        self._lines: list[tuple[str, int]] = []
        self._known: ChainMap[Any, Any] = ChainMap()
        self._numbers = itertools.count()

    @property
    def size(self) -> int:
        return len(self._lines)

    def text(self) -> str:
        return "\n".join(["entry:", *self._prologue, *(text for text, _ in self._lines)])

    def fresh(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def do(self, instruction: str) -> int:
        """Append an instruction, and give its line for `rewrite`."""
        self._lines.append((instruction, self.depth))
        return len(self._lines) - 1

    def rewrite(self, line: int, instruction: str) -> None:
        self._lines[line] = instruction, self._lines[line][1]

    def let(self, instruction: str) -> str:
        name = self.fresh()
        self.do(f"{name} = {instruction}")
        return name

    def once(self, key: Any, make: Any) -> Any:
        """`make()`, unless its result is already at hand."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def pure(self, instruction: str) -> str:
        """Equal instructions get one name, which is how two reads of one row are seen to be the same."""
        return self.once(instruction, lambda: self.let(instruction))

    def scratch(self, kind: str) -> str:
        name = self.fresh()
        self._prologue.append(f"{name} = alloca {kind}")
        return name

    def label(self, block: str) -> None:
        self.block = block
        self.do(f"{block}:")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may not run, so that what it computes cannot be used after it."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Code that shares no instruction with the rest, so that it can be moved."""
        known, self._known = self._known, ChainMap()
        yield
        self._known = known

    @property
    def depth(self) -> int:
        return len(self._known.maps)

    def rarely(self, condition: str, make: Callable[[], list[Vector]], otherwise: list[Vector]) -> list[Vector]:
        """`make() if condition else otherwise`, as a real branch."""
        before, branch, after = self.block, self.fresh("rare"), self.fresh("after")
        self.do(f"br i1 {self.let(f'call i1 @llvm.expect(i1 {condition}, i1 false)')}, label %{branch}, label %{after}")
        self.label(branch)
        with self.scope():
            made, end = make(), self.block
        self.do(f"br label %{after}")
        self.label(after)
        return [Vector(self.let(self.phi(x, before, y, end)), x.dtype) for x, y in zip(otherwise, made, strict=True)]

    def spread(self, first: int, start: int) -> None:
        """Deal out the lines from `start` on, which must stand `alone`, among those from `first` up to there."""
        ours, theirs = self._lines[first:start], self._lines[start:]
        # A line can go before any vector operation that always runs.
        work = [depth == self.depth and " x " in text and " = phi " not in text for text, depth in ours]
        places = np.concatenate([np.cumsum(work), np.linspace(0, 0.7 * sum(work), len(theirs)).astype(int)])
        both = ours + [(text, self.depth) for text, _ in theirs]
        self._lines[first:] = [both[i] for i in np.argsort(places, kind="stable")]

    def phi(self, x: Vector, x_from: str, y: Vector, y_from: str) -> str:
        return f"phi {self.type(x.dtype)} [{x.name}, %{x_from}], [{y.name}, %{y_from}]"

    def type(self, dtype: np.dtype) -> str:
        return f"<{self.lanes} x {scalar_type(dtype)}>"

    def typed(self, x: Vector) -> str:
        return f"{self.type(x.dtype)} {x.name}"

    def constant(self, value: Any, dtype: Any) -> Vector:
        number = np.array(value, dtype)
        if number.dtype.kind == "f":
            return self.cast("bitcast", self.constant(number.view(f"i{number.itemsize}"), f"i{number.itemsize}"), dtype)
        return Vector(f"splat ({scalar_type(number.dtype)} {int(number)})", number.dtype)

    def op(self, opcode: str, x: Vector, y: Vector | int | float) -> Vector:
        return Vector(self.pure(f"{opcode} {self.typed(x)}, {self._beside(x, y).name}"), x.dtype)

    def compare(self, predicate: str, x: Vector, y: Vector | int | float) -> Vector:
        opcode = "fcmp" if x.dtype.kind == "f" else "icmp"
        return Vector(self.op(f"{opcode} {predicate}", x, y).name, BOOL)

    def select(self, mask: Vector, yes: Vector | int | float, no: Vector) -> Vector:
        yes = self._beside(no, yes)
        return no if yes == no else Vector(self.pure(f"select {', '.join(map(self.typed, (mask, yes, no)))}"), no.dtype)

    def cast(self, opcode: str, x: Vector, dtype: Any) -> Vector:
        dtype = np.dtype(dtype)
        return Vector(self.pure(f"{opcode} {self.typed(x)} to {self.type(dtype)}"), dtype)

    def call(self, intrinsic: str, x: Vector, *more: Vector | int | float) -> Vector:
        arguments = ", ".join(self.typed(self._beside(x, y)) for y in (x, *more))
        return Vector(self.pure(f"call {self.type(x.dtype)} @llvm.{intrinsic}({arguments})"), x.dtype)

    def both(self, x: Vector | None, y: Vector | None) -> Any:
        """Where two masks hold. None is a mask that always does."""
        return self.op("and", x, y) if x and y else x or y

    def any(self, mask: Vector) -> str:
        bits = self.pure(f"bitcast {self.typed(mask)} to i{self.lanes}")
        return self.pure(f"icmp ne i{self.lanes} {bits}, 0")

    def _beside(self, x: Vector, y: Vector | int | float) -> Vector:
        return y if isinstance(y, Vector) else self.constant(y, x.dtype)
