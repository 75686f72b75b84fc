"""Evaluating a jaxpr into LLVM IR, with its loops and branches. Every target shares this."""

import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES, clamp
from batchq.engines.fused.arrays import FEW_ENTRIES, FOLDS, MAX_VECTORS, REARRANGEMENTS, check_size, map_entries
from batchq.engines.fused.carry import Carry
from batchq.engines.fused.formulas import LARGE, Fill, Formula
from batchq.engines.fused.indexing import INDEXING, Box, in_registers
from batchq.engines.fused.ir import Vector
from batchq.engines.fused.large import LargeArrays, is_constant, is_in_registers, is_uniform
from batchq.engines.fused.memory import Buffer
from batchq.engines.fused.simplify import Simplifier
from batchq.engines.fused.tables import NotInPlace, Table, Value, is_leaf
from batchq.tracing import portable
from batchq.tracing.jaxprs import aval_of, bind, evaluate, interpret, place_of

MAX_INSTRUCTIONS = 30_000  # past this, LLVM takes longer than it saves
_LARGE_CONSTANT = 64  # entries; arithmetic on larger constants is done at once, and on smaller ones by LLVM

_RESHAPES = ("reshape", "squeeze", "copy", "stop_gradient", "convert_element_type")
"""Primitives that leave every entry as it is, provided that the dtype stays."""
_EMPTY_REDUCTIONS = {"reduce_sum": 0, "reduce_prod": 1, "reduce_or": 0}
_HINTS = {"weak_type", "sharding", "out_sharding", "indices_are_sorted", "unique_indices", "unroll"}
"""Parameters that make no difference to the numbers."""


class Lowering:
    """An interpreter of jaxprs, which emits the code for each equation."""

    def __init__(self, ir: Simplifier) -> None:
        self.ir = ir
        self.large = LargeArrays(ir)
        self.active: Vector | None = None
        """The lanes for which the code at hand really runs. None is all of them."""
        self.has_folded_data = False
        """Whether the code holds numbers that were computed from the data, and so serves no other data."""
        self._data: dict[Buffer, np.ndarray] = {}

    def data(self, pointer: str, array: np.ndarray) -> Table:
        """An array that all runs share, and that a later call may have other numbers in."""
        buffer = Buffer(pointer, array.dtype, array.size)
        self._data[buffer] = array
        return Table(buffer, array.shape)

    def call(self, closed: ClosedJaxpr, *arguments: Value | np.generic) -> list[Value]:
        return interpret(closed, arguments, self._apply)

    def run(self, equations: Sequence[JaxprEqn], values: dict[Var, Any]) -> None:
        """Add the equations' results to `values`."""
        evaluate(equations, values, self._apply)

    def vectors(self, value: Value, use: str = "a use of all the entries") -> np.ndarray:
        """Any value as an array of vectors. `use` says what needs that, in case it is refused."""
        if is_leaf(value) and not LARGE < value.size <= MAX_VECTORS:
            raise NotInPlace(value.buffer, use)
        check_size(value.shape)
        if isinstance(value, np.ndarray) and is_constant(value):
            return map_entries(functools.partial(self.ir.constant, dtype=value.dtype), value)
        return in_registers(self.ir, value)

    # Equations

    def _apply(self, eqn: JaxprEqn, operands: list[Any]) -> list[Value]:
        try:
            if self.ir.line_count > MAX_INSTRUCTIONS:
                raise Unsupported(f"more than {MAX_INSTRUCTIONS:,} instructions in one step")
            dtypes = (aval_of(var).dtype for var in (*eqn.invars, *eqn.outvars))
            if eqn.effects or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
                raise Unsupported("a side effect, or a key from jax.random")
            results = self._evaluate(eqn, [x if _is_in_memory(x) else np.asarray(x) for x in operands])
            results = results if eqn.primitive.multiple_results else [results]
            return [self.vectors(x) if isinstance(x, Formula) and x.size <= LARGE else x for x in results]
        except Unsupported as error:
            error.place = error.place or f"{eqn.primitive.name}{place_of(eqn)}"
            raise

    def _evaluate(self, eqn: JaxprEqn, operands: list[Any]) -> Any:
        """An equation's result, or a list of them if its primitive has several."""
        name = eqn.primitive.name
        control_flow: dict[str, Callable] = {"cond": self._cond, "while": self._while, "scan": self._scan}
        if name in control_flow:
            return _with_parameters(control_flow[name], eqn)(*operands)
        if _only_reshapes(eqn):
            return operands[0].reshape(aval_of(eqn.outvars[0]).shape)
        if (folded := self._fold_constants(eqn, operands)) is not None:
            return folded
        if name == "select_n" and any(map(_is_in_memory, operands[1:])) and is_uniform(operands[0]):
            return self._select(self.vectors(operands[0].flat[:1])[0], operands[1:])
        if name == "slice" and _is_in_memory(operands[0]) and aval_of(eqn.outvars[0]).size <= LARGE:
            return self._short_slice(eqn, operands[0])
        if name in INDEXING:
            return self._index(eqn, operands)
        if name in RULES:
            return self._elementwise(eqn, operands)
        if name in FOLDS:
            return self._fold(eqn, operands[0])
        if name in REARRANGEMENTS:
            return self._rearrange(eqn, operands)
        raise Unsupported("no rule for this primitive")

    def _elementwise(self, eqn: JaxprEqn, operands: list[Value]) -> Value:
        name, result = eqn.primitive.name, aval_of(eqn.outvars[0])
        rule = _with_parameters(RULES[name], eqn)
        if result.size > 1 and all(map(is_uniform, operands)):
            entries = [self.vectors(np.asarray(x).flat[:1]) for x in operands]
            return np.broadcast_to(map_entries(functools.partial(rule, self.ir), *entries).reshape(()), result.shape)
        if result.size > (MAX_VECTORS if _belong_in_registers(operands) else LARGE):
            return self.large.elementwise(name, rule, operands, result.shape, result.dtype)
        return map_entries(functools.partial(rule, self.ir), *map(self.vectors, operands))

    def _fold(self, eqn: JaxprEqn, x: Value) -> Value:
        name, result = eqn.primitive.name, aval_of(eqn.outvars[0])
        if name in _EMPTY_REDUCTIONS and x.size == 0:
            return np.full(result.shape, _EMPTY_REDUCTIONS[name], result.dtype)
        rule = _with_parameters(FOLDS[name], eqn)
        is_large = x.size > (MAX_VECTORS if is_in_registers(x) else LARGE)
        if is_large and (folded := self.large.folded(name, x, eqn.params, rule)) is not None:
            return folded
        return rule(self.ir, self.vectors(x))

    def _rearrange(self, eqn: JaxprEqn, operands: list[Value]) -> Any:
        name = eqn.primitive.name
        rule = _with_parameters(REARRANGEMENTS[name], eqn)
        if len(operands) == 1 and isinstance(operands[0], np.ndarray):
            return rule(operands[0])  # a view, of any size
        if not any(map(_is_in_memory, operands)):
            most_in_registers = MAX_VECTORS
        elif name in ("concatenate", "stack"):  # in memory, each entry would have to be looked up
            most_in_registers = MAX_VECTORS // 2
        else:
            most_in_registers = LARGE
        if any(aval_of(atom).size > most_in_registers for atom in (*eqn.invars, *eqn.outvars)):
            return self.large.rearranged(rule, operands)
        return rule(*map(self.vectors, operands))

    def _short_slice(self, eqn: JaxprEqn, array: Value) -> Value:
        starts, limits, strides = (eqn.params[key] for key in ("start_indices", "limit_indices", "strides"))
        sizes = np.subtract(limits, starts).tolist()
        if math.prod(sizes) > LARGE:
            return self._rearrange(eqn, [array])
        entries = Box.at(self.ir, array.shape, sizes, starts).read_into_registers(self.ir, array)
        return entries[tuple(slice(0, None, stride) for stride in strides or ())]

    def _index(self, eqn: JaxprEqn, operands: list[Value]) -> Value:
        """Indices that are constants stay numbers."""
        name = eqn.primitive.name
        if name == "dynamic_update_slice":
            update_position = 1
        elif name.startswith("scatter"):
            update_position = 2
        else:
            update_position = None

        def prepared(position: int, x: Value) -> Value:
            if position != update_position:
                check_size(x.shape)
                return x if is_constant(x) else self.vectors(x)
            return self.large.formula(x) if x.size > LARGE and not is_in_registers(x) else self.vectors(x)

        array = self._indexable(operands[0], is_written=update_position is not None)
        others = [prepared(position, x) for position, x in enumerate(operands[1:], start=1)]
        return _with_parameters(INDEXING[name], eqn)(self.ir, array, *others)

    def _indexable(self, value: Value, is_written: bool) -> Value:
        if not isinstance(value, np.ndarray):
            return value
        if value.size > (MAX_VECTORS if is_in_registers(value) else LARGE) and (is_written or not is_constant(value)):
            return self.large.formula(value)
        if is_constant(value) and value.size > FEW_ENTRIES and not is_written:
            return self.large.formula(value) if is_uniform(value) else self.large.shared(value)
        return self.vectors(value)

    def _fold_constants(self, eqn: JaxprEqn, operands: list[Any]) -> Any:
        """The result of an equation on constants and data, or None if it is to be lowered like any other."""
        name = eqn.primitive.name
        results = [aval_of(var) for var in eqn.outvars]
        is_data = [isinstance(x, Table) and x.buffer in self._data and not x.writes for x in operands]
        if not all(from_data or is_constant(x) for from_data, x in zip(is_data, operands, strict=True)):
            return None
        is_large = any(math.prod(x.shape) > _LARGE_CONSTANT for x in operands + results)
        if any(is_data):
            is_look_up = name in ("slice", "dynamic_slice", "gather") and results[0].size <= LARGE
            if name != "sort" and (is_look_up or not is_large):
                return None
            self.has_folded_data = True
            operands = [self._data[x.buffer].reshape(x.shape) if isinstance(x, Table) else x for x in operands]

        if name in REARRANGEMENTS:
            return _with_parameters(REARRANGEMENTS[name], eqn)(*operands)
        if is_large and name in (*RULES, *FOLDS) and all(map(is_uniform, operands)):
            return None  # it costs next to nothing, and a compilation would not
        if name == "convert_element_type" and np.can_cast(operands[0].dtype, results[0].dtype):
            return operands[0].astype(results[0].dtype)

        # XLA folds special functions of a constant to other bits than it computes, so those are left out.
        has_rule = name in (*RULES, *FOLDS, *INDEXING)
        if name != "sort" and not (has_rule and is_large):
            return None
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            compute = jax.jit(portable.for_xla(lambda *xs: bind(eqn, xs)))
            values = jax.device_get(compute(*operands))
        return values if eqn.primitive.multiple_results else values[0]

    # Branches

    def _select(self, which: Vector, cases: Sequence[Value]) -> Value:
        """One of some whole arrays, for each run."""
        chosen = cases[0]
        for number, case in enumerate(cases[1:], start=1):
            chosen = self._where(which if which.dtype == bool else RULES["ge"](self.ir, which, number), case, chosen)
        return chosen

    def _where(self, mask: Vector, yes: Value, no: Value) -> Value:
        ir = self.ir
        if mask.literal is not None:
            return yes if mask.literal == "1" else no
        if isinstance(yes, Table) and isinstance(no, Table) and yes.buffer is no.buffer:
            return yes.where(ir, mask, no)
        if no.size <= LARGE or (is_in_registers(yes) and is_in_registers(no)):
            arrays = [self.vectors(case, "a choice between a table and a new array") for case in (yes, no)]
            return map_entries(functools.partial(ir.select, mask), *arrays)
        if is_leaf(yes) and not is_leaf(no):  # then only the runs that take the other pay for a pass
            return yes.with_writes(ir, [Fill(None, self.large.formula(no), ir.op("xor", mask, 1))])
        return (no if is_leaf(no) else self.large.formula(no)).with_writes(
            ir, [Fill(None, self.large.formula(yes), mask)]
        )

    @contextmanager
    def masked(self, mask: Vector | None) -> Iterator[None]:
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
            with self.masked(ir.compare("eq", which, number)):
                return self.call(branches[number], *operands)

        def run_the_rest(first: Sequence[Value]) -> list[Value]:
            others = [run_branch(number) for number in range(1, len(branches))]
            return [self._select(which, cases) for cases in zip(first, *others, strict=True)]

        has_large_result = any(result.size > LARGE for result in branches[0].out_avals)
        if len(branches) != 2 or any(map(is_leaf, operands)) or has_large_result:
            return run_the_rest(run_branch(0))
        usual = [self.vectors(x) for x in run_branch(0)]
        is_taken = ir.any_lane(ir.compare("eq", which, 1))
        merged = iter(ir.if_unlikely(is_taken, lambda: _registers(run_the_rest(usual)), _registers(usual)))
        return [map_entries(lambda _: next(merged), x) for x in usual]

    # Loops

    def _while(
        self, *operands: Value, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int
    ) -> list[Value]:
        """Each lane goes on while its own condition holds."""
        n_consts = cond_nconsts + body_nconsts
        cond_consts, body_consts = operands[:cond_nconsts], operands[cond_nconsts:n_consts]
        carry = Carry(self, operands[n_consts:])
        with self.ir.loop() as go_on_if:
            before = carry.get()
            running = self.ir.both(self.active, self.vectors(self.call(cond_jaxpr, *cond_consts, *before)[0]).item())
            go_on_if(self.ir.any_lane(running))
            with self.masked(running):
                carry.set(dict(enumerate(self.call(body_jaxpr, *body_consts, *before))), running)
        return carry.get()

    def _scan(self, *operands: Value, jaxpr: ClosedJaxpr, length: int, reverse: bool, **counts: Any) -> list[Value]:
        """As `fori_loop` makes it. How it counts its operands depends on the version of JAX."""
        if counts.keys() == {"ft_in", "ft_out"}:
            n_consts, n_carried = (len(list(part)) for part in counts["ft_in"].unpack()[:2])
        else:
            n_consts, n_carried = counts["num_consts"], counts["num_carry"]
        if n_consts + n_carried != len(operands) or n_carried != len(jaxpr.out_avals):
            raise Unsupported("a scan with inputs or outputs for each iteration")
        carry = Carry(self, operands[n_consts:])
        with self.ir.counting(length):
            carry.set(dict(enumerate(self.call(jaxpr, *operands[:n_consts], *carry.get()))))
        return carry.get()


def _is_in_memory(value: Value) -> TypeGuard[Table | Formula]:
    return isinstance(value, Table | Formula)


def _belong_in_registers(operands: Sequence[Any]) -> bool:
    """Whether some of them are there. A row that was broadcast does not count against an array in memory."""
    there = [x for x in operands if is_in_registers(x)]
    if any(map(_is_in_memory, operands)):
        return any(len(set(x.flat)) > LARGE for x in there)
    return bool(there)


def _registers(values: Sequence[Any]) -> list[Vector]:
    return [entry for value in values for entry in value.flat]


def _only_reshapes(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name not in (*_RESHAPES, "broadcast_in_dim"):
        return False
    operand, result = aval_of(eqn.invars[0]), aval_of(eqn.outvars[0])
    if eqn.primitive.name == "broadcast_in_dim":
        return operand.size == result.size and list(axes := eqn.params["broadcast_dimensions"]) == sorted(axes)
    is_transposed = eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None
    return operand.dtype == result.dtype and not is_transposed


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
