"""Cutting a world's traced function into stages, between its draws.

A stage passes on only the values that later ones read. Outcomes that agree in those are merged, so that the later
draws are enumerated once for all of them. That is variable elimination, in the order of the draws.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, Var

from batchq.step.enumerator import Draw, Enumerator
from batchq.tracing import jaxprs

_MIN_OUTCOMES = 512  # of a function, below which stages are not worth compiling
_MIN_STAGE = 16  # outcomes
_MIN_REST = 64  # outcomes after a cut
_MAX_PASSED = 128  # numbers that cross a cut
_INPUT = -1
"""Stands for the state and the action, among the indices of the draws that a value depends on."""

Atom = Var | Literal
Function = Callable[[list, Any, Enumerator], tuple[Any, Array]]
"""`function(leaves, inputs, chance)` gives a result and a reward. `leaves` are the world's float and array fields."""


class StageResult(NamedTuple):
    passed: Any
    """The next stage's inputs, or the function's result."""
    reward: Array
    probability: Array
    """Of the draws that have no summary."""
    traced_arities: dict[int, Array]
    """By the index of the value within the stage."""
    is_invalid: Array
    """Whether a draw was given an invalid probability."""


class Stage(NamedTuple):
    apply: Callable[[list, Any, Array], StageResult]
    """`apply(leaves, inputs, values)`, where `values` are those of its draws, end to end."""
    arities: list[list[int]]
    """For each draw, the number of values that each of its entries can have."""
    summaries: dict[int, "Stage"]
    """By the index of a draw within the stage: what the rest of the function reads of it, such as a sum.

    Only a draw that is the same in every state has one. Its outcomes can be merged once and for all.
    """


class _Outputs(NamedTuple):
    result: Any
    reward: Any
    probabilities: list
    traced_arities: list
    is_invalid: Any


def split(function: Function, leaves: list, inputs: Any, draws: list[Draw]) -> list[Stage]:
    """`inputs` need only shapes and dtypes. `draws` are those that the function makes."""
    graph = _Graph(function, leaves, inputs, draws)
    cuts = _cuts(graph, [math.prod(draw.arities) for draw in draws])
    return [graph.stage(first, stop) for first, stop in zip([None, *cuts], [*cuts, None], strict=True)]


def _cuts(graph: "_Graph", counts: list[int]) -> list[int]:
    """The draws that begin a new stage. A cut before the first one merges the actions that have the same effect."""
    if math.prod(counts) < _MIN_OUTCOMES:
        return []
    cuts: list[int] = []
    for cut, count in enumerate(counts):
        so_far = math.prod(counts[cuts[-1] if cuts else 0 : cut])
        is_worth_it = so_far >= _MIN_STAGE or so_far * count >= _MIN_OUTCOMES
        if is_worth_it and math.prod(counts[cut:]) >= _MIN_REST and graph.can_cut(cut):
            cuts.append(cut)
    return cuts


class _Graph:
    """A function's equations, and which draws each of its values depends on."""

    def __init__(self, function: Function, leaves: list, inputs: Any, draws: list[Draw]) -> None:
        def with_draws(leaves: list, inputs: Any, values: list[Array]) -> _Outputs:
            chance = Enumerator(values)
            result, reward = function(leaves, inputs, chance)
            probabilities = [draw.probability for draw in chance.draws]
            traced_arities = [draw.traced_arities for draw in chance.draws]
            return _Outputs(result, reward, probabilities, traced_arities, chance.invalid_probability)

        arguments = leaves, inputs, [jax.ShapeDtypeStruct((len(draw.arities),), np.int32) for draw in draws]
        self._closed: ClosedJaxpr
        self._closed, shapes = jax.make_jaxpr(with_draws, return_shape=True)(*arguments)
        jaxpr = self._closed.jaxpr
        self._leaves, inputs, self._values = jax.tree.unflatten(jax.tree.structure(arguments), jaxpr.invars)
        self._inputs = jax.tree.leaves(inputs)
        self._outputs: _Outputs = jax.tree.unflatten(jax.tree.structure(shapes), jaxpr.outvars)
        self._draws = draws
        self._equations = jaxprs.needed(jaxpr.eqns, jaxpr.outvars)

        self._sources = {var: frozenset([_INPUT]) for var in self._inputs}
        self._sources |= {var: frozenset([index]) for index, var in enumerate(self._values)}
        for eqn in self._equations:
            sources = frozenset().union(*map(self._sources_of, eqn.invars))
            self._sources |= dict.fromkeys(eqn.outvars, sources)

    def _sources_of(self, atom: Atom) -> frozenset[int]:
        return frozenset() if isinstance(atom, Literal) else self._sources.get(atom, frozenset())

    def _last_draw(self, atom: Atom) -> int:
        return max(self._sources_of(atom), default=_INPUT)

    def _passed(self, cut: int) -> list[Var]:
        """What is computed before this draw, and read from it on. Each stage computes constants for itself."""
        outputs = self._outputs
        read = jax.tree.leaves([outputs.result, outputs.is_invalid, outputs.traced_arities[cut:]])
        read += outputs.probabilities[cut:]
        read += [atom for eqn in self._equations if self._last_draw(eqn.outvars[0]) >= cut for atom in eqn.invars]
        return list(dict.fromkeys(atom for atom in read if self._sources_of(atom) and self._last_draw(atom) < cut))

    def can_cut(self, cut: int) -> bool:
        passed = self._passed(cut)
        return bool(passed) and _can_be_compared(passed)

    def stage(self, first: int | None, stop: int | None) -> Stage:
        """From one cut to the next. None is the function's beginning, or its end."""
        outputs = self._outputs
        indices = range(len(self._draws))[first:stop]
        summaries = {index: summary for index in indices if (summary := self._summary(index))}
        reward_draw = self._last_draw(outputs.reward)
        has_reward = (first is None or first <= reward_draw) and (stop is None or reward_draw < stop)
        wanted = _Outputs(
            result=outputs.result if stop is None else self._passed(stop),
            reward=outputs.reward if has_reward else None,
            probabilities=[None if index in summaries else outputs.probabilities[index] for index in indices],
            traced_arities=outputs.traced_arities[first:stop],
            is_invalid=outputs.is_invalid if stop is None else None,
        )
        stage = self._stage(self._inputs if first is None else self._passed(first), indices, wanted)
        return stage._replace(summaries={indices.index(index): summary for index, summary in summaries.items()})

    def _summary(self, index: int) -> Stage | None:
        alone = frozenset([index])
        probability = self._outputs.probabilities[index]
        if math.prod(self._draws[index].arities) < _MIN_REST or self._sources_of(probability) != alone:
            return None
        read = [atom for atom in self._closed.jaxpr.outvars if atom is not probability]
        read += [atom for eqn in self._equations if self._sources_of(eqn.outvars[0]) != alone for atom in eqn.invars]
        summary = list(dict.fromkeys(atom for atom in read if self._sources_of(atom) == alone))
        is_smaller = _size(summary) < len(self._draws[index].arities)
        if not (is_smaller and _can_be_compared(summary)):
            return None
        return self._stage([], [index], _Outputs(summary, None, [probability], [None], None))

    def _stage(self, inputs: list[Var], indices: Sequence[int], wanted: _Outputs) -> Stage:
        atoms, structure = jax.tree.flatten(wanted)
        equations = jaxprs.needed(self._equations, atoms, known=inputs)
        arities = [self._draws[index].arities for index in indices]
        starts = np.cumsum([0, *map(len, arities)]).tolist()

        def apply(leaves: list, given: Any, values: Array) -> StageResult:
            known = dict(zip(self._closed.jaxpr.constvars, self._closed.consts, strict=True))
            known.update(zip([*self._leaves, *inputs], [*leaves, *jax.tree.leaves(given)], strict=True))
            for place, index in enumerate(indices):
                known[self._values[index]] = values[starts[place] : starts[place + 1]]
            jaxprs.evaluate(equations, known, jaxprs.bind)
            return _stage_result(jax.tree.unflatten(structure, jaxprs.read(known, atoms)), starts)

        return Stage(apply, arities, {})


def _stage_result(outputs: _Outputs, starts: list[int]) -> StageResult:
    probability = jnp.ones(())
    traced_arities: dict[int, Array] = {}
    for start, factor, arities in zip(starts, outputs.probabilities, outputs.traced_arities, strict=False):
        if arities is not None:
            traced_arities.update(enumerate(jnp.where(probability > 0, arities, 1), start))
        if factor is not None:
            probability *= factor
    reward = jnp.asarray(0 if outputs.reward is None else outputs.reward, float)
    is_invalid = jnp.asarray(False if outputs.is_invalid is None else outputs.is_invalid)
    return StageResult(outputs.result, reward, probability, traced_arities, is_invalid)


def _size(variables: list[Var]) -> int:
    return sum(jaxprs.aval_of(var).size for var in variables)


def _can_be_compared(variables: list[Var]) -> bool:
    """Whether they are a few plain numbers."""
    dtypes = [getattr(var.aval, "dtype", None) for var in variables]
    are_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    return are_plain and _size(variables) <= _MAX_PASSED
