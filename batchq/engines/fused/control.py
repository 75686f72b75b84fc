"""Rules for branches and loops, in which lanes go different ways."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.extend.core import ClosedJaxpr

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES, clamp
from batchq.engines.fused.arrays import FEW_ENTRIES, map_entries
from batchq.engines.fused.carry import Carry
from batchq.engines.fused.formulas import LARGE, Fill
from batchq.engines.fused.ir import Vector
from batchq.engines.fused.large import is_in_registers
from batchq.engines.fused.run_by_run import can_be_taken, run_by_run
from batchq.engines.fused.tables import Table, Value, is_leaf, store_early

if TYPE_CHECKING:
    from batchq.engines.fused.lowering import Lowering


def select(lowering: "Lowering", which: Vector, cases: Sequence[Value]) -> Value:
    """One of some whole arrays, for each run."""
    chosen = cases[0]
    for number, case in enumerate(cases[1:], start=1):
        chosen = _where(
            lowering, which if which.dtype == bool else RULES["ge"](lowering.ir, which, number), case, chosen
        )
    return chosen


def _where(lowering: "Lowering", mask: Vector, yes: Value, no: Value) -> Value:
    ir = lowering.ir
    if mask.literal is not None:
        return yes if mask.literal == "1" else no
    if isinstance(yes, Table) and isinstance(no, Table) and yes.buffer is no.buffer:
        return yes.where(ir, mask, no)
    if no.size <= LARGE or (is_in_registers(yes) and is_in_registers(no)):
        arrays = [lowering.vectors(case, "a choice between a table and a new array") for case in (yes, no)]
        return map_entries(functools.partial(ir.select, mask), *arrays)
    if is_leaf(yes) and not is_leaf(no):  # then only the runs that take the other pay for a pass
        return yes.with_writes(ir, [Fill(None, lowering.large.formula(no), ir.op("xor", mask, 1))])
    return (no if is_leaf(no) else lowering.large.formula(no)).with_writes(
        ir, [Fill(None, lowering.large.formula(yes), mask)]
    )


def _cond(
    lowering: "Lowering", index: np.ndarray, *operands: Value, branches: tuple[ClosedJaxpr, ...]
) -> Sequence[Value]:
    """Lanes go different ways, so every branch runs. But the second of two is skipped if no lane takes it."""
    ir = lowering.ir
    which = clamp(ir, 0, lowering.vectors(index).item(), len(branches) - 1)

    def run_branch(number: int) -> list[Value]:
        with lowering.masked(ir.compare("eq", which, number)):
            return lowering.call(branches[number], *operands)

    def run_the_rest(first: Sequence[Value]) -> list[Value]:
        others = [run_branch(number) for number in range(1, len(branches))]
        return [select(lowering, which, cases) for cases in zip(first, *others, strict=True)]

    def registers(values: Sequence[Value]) -> list[Vector]:
        return [entry for value in values for entry in lowering.vectors(value).flat]

    most_in_registers = FEW_ENTRIES if any(map(is_leaf, operands)) else LARGE  # a larger result may be a table
    if len(branches) != 2 or any(result.size > most_in_registers for result in branches[0].out_avals):
        return run_the_rest(run_branch(0))
    usual = [lowering.vectors(x) for x in run_branch(0)]
    is_taken = ir.any_lane(ir.compare("eq", which, 1))
    merged = iter(ir.if_unlikely(is_taken, lambda: registers(run_the_rest(usual)), registers(usual)))
    return [map_entries(lambda _: next(merged), x) for x in usual]


def _while(
    lowering: "Lowering",
    *operands: Value,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Value]:
    """Each lane goes on while its own condition holds. A loop that writes to a table takes one run at a time."""
    ir, n_consts = lowering.ir, cond_nconsts + body_nconsts

    def is_running(consts: Sequence[Value], before: Sequence[Value]) -> Vector:
        (holds,) = lowering.call(cond_jaxpr, *consts[:cond_nconsts], *before)
        running: Vector = ir.both(lowering.active, lowering.vectors(holds).item())
        return running

    def repeat(consts: Sequence[Value], start: Sequence[Value]) -> list[Value]:
        if ir.has_one_run:  # then an address is cheaper than a comparison with each index
            consts = [lowering.large.formula(x) if is_in_registers(x) and x.size > FEW_ENTRIES else x for x in consts]
        carry = Carry(lowering, start)
        with ir.loop() as go_on_if:
            before = carry.get()
            running = is_running(consts, before)
            go_on_if(ir.any_lane(running))
            with lowering.unmasked() if ir.has_one_run else lowering.masked(running):
                after = lowering.call(body_jaxpr, *consts[cond_nconsts:], *before)
                carry.set(dict(enumerate(after)), lowering.active)
        return carry.get()

    consts, start = operands[:n_consts], operands[n_consts:]
    is_in_step_itself = lowering.active is None and ir.depth == lowering.depth_of_step
    if lowering.stores_early and is_in_step_itself and any(map(is_leaf, start)):
        consts = tuple(store_early(ir, x) if is_leaf(x) else x for x in consts)
    if ir.has_one_run or not any(map(is_leaf, start)) or not all(map(can_be_taken, consts)):
        return repeat(consts, start)

    carry = Carry(lowering, start)
    before = carry.get()
    running = is_running(consts, before)
    # Not from the carry, so that a loop's counter is seen to start at a constant.
    first = [now if is_leaf(x) else lowering.vectors(x) for x, now in zip(start, before, strict=True)]
    with ir.when(ir.any_lane(running)):
        with lowering.unmasked():
            after = run_by_run(ir, running, lowering.first_lanes, consts, first, repeat)
        for position, value in after.items():
            carry.assign(position, value)
    carry.commit({position: part for position, part in enumerate(before) if isinstance(part, Table)})
    return carry.get()


def _scan(
    lowering: "Lowering", *operands: Value, jaxpr: ClosedJaxpr, length: int, reverse: bool, **counts: Any
) -> list[Value]:
    """As `fori_loop` makes it. How it counts its operands depends on the version of JAX."""
    if counts.keys() == {"ft_in", "ft_out"}:
        n_consts, n_carried = (len(list(part)) for part in counts["ft_in"].unpack()[:2])
    else:
        n_consts, n_carried = counts["num_consts"], counts["num_carry"]
    if n_consts + n_carried != len(operands) or n_carried != len(jaxpr.out_avals):
        raise Unsupported("a scan with inputs or outputs for each iteration")
    carry = Carry(lowering, operands[n_consts:])
    with lowering.ir.counting(length):
        carry.set(dict(enumerate(lowering.call(jaxpr, *operands[:n_consts], *carry.get()))))
    return carry.get()


CONTROL_FLOW: dict[str, Callable] = {"cond": _cond, "while": _while, "scan": _scan}
"""`rule(lowering, *operands, **parameters)`."""
