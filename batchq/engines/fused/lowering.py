"""Evaluating a jaxpr into LLVM IR. Every target shares this.

A value is an array of numbers that are known now, an array of vectors, or a `Table` in memory.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES
from batchq.engines.fused.arrays import FOLDS, REARRANGEMENTS, each
from batchq.engines.fused.indexing import INDEXING, Window
from batchq.engines.fused.ir import Builder, Vector
from batchq.engines.fused.memory import Buffer, LastRow, NotInPlace, Table
from batchq.tracing import portable
from batchq.tracing.jaxprs import bind, interpret, place_of

MAX_VECTORS = 512  # in one array
MAX_INSTRUCTIONS = 30_000  # past this, LLVM takes longer than it saves
FEW = 8  # cells; an array of no more is indexed by comparing, not by address

_SAME_CELLS = ("reshape", "squeeze", "copy", "stop_gradient", "convert_element_type")
# Parameters that make no difference to the numbers. Any other that a rule does not take must be empty.
_OF_NOTHING = {"reduce_sum": 0, "reduce_prod": 1, "reduce_or": 0}
_HINTS = {"weak_type", "sharding", "out_sharding", "indices_are_sorted", "unique_indices", "unroll"}


class Lowering:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.active: Vector | None = None
        """The lanes for which the code at hand really runs."""
        self.shared: list[tuple[np.ndarray, Buffer]] = []
        """Constant arrays that the code looks things up in."""

    def call(self, closed: ClosedJaxpr, *arguments: Any) -> list[Any]:
        return interpret(closed, arguments, self._apply)

    def vectors(self, value: Any, use: str = "a use of all the cells") -> np.ndarray:
        """Any value as an array of vectors."""
        if isinstance(value, Table):
            if value.buffer.leaf is not None or value.buffer.size > MAX_VECTORS:
                raise NotInPlace(value.buffer, use)
            return Window.at(self.b, value.shape, value.shape, [0] * len(value.shape)).read(self.b, value)
        _check_size(value.shape)
        return each(lambda x: self.b.constant(x, value.dtype), value) if _is_known(value) else value

    def _apply(self, eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        try:
            if self.b.size > MAX_INSTRUCTIONS:
                raise Unsupported(f"more than {MAX_INSTRUCTIONS:,} instructions in one step")
            if eqn.effects or any(not isinstance(var.aval.dtype, np.dtype) for var in (*eqn.invars, *eqn.outvars)):  # type: ignore[attr-defined]
                raise Unsupported("a side effect, or a key from jax.random")
            results = self._evaluate(eqn, [x if isinstance(x, Table) else np.asarray(x) for x in operands])
        except Unsupported as error:
            error.place = error.place or f"{eqn.primitive.name}{place_of(eqn)}"
            raise
        return results if eqn.primitive.multiple_results else [results]

    def _evaluate(self, eqn: JaxprEqn, operands: list[Any]) -> Any:
        results: list[Any] = [var.aval for var in eqn.outvars]
        name, b, first, result = eqn.primitive.name, self.b, _first(operands), _first(results)
        if name in ("cond", "while", "scan"):
            return _given(getattr(self, f"_{name}"), eqn)(*operands)
        if name in _SAME_CELLS and eqn.invars[0].aval.dtype == result.dtype:  # type: ignore[attr-defined]
            if name == "reshape" and eqn.params["dimensions"] is not None:
                first = self.vectors(first).transpose(eqn.params["dimensions"])
            return replace(first, shape=result.shape) if isinstance(first, Table) else first.reshape(result.shape)
        if all(map(_is_known, operands)):
            if name in REARRANGEMENTS:
                return _given(REARRANGEMENTS[name], eqn)(*operands)
            if name == "convert_element_type" and np.can_cast(operands[0].dtype, result.dtype):
                return operands[0].astype(result.dtype)
            # XLA folds special functions of a constant to other bits than it computes, so those are left out.
            if name == "sort" or (
                name in (*RULES, *FOLDS, *INDEXING) and max(x.size for x in (*operands, *results)) > 64
            ):
                with jax.default_device(jax.local_devices(backend="cpu")[0]):
                    found = jax.device_get(jax.jit(portable.for_xla(lambda *xs: bind(eqn, xs)))(*operands))
                return found if eqn.primitive.multiple_results else found[0]
        if name == "select_n" and any(isinstance(x, Table) for x in operands[1:]):
            return self._choose(self._one_for_all(first, operands[1:]), operands[1:])
        if name == "slice" and isinstance(first, Table):
            starts, limits, strides = (eqn.params[key] for key in ("start_indices", "limit_indices", "strides"))
            sizes = _check_size(np.subtract(limits, starts))
            return Window.at(b, first.shape, sizes, starts).read(b, first)[*(slice(0, None, x) for x in strides or ())]
        if name in INDEXING:
            writes = name.startswith("scatter") or name == "dynamic_update_slice"
            _check_size(() if writes else result.shape)
            update = {"dynamic_update_slice": 1}.get(name, 2 if writes else None)
            rest = [x if _is_known(x) and i != update else self.vectors(x) for i, x in enumerate(operands[1:], 1)]
            return _given(INDEXING[name], eqn)(b, self._indexable(first, writes), *rest)
        if name == "broadcast_in_dim" and not isinstance(first, Table):
            return _given(REARRANGEMENTS[name], eqn)(first)  # a view, which may be a mask for whole tables
        if name not in (*RULES, *FOLDS, *REARRANGEMENTS):
            raise Unsupported("no rule for this primitive")
        if name in _OF_NOTHING and first.size == 0:
            return np.full(result.shape, _OF_NOTHING[name], result.dtype)
        arrays = [self.vectors(x) for x in operands]
        if name in RULES:
            return each(functools.partial(_given(RULES[name], eqn), b), *arrays)
        return _given(FOLDS[name], eqn)(b, *arrays) if name in FOLDS else _given(REARRANGEMENTS[name], eqn)(*arrays)

    def _indexable(self, value: Any, written: bool) -> Table | np.ndarray:
        """A constant array of any size becomes one table that all runs share."""
        if isinstance(value, Table):
            return value
        if not _is_known(value) or value.size <= FEW or (written and value.size <= MAX_VECTORS):
            return self.vectors(value)
        if value.size >= 2**31 - 8:
            raise Unsupported("an array of 2^31 cells or more")
        cells = np.ascontiguousarray(value).reshape(-1)
        for known, buffer in self.shared:
            if known.dtype == cells.dtype and np.array_equal(known.view(np.uint8), cells.view(np.uint8)):
                return Table(buffer, value.shape)
        self.shared.append((cells, Buffer(f"%shared{len(self.shared)}", cells.dtype, cells.size)))
        return Table(self.shared[-1][1], value.shape)

    def _one_for_all(self, which: Any, cases: Sequence[Any]) -> Vector:
        if isinstance(which, Table) or (which.size > 1 and any(which.strides)):
            raise NotInPlace(next(x.buffer for x in cases if isinstance(x, Table)), "a choice for each cell")
        return self.vectors(which.flat[:1])[0]

    def _choose(self, which: Vector, cases: Sequence[Any]) -> Any:
        tables = [x for x in cases if isinstance(x, Table)]
        if len(tables) < len(cases):
            arrays = [self.vectors(x, "a choice between a table and a new array") for x in cases]
            return each(functools.partial(RULES["select_n"], self.b, which), *arrays)
        chosen = tables[0]
        for index, table in enumerate(tables[1:], start=1):
            chosen = table.merged(self.b, RULES["ge"](self.b, which, index), chosen)
        return chosen

    @contextmanager
    def _only(self, mask: Vector | None) -> Iterator[None]:
        before, self.active = self.active, self.b.both(self.active, mask)
        yield
        self.active = before

    def _cond(self, index: np.ndarray, *operands: Any, branches: tuple) -> list[Any]:
        """Lanes go different ways, so every branch runs. But if no lane takes the last of two, it is skipped."""
        b = self.b
        which = RULES["min"](b, RULES["max"](b, self.vectors(index).item(), 0), len(branches) - 1)

        def run(number: int) -> list[Any]:
            with self._only(b.compare("eq", which, number)):
                return self.call(branches[number], *operands)

        def chosen(first: list[Any]) -> list[Any]:
            return [self._choose(which, cases) for cases in zip(first, *map(run, range(1, len(branches))), strict=True)]

        if len(branches) != 2 or any(isinstance(x, Table) for x in operands):
            return chosen(run(0))
        usual = [self.vectors(x) for x in run(0)]
        cells = iter(b.rarely(b.any(b.compare("eq", which, 1)), lambda: _cells(chosen(usual)), _cells(usual)))
        return [each(lambda _: next(cells), x) for x in usual]

    def _while(
        self, *operands: Any, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int
    ) -> list[Any]:
        first, second = cond_nconsts, cond_nconsts + body_nconsts
        return self.loop(
            operands[second:],
            lambda carry, _: self.call(body_jaxpr, *operands[first:second], *carry),
            condition=lambda carry: self.call(cond_jaxpr, *operands[:first], *carry)[0],
        )

    def _scan(self, *operands: Any, jaxpr: ClosedJaxpr, length: int, reverse: bool, **sizes: Any) -> list[Any]:
        """As `fori_loop` makes it. How it counts its operands depends on the version of JAX."""
        if sizes.keys() == {"ft_in", "ft_out"}:
            consts, carried = (len(list(part)) for part in sizes["ft_in"].unpack()[:2])
        else:
            consts, carried = sizes["num_consts"], sizes["num_carry"]
        if consts + carried != len(operands) or carried != len(jaxpr.out_avals):
            raise Unsupported("a scan with inputs or outputs for each turn")
        return self.loop(operands[consts:], lambda carry, _: self.call(jaxpr, *operands[:consts], *carry), str(length))

    def loop(
        self, start: Sequence[Any], body: Callable, turns: str | None = None, condition: Callable | None = None
    ) -> list[Any]:
        """`carry = body(carry, turn)` for a number of `turns`, an i64, and in each lane while its `condition` holds."""
        b = self.b
        start = [x if isinstance(x, Table) and x.buffer.leaf is not None else self.vectors(x) for x in start]
        start = [x.committed(b, self.active) if isinstance(x, Table) else x for x in start]
        head, inside, after, entry = b.fresh("head"), b.fresh("body"), b.fresh("after"), b.block
        b.do(f"br label %{head}")
        b.label(head)
        turn, phis = b.fresh(), b.do("")
        carry = [x if isinstance(x, Table) else each(lambda cell: Vector(b.fresh(), cell.dtype), x) for x in start]

        going = b.both(self.active, self.vectors(condition(carry)).item()) if condition else None
        more = b.let(f"icmp slt i64 {turn}, {turns}") if turns else "true"
        b.do(f"br i1 {b.let(f'and i1 {more}, {b.any(going)}') if going else more}, label %{inside}, label %{after}")
        b.label(inside)
        with b.scope(), self._only(going):
            rows = {i: LastRow(b, x.buffer) for i, x in enumerate(carry) if isinstance(x, Table) and entry == "entry"}
            ends = [self._kept(old, new, going) for old, new in zip(carry, body(carry, turn), strict=True)]
            carried = [cell for i, row in rows.items() for cell in row.ends(b, ends[i])]
            carried += zip(_cells(carry), _cells(start), _cells(ends), strict=True)
            ends = [x.committed(b, self.active) if isinstance(x, Table) else x for x in ends]
        lines = [f"{turn} = phi i64 [0, %{entry}], [{b.let(f'add i64 {turn}, 1')}, %{b.block}]"]
        lines += [f"{x.name} = {b.phi(first, entry, last, b.block)}" for x, first, last in carried]
        b.rewrite(phis, "\n".join(lines))
        b.do(f"br label %{head}")
        b.label(after)
        return [end if isinstance(end, Table) else x for x, end in zip(carry, ends, strict=True)]

    def _kept(self, old: Any, new: Any, going: Vector | None) -> Any:
        """What the next turn gets in place of `old`."""
        if not isinstance(old, Table):
            new = self.vectors(new, "a copy")
            return each(functools.partial(self.b.select, going), new, old) if going else new
        if not isinstance(new, Table) or new.buffer is not old.buffer:
            raise NotInPlace(old.buffer, "a new value for every cell")
        return new


def _is_known(value: Any) -> bool:
    return not isinstance(value, Table) and value.dtype != object


def _first(results: list[Any]) -> Any:
    return results[0] if results else None


def _cells(values: Sequence[Any]) -> list[Vector]:
    return [cell for x in values if not isinstance(x, Table) for cell in x.flat]


def _check_size(shape: Any) -> Any:
    if math.prod(shape) > MAX_VECTORS:
        raise Unsupported(f"an array of {math.prod(shape):,} cells that is computed anew in each step")
    return shape


@functools.cache
def _keywords(rule: Callable) -> Any:
    parameters = inspect.signature(rule).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else parameters.keys()


def _given(rule: Callable, eqn: JaxprEqn) -> Callable:
    """`rule` with the equation's parameters. One that it does not know might change the answer."""
    taken = _keywords(getattr(rule, "__func__", rule))
    parameters = {key: x for key, x in eqn.params.items() if key not in _HINTS and (taken is None or key in taken)}
    for key, value in eqn.params.items():
        if key not in parameters and key not in _HINTS and value is not None and value != ():
            raise Unsupported(f"the parameter {key}={value}")
    return functools.partial(rule, **parameters)
