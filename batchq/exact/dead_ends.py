"""Dead ends: at gamma = 1, the nodes from which every policy risks costs that never stop.

They are worth minus infinity, and so is any action that may lead to one.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from batchq.exact import chains, planning
from batchq.exact.model import Model
from batchq.exact.problem import Problem


def find(problem: Problem) -> np.ndarray:
    """For each node: whether no policy from it is sure to terminate, or to reach a loop with no rewards."""
    can_stop = planning.can_idle(problem)
    dead_ends = np.zeros(problem.model.size, bool)
    while True:
        safe_chain = problem.model.chain(problem.policy(_safe_actions(problem, dead_ends)))
        cannot_stop = np.isinf(chains.distances(safe_chain, can_stop))
        if cannot_stop.sum() == dead_ends.sum():
            return dead_ends
        dead_ends = cannot_stop


def avoiding(problem: Problem, dead_ends: np.ndarray) -> Problem:
    """The problem without the actions that risk a dead end. The dead ends themselves become terminal."""
    model = problem.model
    dead_starts = dead_ends & (model.start > 0)
    if dead_starts.any():
        start = model.label(dead_starts.argmax())
        reason = f"from {start}, no episode ends for certain, and the rewards never stop"
        raise planning.unbounded(model, reason)

    # A loop whose rewards cancel has no total either. With a little added to each reward, it counts as positive.
    inside = _restricted(model, dead_ends)
    nudged = replace(inside, rewards=inside.rewards + 1e-8 * abs(inside.rewards))
    if (inside.rewards > 0).any() and planning.has_positive_loop(replace(problem, model=nudged)):
        raise planning.unbounded(model, "a policy that never ends can collect rewards for ever")

    allowed = _safe_actions(problem, dead_ends) | dead_ends[:, None]
    outside = replace(_restricted(model, ~dead_ends), allowed=allowed)
    return replace(problem, model=outside)


def _safe_actions(problem: Problem, dead_ends: np.ndarray) -> np.ndarray:
    """(node, action): the choices that cannot lead to a dead end, even by exploring."""
    risk = problem.with_exploration(problem.model.expected_next(dead_ends.astype(float)))
    return np.asarray(problem.model.allowed & (risk == 0) & ~dead_ends[:, None])


def _restricted(model: Model, kept: np.ndarray) -> Model:
    """The model in which all other nodes are terminal."""
    kept_rows = np.repeat(kept.astype(float), model.n_actions)
    transitions = sparse.csr_array(sparse.diags_array(kept_rows) @ model.transitions)
    transitions.eliminate_zeros()
    return replace(
        model,
        terminal=model.terminal | ~kept,
        allowed=model.allowed | ~kept[:, None],
        transitions=transitions,
        factors=None,
        rewards=model.rewards * kept[:, None],
    )
