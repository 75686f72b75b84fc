"""`batchq solve` and `batchq check`: commands about a world alone."""

from typing import Annotated, Any

import jax
import numpy as np
from typer import Option

import batchq as bq
from batchq.cli.printing import print_table
from batchq.cli.spec import Spec, Target, assign_all
from batchq.cli.values import assignments, parse

FIRST_ROWS, GAMMA = 100, 0.95
Fields = Annotated[list[str] | None, Option(metavar="FIELD=VALUE", help="A field of the world, as slip=0. Repeatable.")]


def command(
    target: Target,
    gamma: Annotated[
        str | None, Option(metavar="VALUES", help=f"The discount, from 0 to 1. Default: an experiment's, or {GAMMA}.")
    ] = None,
    epsilon: Annotated[str, Option(metavar="NUMBER", help="Solve for the best epsilon-greedy policy.")] = "0",
    horizon: Annotated[str | None, Option(metavar="N", help="Count only this many steps.")] = None,
    method: Annotated[
        str, Option(metavar="NAME", help="policy-iteration, value-iteration or q-value-iteration.")
    ] = "policy-iteration",
    world: Fields = None,
    every: Annotated[bool, Option("--all", help=f"Print every state, not only the first {FIRST_ROWS}.")] = False,
) -> None:
    """Print a world's exact Q table, with each state's best action.

    For example: batchq solve track --gamma 0.95 --epsilon 0.1
    """
    from batchq.exact.solve import solve

    spec = _spec(target, world)
    the_world, steps = spec.make_world(), spec.options.get("horizon") if horizon is None else horizon
    steps = parse("horizon", steps) if isinstance(steps, str) else steps
    gammas = (spec.gammas() or [GAMMA]) if gamma is None else parse("gamma", gamma)
    method = method.lower().replace("-", "_")
    for index, discount in enumerate(gammas if isinstance(gammas, list) and gammas else [gammas]):
        solution = solve(the_world, discount, parse("epsilon", epsilon), horizon=steps, method=method)
        if index:
            print()
        _print_solution(the_world, solution, every)


def _print_solution(the_world: bq.World, solution: Any, every: bool) -> None:
    model, states, actions = solution.model, the_world.state_labels, the_world.action_labels
    nodes = np.flatnonzero(~model.terminal)
    nodes = nodes[np.argsort(model.observed[nodes], kind="stable")]
    rows = []
    for node in nodes if every else nodes[:FIRST_ROWS]:
        row = node if model.hidden else model.observed[node]
        values = [f"{x:.4f}" if ok else "-" for x, ok in zip(solution.q[row], model.allowed[node], strict=True)]
        hidden = [_true_state(model.states, node)] if model.hidden else []
        rows.append([states[model.observed[node]], *hidden, *values, actions[solution.policy[row]]])

    horizon = f", horizon={solution.horizon}" if solution.horizon else ""
    print(f"{the_world!r}, gamma={solution.gamma:.10g}, epsilon={solution.epsilon:.10g}{horizon}")
    if model.hidden:
        print("The learner sees only part of the state. These are the values for one that sees all of it.")
    print_table(["state", *["true state"] * model.hidden, *actions, "best"], rows)
    if len(rows) < nodes.size:
        print(f"That is {len(rows)} of {nodes.size:,} states: --all prints the rest.")
    print(f"The start is worth {solution.start_value:.6f}")


def _true_state(states: Any, node: int) -> str:
    parts = [leaf[node] for leaf in jax.tree.leaves(states)]
    return " ".join(str((1 * part).squeeze().tolist()) for part in parts)


def check(target: Target, world: Fields = None) -> None:
    """Try a world, and say what is wrong with it."""
    print(bq.check(_spec(target, world).make_world()))


def _spec(target: str, fields: list[str] | None) -> Spec:
    spec = Spec(target)
    assign_all(spec.world, assignments("--world", fields))
    return spec
