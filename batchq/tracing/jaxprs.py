"""Reading and rewriting traced functions."""

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

Apply = Callable[[JaxprEqn, list[Any]], Sequence[Any]]
"""`apply(equation, operands)` gives the equation's results."""
Rule = Callable[..., Any]
"""`rule(site, *operands)` computes an equation's result another way, or returns NotImplemented."""

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
"""Primitives that only call a jaxpr, and the parameter that holds it."""
_CONTROL_FLOW = ("scan", "while", "cond")
_PACKAGE = f"{PurePath(__file__).parents[1]}{os.sep}"
_STEP = f"{_PACKAGE}step{os.sep}step.py"
_FRAMES = 10  # that are searched for a user's


def interpret(closed: ClosedJaxpr, arguments: Sequence[Any], apply: Apply, caller: Any = None) -> list[Any]:
    """Evaluate a jaxpr on values of any kind, with `apply` for each equation. Calls are inlined."""
    values = arguments_of(closed, arguments)
    evaluate(closed.jaxpr.eqns, values, apply, caller)
    return read(values, closed.jaxpr.outvars)


def arguments_of(closed: ClosedJaxpr, arguments: Sequence[Any]) -> dict[Var, Any]:
    """The values that a jaxpr starts with."""
    jaxpr = closed.jaxpr
    return dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))


def evaluate(equations: Sequence[JaxprEqn], values: dict[Var, Any], apply: Apply, caller: Any = None) -> None:
    """Add the results of some equations to `values`."""
    for eqn in equations:
        # Inside one of JAX's own functions, the user's line is the one that called it.
        line = caller if caller and not source_info_util.summarize(eqn.source_info) else eqn.source_info.traceback
        results: Sequence[Any]
        if (callee := callee_of(eqn)) is not None:
            results = interpret(callee, read(values, eqn.invars), apply, line)
        else:
            with source_info_util.user_context(line):
                results = apply(eqn, read(values, eqn.invars))
        values.update(zip(eqn.outvars, results, strict=True))


def callee_of(eqn: JaxprEqn) -> ClosedJaxpr | None:
    """The code that an equation stands for, if it is a call or a composite such as `searchsorted`."""
    primitive: Any = eqn.primitive
    if primitive.name == "call_hi_primitive":
        return jax.make_jaxpr(functools.partial(primitive.to_lojax, **eqn.params))(*map(aval_of, eqn.invars))
    return eqn.params[_CALLS[primitive.name]] if primitive.name in _CALLS else None


def all_equations(closed: ClosedJaxpr) -> Iterator[JaxprEqn]:
    """All of them, those in calls, branches and loops too."""
    for eqn in closed.jaxpr.eqns:
        yield eqn
        for parameter in jax.tree.leaves(eqn.params):
            if isinstance(parameter, ClosedJaxpr):
                yield from all_equations(parameter)


def needed(
    equations: Sequence[JaxprEqn],
    results: Iterable[Var | Literal],
    known: Collection[Var] = (),
    with_effects: bool = False,
) -> list[JaxprEqn]:
    """The equations that lead from the known values to some results, and perhaps those that have an effect."""

    def unknown(atoms: Iterable[Var | Literal]) -> set[Var]:
        return {atom for atom in atoms if not isinstance(atom, Literal)}.difference(known)

    wanted, kept = unknown(results), []
    for eqn in reversed(equations):
        if (with_effects and eqn.effects) or wanted.intersection(eqn.outvars):
            kept.append(eqn)
            wanted |= unknown(eqn.invars)
    return kept[::-1]


def read(values: dict[Var, Any], atoms: Sequence[Var | Literal]) -> list[Any]:
    return [_literal(atom) if isinstance(atom, Literal) else values[atom] for atom in atoms]


def aval_of(atom: Var | Literal) -> ShapedArray:
    """The shape and dtype of an operand or a result."""
    return cast(ShapedArray, atom.aval)


def _literal(atom: Literal) -> np.ndarray:
    return np.asarray(atom.val, aval_of(atom).dtype)


def bind(eqn: JaxprEqn, operands: Sequence[Any], **changes: Any) -> list[Any]:
    """Apply an equation's primitive as JAX would."""
    results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params | changes))
    return results if eqn.primitive.multiple_results else [results]


class Site(NamedTuple):
    """An equation that a rule is asked about."""

    eqn: JaxprEqn
    constant: tuple[bool, ...]
    """Which of its operands are the same whatever the function's arguments."""

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    @property
    def result(self) -> ShapedArray:
        return aval_of(self.eqn.outvars[0])

    def bind(self, *operands: Any, **changes: Any) -> Any:
        return bind(self.eqn, operands, **changes)[0]


def rewritten(function: Callable, rules: Mapping[str, Rule]) -> Callable:
    """`function` with some primitives replaced, by name, inside its loops and branches too."""
    constants: dict[int, Any] = {}  # by id. Holding the values keeps their ids from being reused

    def evaluate(closed: ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
        return interpret(closed, arguments, apply)

    def rewrite_nested(parameter: Any) -> Any:
        if type(parameter) is tuple:
            return tuple(map(rewrite_nested, parameter))
        if isinstance(parameter, ClosedJaxpr):
            return jax.make_jaxpr(lambda *arguments: evaluate(parameter, arguments))(*parameter.in_avals)
        return parameter

    def apply(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        name = eqn.primitive.name
        if name in _CONTROL_FLOW:
            return bind(eqn, operands, **{key: rewrite_nested(value) for key, value in eqn.params.items()})
        constant = tuple(not isinstance(x, jax.core.Tracer) or id(x) in constants for x in operands)
        result = rules[name](Site(eqn, constant), *operands) if name in rules else NotImplemented
        if result is NotImplemented:
            results = bind(eqn, operands)
        else:
            results = result if eqn.primitive.multiple_results else [result]
        if all(constant):
            constants.update({id(x): x for x in results})
        return results

    def wrapped(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = evaluate(closed, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return wrapped


def always_false(closed: ClosedJaxpr, position: int) -> bool:
    """Whether one of a jaxpr's results, a bool, is False and does not depend on the arguments."""
    varying, computed = object(), object()  # a value that depends on the arguments, and one that does not

    def apply(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        depends_on_arguments = any(x is varying for x in operands)
        return [varying if depends_on_arguments else computed] * len(eqn.outvars)

    result = interpret(closed, [varying] * len(closed.in_avals), apply)[position]
    if result is computed:
        zeros = [np.zeros(aval.shape, aval.dtype) for aval in closed.in_avals]
        with jax.ensure_compile_time_eval():
            result = jax.jit(lambda *arguments: jaxpr_as_fun(closed)(*arguments)[position])(*zeros)
    return result is not varying and not result


def used_arguments(function: Callable, *arguments: Any) -> set[int]:
    """The positions, among the leaves of a function's arguments, of those that its results are computed from."""
    closed = jax.make_jaxpr(function)(*arguments)

    def sources(values: Sequence[Any]) -> frozenset[int]:
        return frozenset().union(*(value for value in values if isinstance(value, frozenset)))

    def apply(eqn: JaxprEqn, operands: list[Any]) -> list[frozenset[int]]:
        return [sources(operands)] * len(eqn.outvars)

    positions = [frozenset([position]) for position in range(len(closed.in_avals))]
    return set(sources(interpret(closed, positions, apply)))


def place_of(eqn: JaxprEqn) -> str:
    """Where an equation was written, as " at file:line", if known. Results store it, so it names no folder.

    If a user's code called ours, it is the user's line.
    """
    frames = source_info_util.summarize(eqn.source_info, num_frames=_FRAMES).splitlines()[::-1]
    inside_step = list(itertools.takewhile(lambda frame: not frame.startswith(_STEP), frames))
    by_user = [frame for frame in inside_step if not frame.startswith(_PACKAGE)]
    return f" at {PurePath((by_user or frames)[0]).name}" if frames else ""
