"""Reading and rewriting traced functions."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun

Apply = Callable[[JaxprEqn, list[Any]], Sequence[Any]]
Rule = Callable[..., Any]
"""`rule(site, *operands)` computes an equation's result another way, or returns NotImplemented."""

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
_CONTROL_FLOW = ("scan", "while", "cond")


def interpret(closed: ClosedJaxpr, arguments: Sequence[Any], apply: Apply, caller: Any = None) -> list[Any]:
    """Evaluate a jaxpr on values of any kind, with `apply` for each equation. Calls are inlined."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [_literal(atom) if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        # Inside one of JAX's own functions, the user's line is the one that called it.
        line = caller if caller and not place_of(eqn) else eqn.source_info.traceback
        if eqn.primitive.name in _CALLS:
            results: Sequence[Any] = interpret(eqn.params[_CALLS[eqn.primitive.name]], read(eqn.invars), apply, line)
        else:
            with source_info_util.user_context(line):
                results = apply(eqn, read(eqn.invars))
        values.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _literal(atom: Literal) -> np.ndarray:
    return np.asarray(atom.val, atom.aval.dtype)  # type: ignore[attr-defined]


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
    def result(self) -> Any:
        """Its shape and dtype."""
        return self.eqn.outvars[0].aval

    def bind(self, *operands: Any, **changes: Any) -> Any:
        return bind(self.eqn, operands, **changes)[0]


def transformed(function: Callable, evaluate: Callable[[ClosedJaxpr, list[Any]], list[Any]]) -> Callable:
    """`function` of pytrees, traced and then computed by `evaluate(jaxpr, flat arguments)`."""

    def wrapped(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(closed, jax.tree.leaves(arguments)))

    return wrapped


def rewritten(function: Callable, rules: Mapping[str, Rule]) -> Callable:
    """`function` with some primitives replaced, by name, inside its loops and branches too."""
    constants: dict[int, Any] = {}

    def evaluate(closed: ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
        return interpret(closed, arguments, apply)

    def nested(parameter: Any) -> Any:
        if type(parameter) is tuple:
            return tuple(map(nested, parameter))
        if isinstance(parameter, ClosedJaxpr):
            return jax.make_jaxpr(lambda *arguments: evaluate(parameter, arguments))(*parameter.in_avals)
        return parameter

    def apply(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        name = eqn.primitive.name
        if name in _CONTROL_FLOW:
            return bind(eqn, operands, **{key: nested(value) for key, value in eqn.params.items()})
        constant = tuple(not isinstance(x, jax.core.Tracer) or id(x) in constants for x in operands)
        result = rules[name](Site(eqn, constant), *operands) if name in rules else NotImplemented
        if result is NotImplemented:
            results = bind(eqn, operands)
        else:
            results = result if eqn.primitive.multiple_results else [result]
        if all(constant):
            constants.update({id(x): x for x in results})
        return results

    return transformed(function, evaluate)


def always_false(function: Callable, *arguments: Any) -> bool:
    """Whether a function with one bool result ignores its arguments and returns False."""
    closed, varying = jax.make_jaxpr(function)(*arguments), object()

    def apply(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        return [varying if any(x is varying for x in operands) else eqn] * len(eqn.outvars)

    (result,) = interpret(closed, [varying] * len(closed.in_avals), apply)
    if isinstance(result, JaxprEqn):  # a constant, but one that has to be computed
        with jax.ensure_compile_time_eval():
            (result,) = jax.jit(jaxpr_as_fun(closed))(*(np.zeros(x.shape, x.dtype) for x in closed.in_avals))
    return result is not varying and not result


def used_arguments(function: Callable, *arguments: Any) -> set[int]:
    """The positions, among the leaves of a function's arguments, of those that its results are computed from."""
    closed = jax.make_jaxpr(function)(*arguments)

    def sources(values: Sequence[Any]) -> frozenset[int]:
        return frozenset().union(*(value for value in values if isinstance(value, frozenset)))

    own = [frozenset([position]) for position in range(len(closed.in_avals))]
    return set(sources(interpret(closed, own, lambda eqn, operands: [sources(operands)] * len(eqn.outvars))))


def place_of(eqn: JaxprEqn) -> str:
    """Where an equation was written, as " at file:line", if that is known. Results keep this, so it has no folder."""
    summary = source_info_util.summarize(eqn.source_info)
    return f" at {PurePath(summary).name}" if summary else ""
