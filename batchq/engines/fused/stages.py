"""Sorting a step's equations by how often they must be computed."""

from collections.abc import Collection, Sequence
from enum import IntFlag, auto
from typing import NamedTuple

from jax.extend.core import JaxprEqn, Literal, Var

from batchq.engines.fused.arrays import FEW_ENTRIES
from batchq.engines.fused.formulas import LARGE
from batchq.tracing.jaxprs import aval_of, needed

_MOST_AHEAD = 2 * LARGE  # entries in one array


class _Depends(IntFlag):
    CLOCK = auto()
    CELL = auto()
    """On something that may differ between two runs of one seed."""
    CARRY = auto()


class Stages(NamedTuple):
    once: list[JaxprEqn]
    """The same in every step."""
    ahead: list[JaxprEqn]
    """The same in all runs of a seed, and known for any time: the random words, and what is made of them alone."""
    rest: list[JaxprEqn]
    last: list[JaxprEqn]
    """What follows the last use of anything that may be a table, and so can wait until those have been written."""
    passed: list[Var]
    """What `ahead` hands on."""


def stages(
    equations: Sequence[JaxprEqn],
    results: Sequence[Var | Literal],
    clock: Var,
    carry: Collection[Var],
    of_cell: Collection[Var],
) -> Stages:
    """Any other argument must be the same in all runs of a seed. Equations that no result needs are left out."""
    nothing = _Depends(0)
    depends = dict.fromkeys(of_cell, _Depends.CELL) | dict.fromkeys(carry, _Depends.CARRY) | {clock: _Depends.CLOCK}
    once, ahead, rest = [], [], []
    for eqn in needed(equations, results, with_effects=True):
        on = nothing
        for var in _variables(eqn.invars):
            on |= depends.get(var, nothing)
        is_large = any(aval_of(var).size > _MOST_AHEAD for var in eqn.outvars)
        if eqn.effects or (_Depends.CLOCK in on and is_large):
            on |= _Depends.CARRY
        depends |= dict.fromkeys(eqn.outvars, on)
        if on in (nothing, _Depends.CELL):
            once.append(eqn)
        elif on == _Depends.CLOCK:
            ahead.append(eqn)
        else:
            rest.append(eqn)

    used_later = {*_variables(results), *(var for eqn in rest for var in _variables(eqn.invars))}
    passed = [var for eqn in ahead for var in eqn.outvars if var in used_later]
    cut = max((number + 1 for number, eqn in enumerate(rest) if _may_use_a_table(eqn)), default=0)
    return Stages(once, ahead, rest[:cut], rest[cut:], passed)


def _may_use_a_table(eqn: JaxprEqn) -> bool:
    return any(aval_of(atom).size > FEW_ENTRIES for atom in (*eqn.invars, *eqn.outvars))


def _variables(atoms: Sequence[Var | Literal]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]
