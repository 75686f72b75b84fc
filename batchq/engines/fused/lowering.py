"""Evaluating a jaxpr into LLVM IR, with its loops and branches. Every target shares this."""

import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES, clamp
from batchq.engines.fused.arrays import FOLDS, REARRANGEMENTS, map_entries
from batchq.engines.fused.indexing import INDEXING, Box
from batchq.engines.fused.ir import ENTRY, Builder, Vector
from batchq.engines.fused.tables import Buffer, LoopVariable, NotInPlace, RowCache, Table, Value
from batchq.tracing import portable
from batchq.tracing.jaxprs import aval_of, bind, interpret, place_of

MAX_VECTORS = 512  # in one array
MAX_INSTRUCTIONS = 30_000  # past this, LLVM takes longer than it saves
FEW_ENTRIES = 8  # an array of no more is indexed by comparing, not by address
_LARGE_CONSTANT = 64  # entries; arithmetic on larger constants is done at once, and on smaller ones by LLVM

_RESHAPES = ("reshape", "squeeze", "copy", "stop_gradient", "convert_element_type")
"""Primitives that leave every entry as it is, provided that the dtype stays."""
_EMPTY_REDUCTIONS = {"reduce_sum": 0, "reduce_prod": 1, "reduce_or": 0}
_HINTS = {"weak_type", "sharding", "out_sharding", "indices_are_sorted", "unique_indices", "unroll"}
"""Parameters that make no difference to the numbers."""


class Lowering:
    """An interpreter of jaxprs, which emits the code for each equation."""

    def __init__(self, ir: Builder) -> None:
        self.ir = ir
        self.active: Vector | None = None
        """The lanes for which the code at hand really runs. None is all of them."""
        self.shared: list[tuple[np.ndarray, Buffer]] = []
        """Constant arrays that the code looks things up in."""

    def call(self, closed: ClosedJaxpr, *arguments: Value | np.generic) -> list[Value]:
        return interpret(closed, arguments, self._apply)

    def vectors(self, value: Value, use: str = "a use of all the entries") -> np.ndarray:
        """Any value as an array of vectors. `use` says what needs that, in case it is refused."""
        if isinstance(value, Table):
            if value.buffer.leaf is not None or value.buffer.size > MAX_VECTORS:
                raise NotInPlace(value.buffer, use)
            whole = Box.at(self.ir, value.shape, value.shape, [0] * len(value.shape))
            return whole.read(self.ir, value)
        _check_size(value.shape)
        if _is_constant(value):
            return map_entries(functools.partial(self.ir.constant, dtype=value.dtype), value)
        return value

    # Equations

    def _apply(self, eqn: JaxprEqn, operands: list[Any]) -> list[Value]:
        try:
            if self.ir.line_count > MAX_INSTRUCTIONS:
                raise Unsupported(f"more than {MAX_INSTRUCTIONS:,} instructions in one step")
            dtypes = (aval_of(var).dtype for var in (*eqn.invars, *eqn.outvars))
            if eqn.effects or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
                raise Unsupported("a side effect, or a key from jax.random")
            results = self._evaluate(eqn, [x if isinstance(x, Table) else np.asarray(x) for x in operands])
        except Unsupported as error:
            error.place = error.place or f"{eqn.primitive.name}{place_of(eqn)}"
            raise
        return results if eqn.primitive.multiple_results else [results]

    def _evaluate(self, eqn: JaxprEqn, operands: list[Any]) -> Any:
        """An equation's result, or a list of them if its primitive has several."""
        name = eqn.primitive.name
        control_flow: dict[str, Callable] = {"cond": self._cond, "while": self._while, "scan": self._scan}
        if name in control_flow:
            return _with_parameters(control_flow[name], eqn)(*operands)
        if name in _RESHAPES and aval_of(eqn.invars[0]).dtype == aval_of(eqn.outvars[0]).dtype:
            return self._reshape(eqn, operands[0])
        if all(map(_is_constant, operands)):
            folded = _fold_constants(eqn, operands)
            if folded is not None:
                return folded
        if name == "select_n" and _has_table(operands[1:]):
            which, *cases = operands
            return self._select(self._single_selector(which, cases), cases)
        if name == "slice" and _has_table(operands):
            return self._slice_table(eqn, operands[0])
        if name in INDEXING:
            return self._index(eqn, operands)
        if name == "broadcast_in_dim" and not _has_table(operands):
            # It stays a view, of any size, since it may be a mask that selects between whole tables.
            return _with_parameters(REARRANGEMENTS[name], eqn)(operands[0])
        return self._in_registers(eqn, operands)

    def _in_registers(self, eqn: JaxprEqn, operands: list[Any]) -> Any:
        name = eqn.primitive.name
        if name not in (*RULES, *FOLDS, *REARRANGEMENTS):
            raise Unsupported("no rule for this primitive")
        if name in _EMPTY_REDUCTIONS and math.prod(operands[0].shape) == 0:
            result = aval_of(eqn.outvars[0])
            return np.full(result.shape, _EMPTY_REDUCTIONS[name], result.dtype)

        arrays = [self.vectors(x) for x in operands]
        if name in RULES:
            return map_entries(functools.partial(_with_parameters(RULES[name], eqn), self.ir), *arrays)
        if name in FOLDS:
            return _with_parameters(FOLDS[name], eqn)(self.ir, *arrays)
        return _with_parameters(REARRANGEMENTS[name], eqn)(*arrays)

    def _reshape(self, eqn: JaxprEqn, value: Value) -> Value:
        if eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None:
            value = self.vectors(value).transpose(eqn.params["dimensions"])
        shape = aval_of(eqn.outvars[0]).shape
        return replace(value, shape=shape) if isinstance(value, Table) else value.reshape(shape)

    def _slice_table(self, eqn: JaxprEqn, table: Table) -> np.ndarray:
        starts = eqn.params["start_indices"]
        sizes = np.subtract(eqn.params["limit_indices"], starts).tolist()
        _check_size(sizes)
        entries = Box.at(self.ir, table.shape, sizes, starts).read(self.ir, table)
        return entries[tuple(slice(0, None, stride) for stride in eqn.params["strides"] or ())]

    def _index(self, eqn: JaxprEqn, operands: list[Value]) -> Value:
        """Indices that are constants stay numbers. The values to be written become vectors."""
        name = eqn.primitive.name
        if name == "dynamic_update_slice":
            update_position = 1
        elif name.startswith("scatter"):
            update_position = 2
        else:
            update_position = None
            _check_size(aval_of(eqn.outvars[0]).shape)

        others = [
            x if _is_constant(x) and position != update_position else self.vectors(x)
            for position, x in enumerate(operands[1:], start=1)
        ]
        rule = _with_parameters(INDEXING[name], eqn)
        return rule(self.ir, self._indexable(operands[0], is_written=update_position is not None), *others)

    def _indexable(self, value: Value, is_written: bool) -> Value:
        """A constant array of any size becomes one table that all runs share."""
        if isinstance(value, Table):
            return value
        largest_in_registers = MAX_VECTORS if is_written else FEW_ENTRIES
        if not _is_constant(value) or value.size <= largest_in_registers:
            return self.vectors(value)
        if value.size >= 2**31 - 8:
            raise Unsupported("an array of 2^31 entries or more")

        entries = np.ascontiguousarray(value).reshape(-1)
        for known, buffer in self.shared:
            if known.dtype == entries.dtype and np.array_equal(known.view(np.uint8), entries.view(np.uint8)):
                return Table(buffer, value.shape)
        buffer = Buffer(f"%shared{len(self.shared)}", entries.dtype, entries.size)
        self.shared.append((entries, buffer))
        return Table(buffer, value.shape)

    # Branches

    def _single_selector(self, which: Value, cases: Sequence[Value]) -> Vector:
        """The one vector that `which` was broadcast from. Tables can only be selected as a whole."""
        if isinstance(which, Table) or (which.size > 1 and any(which.strides)):
            table = next(case for case in cases if isinstance(case, Table))
            raise NotInPlace(table.buffer, "a choice for each entry")
        return self.vectors(which.flat[:1])[0]

    def _select(self, which: Vector, cases: Sequence[Value]) -> Value:
        tables = [case for case in cases if isinstance(case, Table)]
        if len(tables) < len(cases):
            arrays = [self.vectors(case, "a choice between a table and a new array") for case in cases]
            return map_entries(functools.partial(RULES["select_n"], self.ir, which), *arrays)
        chosen = tables[0]
        for index, table in enumerate(tables[1:], start=1):
            chosen = table.where(self.ir, RULES["ge"](self.ir, which, index), chosen)
        return chosen

    @contextmanager
    def _masked(self, mask: Vector | None) -> Iterator[None]:
        """Code that really runs only where `mask` holds."""
        outer = self.active
        self.active = self.ir.both(outer, mask)
        yield
        self.active = outer

    def _cond(self, index: np.ndarray, *operands: Value, branches: tuple[ClosedJaxpr, ...]) -> Sequence[Value]:
        """Lanes go different ways, so every branch runs. But the second of two is skipped if no lane takes it."""
        ir = self.ir
        which = clamp(ir, 0, self.vectors(index).item(), len(branches) - 1)

        def run_branch(number: int) -> list[Value]:
            with self._masked(ir.compare("eq", which, number)):
                return self.call(branches[number], *operands)

        def run_the_rest(first: Sequence[Value]) -> list[Value]:
            others = [run_branch(number) for number in range(1, len(branches))]
            return [self._select(which, cases) for cases in zip(first, *others, strict=True)]

        if len(branches) != 2 or _has_table(operands):
            return run_the_rest(run_branch(0))
        usual = [self.vectors(x) for x in run_branch(0)]
        is_taken = ir.any_lane(ir.compare("eq", which, 1))
        merged = iter(ir.if_unlikely(is_taken, lambda: _registers(run_the_rest(usual)), _registers(usual)))
        return [map_entries(lambda _: next(merged), x) for x in usual]

    # Loops

    def _while(
        self, *operands: Value, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int
    ) -> list[Value]:
        n_consts = cond_nconsts + body_nconsts
        cond_consts, body_consts = operands[:cond_nconsts], operands[cond_nconsts:n_consts]
        return self.loop(
            operands[n_consts:],
            lambda carry, _: self.call(body_jaxpr, *body_consts, *carry),
            condition=lambda carry: self.call(cond_jaxpr, *cond_consts, *carry)[0],
        )

    def _scan(self, *operands: Value, jaxpr: ClosedJaxpr, length: int, reverse: bool, **counts: Any) -> list[Value]:
        """As `fori_loop` makes it. How it counts its operands depends on the version of JAX."""
        if counts.keys() == {"ft_in", "ft_out"}:
            n_consts, n_carried = (len(list(part)) for part in counts["ft_in"].unpack()[:2])
        else:
            n_consts, n_carried = counts["num_consts"], counts["num_carry"]
        if n_consts + n_carried != len(operands) or n_carried != len(jaxpr.out_avals):
            raise Unsupported("a scan with inputs or outputs for each iteration")
        consts, start = operands[:n_consts], operands[n_consts:]
        return self.loop(start, lambda carry, _: self.call(jaxpr, *consts, *carry), iterations=str(length))

    def loop(
        self,
        start: Sequence[Value],
        body: Callable[[list[Value], str], list[Value]],
        iterations: str | None = None,
        condition: Callable[[list[Value]], Value] | None = None,
    ) -> list[Value]:
        """`carry = body(carry, index)`, for at most `iterations`, and in each lane while its `condition` holds.

        `iterations` and `index` are i64s.
        """
        ir = self.ir
        start = [x if isinstance(x, Table) and x.buffer.leaf is not None else self.vectors(x) for x in start]
        start = self._commit(start)
        entry = ir.current_label
        head, inside, after = ir.new_name("head"), ir.new_name("body"), ir.new_name("after")
        ir.emit(f"br label %{head}")

        ir.label(head)
        index = ir.new_name()
        line_of_phis = ir.emit("")  # filled in once the body is known
        carry = [self._with_new_names(x) for x in start]
        running = None
        if condition:
            running = ir.both(self.active, self.vectors(condition(carry)).item())
        continues = ir.assign(f"icmp slt i64 {index}, {iterations}") if iterations else "true"
        if running:
            continues = ir.assign(f"and i1 {continues}, {ir.any_lane(running)}")
        ir.emit(f"br i1 {continues}, label %{inside}, label %{after}")

        ir.label(inside)
        with ir.scope(), self._masked(running):
            if entry == ENTRY:  # the outermost loop, over time
                self._attach_row_caches(carry)
            ends = [self._next_carry(old, new, running) for old, new in zip(carry, body(carry, index), strict=True)]
            variables = self._detach_row_caches(ends) if entry == ENTRY else []
            variables += map(LoopVariable, _registers(carry), _registers(start), _registers(ends))
            ends = self._commit(ends)
        next_index = ir.assign(f"add i64 {index}, 1")
        ir.emit(f"br label %{head}")

        phis = [f"{index} = phi i64 [0, %{entry}], [{next_index}, %{ir.current_label}]"]
        for current, initial, following in variables:
            phis.append(f"{current.name} = {ir.phi(initial, entry, following, ir.current_label)}")
        ir.rewrite(line_of_phis, "\n".join(phis))

        ir.label(after)
        return [end if isinstance(end, Table) else x for x, end in zip(carry, ends, strict=True)]

    def _with_new_names(self, value: Value) -> Value:
        if isinstance(value, Table):
            return value
        return map_entries(lambda entry: Vector(self.ir.new_name(), entry.dtype), value)

    def _next_carry(self, old: Value, new: Value, running: Vector | None) -> Value:
        """What the next iteration gets in place of `old`. A lane that has stopped keeps its value."""
        if not isinstance(old, Table):
            new = self.vectors(new, "a copy")
            return map_entries(functools.partial(self.ir.select, running), new, old) if running else new
        if not isinstance(new, Table) or new.buffer is not old.buffer:
            raise NotInPlace(old.buffer, "a new value for every entry")
        return new

    def _commit(self, values: Sequence[Value]) -> list[Value]:
        return [x.commit(self.ir, self.active) if isinstance(x, Table) else x for x in values]

    def _attach_row_caches(self, carry: Sequence[Value]) -> None:
        for table in carry:
            if isinstance(table, Table):
                table.buffer.row_cache = RowCache(self.ir.depth, table.buffer.version)

    def _detach_row_caches(self, ends: Sequence[Value]) -> list[LoopVariable]:
        variables = []
        for table in ends:
            if isinstance(table, Table) and table.buffer.row_cache:
                cache = table.buffer.row_cache
                table.buffer.row_cache = None
                variables += cache.loop_variables(self.ir, table)
        return variables


def _is_constant(value: Value) -> bool:
    return not isinstance(value, Table) and value.dtype != object


def _has_table(values: Sequence[Value]) -> bool:
    return any(isinstance(value, Table) for value in values)


def _registers(values: Sequence[Value]) -> list[Vector]:
    """The entries of all the values that are not tables."""
    return [entry for value in values if not isinstance(value, Table) for entry in value.flat]


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VECTORS:
        raise Unsupported(f"an array of {math.prod(shape):,} entries that is computed anew in each step")


def _fold_constants(eqn: JaxprEqn, operands: list[np.ndarray]) -> Any:
    """The result of an equation on constants, or None if it is to be lowered like any other."""
    name = eqn.primitive.name
    results = [aval_of(var) for var in eqn.outvars]
    if name in REARRANGEMENTS:
        return _with_parameters(REARRANGEMENTS[name], eqn)(*operands)
    if name == "convert_element_type" and np.can_cast(operands[0].dtype, results[0].dtype):
        return operands[0].astype(results[0].dtype)

    # XLA folds special functions of a constant to other bits than it computes, so those are left out.
    has_rule = name in (*RULES, *FOLDS, *INDEXING)
    is_large = any(math.prod(x.shape) > _LARGE_CONSTANT for x in operands + results)
    if name != "sort" and not (has_rule and is_large):
        return None
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        compute = jax.jit(portable.for_xla(lambda *xs: bind(eqn, xs)))
        values = jax.device_get(compute(*operands))
    return values if eqn.primitive.multiple_results else values[0]


@functools.cache
def _keywords(rule: Callable) -> Collection[str] | None:
    """The names that a rule accepts, or None if it accepts any."""
    parameters = inspect.signature(rule).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return parameters.keys()


def _with_parameters(rule: Callable, eqn: JaxprEqn) -> Callable:
    """`rule` with the equation's parameters. One that it does not accept must be empty, or it might matter."""
    accepted = _keywords(getattr(rule, "__func__", rule))  # so that the cache holds no `Lowering`
    parameters = {}
    for key, value in eqn.params.items():
        if key in _HINTS:
            continue
        if accepted is None or key in accepted:
            parameters[key] = value
        elif value is not None and value != ():
            raise Unsupported(f"the parameter {key}={value}")
    return functools.partial(rule, **parameters)
