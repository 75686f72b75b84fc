"""Reductions and running sums of a whole formula. Floats are never added in another order than the one given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchq.engines.fused.arithmetic import RULES, bitcast, convert, exact_extreme
from batchq.engines.fused.formulas import CHEAP, Formula, along, new_scratch, pass_width
from batchq.engines.fused.ir import BOOL, INT32, Builder, Variable, Vector
from batchq.engines.fused.lanes import each_lane
from batchq.engines.fused.memory import Index, first_address
from batchq.engines.fused.pointers import store


class _Total(NamedTuple):
    operation: str
    """As LLVM names it."""
    identity: Vector
    term: Callable[[Vector, Index], Vector] = lambda entry, index: entry


def reduce(ir: Builder, name: str, x: Formula) -> Vector:
    """`name` is "add", "mul", "and", "or", "xor", "max" or "min". Of floats, it is one of the last two."""
    if x.dtype.kind == "f":
        return _float_extreme(ir, name, x)
    (result,) = _totals(ir, x, [_integer_total(ir, name, x.dtype)])
    return result


def arg_extreme(ir: Builder, name: str, x: Formula, index_dtype: np.dtype) -> Vector:
    """The index of the first "max" or "min", or of the first NaN."""
    best = reduce(ir, name, x)
    nowhere = ir.constant(x.size, INT32)

    def position_if_best(entry: Vector, index: Index) -> Vector:
        if x.dtype.kind == "f":
            is_best = ir.op("or", ir.compare("oeq", entry, index.of_runs(best)), ir.compare("uno", entry, entry))
        else:
            is_best = ir.compare("eq", entry, index.of_runs(best))
        return ir.select(is_best, index.positions, nowhere)

    (first,) = _totals(ir, x, [_Total("smin", nowhere, position_if_best)])
    return convert(ir, first, index_dtype)


def running_sum(ir: Builder, x: Formula) -> Formula:
    """Of integers."""
    buffer = new_scratch(ir, x.dtype, x.size)
    zero = ir.constant(0, x.dtype)

    def add_vector(index: Index, is_inside: Vector | None) -> None:
        llvm_type, places = ir.type(x.dtype), np.arange(ir.lanes)
        sums = x.at(ir, index)
        for distance in 2 ** np.arange(ir.lanes.bit_length() - 1):
            earlier = ir.shuffle(zero.name, sums.name, llvm_type, ir.lanes + places - distance)
            sums = ir.op("add", sums, Vector(earlier, x.dtype))
        before = so_far.get()
        store(ir, first_address(ir, buffer, index), ir.op("add", before, sums))
        so_far.set(ir.op("add", before, ir.splat(ir.extract(sums, ir.lanes - 1), x.dtype)))

    with each_lane(ir, width=pass_width(ir)) as lane:
        so_far = Variable.of(ir, zero, for_each_group=False)
        along(ir, lane, x.size, add_vector)
    return Formula.of_buffer(ir, buffer, x.shape)


def short_running_sums(ir: Builder, x: Formula) -> Formula | None:
    """Along each of many short rows, from left to right. None unless a vector holds whole rows."""
    length = x.shape[-1]
    if pass_width(ir) % length:
        return None
    buffer = new_scratch(ir, x.dtype, x.size)

    def add_vector(index: Index, is_inside: Vector | None) -> None:
        places = np.arange(ir.lanes)
        picks = np.where(places % length, places - 1, ir.lanes)
        nothing = ir.constant(-0.0, x.dtype)
        sums = terms = x.at(ir, index)
        for _ in range(length - 1):  # each time, one more sum of each row is complete
            earlier = Vector(ir.shuffle(sums.name, nothing.name, ir.type(x.dtype), picks), x.dtype)
            sums = RULES["add"](ir, earlier, terms)
        store(ir, first_address(ir, buffer, index), sums)

    with each_lane(ir, width=pass_width(ir)) as lane:
        along(ir, lane, x.size, add_vector)
    return Formula.of_buffer(ir, buffer, x.shape)


def _integer_total(ir: Builder, name: str, dtype: np.dtype) -> _Total:
    if dtype == BOOL:
        name = {"max": "or", "min": "and"}.get(name, name)
    if name in ("max", "min"):
        limits = np.iinfo(dtype)
        sign = "s" if dtype.kind == "i" else "u"
        return _Total(sign + name, ir.constant(limits.min if name == "max" else limits.max, dtype))
    identity: Any = {"mul": 1, "and": ~np.zeros((), dtype)}.get(name, 0)
    return _Total(name, ir.constant(identity, dtype))


def _float_extreme(ir: Builder, name: str, x: Formula) -> Vector:
    bits = np.dtype(f"i{x.dtype.itemsize}")
    plain = _Total(f"f{name}", ir.constant(-np.inf if name == "max" else np.inf, x.dtype))
    signs = _integer_total(ir, "and" if name == "max" else "or", bits)
    signs = signs._replace(term=lambda entry, _: bitcast(ir, entry, bits))
    has_nan = _Total("or", ir.constant(False, BOOL), lambda entry, _: ir.compare("uno", entry, entry))
    return exact_extreme(ir, *_totals(ir, x, [plain, signs, has_nan]))


def _totals(ir: Builder, x: Formula, totals: Sequence[_Total]) -> list[Vector]:
    """All in one pass, which also stores the entries if they are dear."""
    kept = None if x.cost <= CHEAP or x.is_stored(ir) else new_scratch(ir, x.dtype, x.size)

    def add_vector(index: Index, is_inside: Vector | None) -> None:
        entry = x.at(ir, index)
        if kept:
            store(ir, first_address(ir, kept, index), entry)
        for total, variable in zip(totals, variables, strict=True):
            term = total.term(entry, index)
            if is_inside:
                term = ir.select(is_inside, term, total.identity)
            variable.set(_combine(ir, total.operation, term, variable.get()))

    with each_lane(ir, width=pass_width(ir)) as lane:
        variables = [Variable.of(ir, total.identity, for_each_group=False) for total in totals]
        along(ir, lane, x.size, add_vector)
        results = [
            lane.give(_combine_places(ir, total.operation, variable.get()))
            for total, variable in zip(totals, variables, strict=True)
        ]
    if kept:
        x.note_stored(ir, kept)
    return [result() for result in results]


def _combine(ir: Builder, operation: str, term: Vector, total: Vector) -> Vector:
    """A term that is NaN is left out."""
    if operation in ("fmax", "fmin"):
        return ir.select(ir.compare("ogt" if operation == "fmax" else "olt", term, total), term, total)
    return ir.combine(operation, term, total)


def _combine_places(ir: Builder, operation: str, x: Vector) -> Vector:
    """The result is in the first place."""
    if x.dtype.kind != "f":
        return ir.splat(ir.reduce(operation, x), x.dtype)
    for distance in reversed(2 ** np.arange(ir.lanes.bit_length() - 1)):
        later = ir.shuffle(x.name, x.name, ir.type(x.dtype), np.arange(ir.lanes) + distance)
        x = _combine(ir, operation, Vector(later, x.dtype), x)
    return x
