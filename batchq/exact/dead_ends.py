"""At gamma = 1: the states from which every policy risks paying for ever. They are worth minus infinity."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from batchq.exact import chains, planning
from batchq.exact.model import Model
from batchq.exact.planning import Problem


def doomed(problem: Problem) -> np.ndarray:
    """The nodes from which no policy is sure to end, or to come to rest where nothing is paid."""
    can_stop, found = planning.can_idle(problem), np.zeros(problem.model.size, bool)
    while True:
        chain = problem.model.chain(problem.behaviour(_safe(problem, found)))
        lost = np.isinf(chains.distances(chain, can_stop))
        if lost.sum() == found.sum():
            return found
        found = lost


def avoiding(problem: Problem, doomed: np.ndarray) -> Model:
    """The model without the actions that risk a doomed node. Those nodes are cut off, as if they were terminal."""
    model = problem.model
    if (starts := doomed & (model.start > 0)).any():
        reason = f"from {model.label(starts.argmax())}, no episode ends for certain, and the rewards never stop"
        raise planning.unbounded(model, reason)

    # With a little added to each reward, a loop whose rewards cancel gains too. Its total has no limit.
    inside = _only(model, doomed)
    nudged = replace(inside, rewards=inside.rewards + 1e-8 * abs(inside.rewards))
    if (inside.rewards > 0).any() and planning.has_a_gaining_loop(replace(problem, model=nudged)):
        raise planning.unbounded(model, "a policy that never ends can collect rewards for ever")
    return replace(_only(model, ~doomed), allowed=_safe(problem, doomed) | doomed[:, None])


def _safe(problem: Problem, doomed: np.ndarray) -> np.ndarray:
    """(node, action): the choices that cannot lead to a doomed node, even by exploring."""
    risk = problem.carried_out(problem.model.ahead(1.0 * doomed))
    return np.asarray(problem.model.allowed & (risk == 0) & ~doomed[:, None])


def _only(model: Model, kept: np.ndarray) -> Model:
    """The other nodes become terminal."""
    transitions = sparse.diags_array(np.repeat(1.0 * kept, model.n_actions)) @ model.transitions
    transitions = sparse.csr_array(transitions)
    transitions.eliminate_zeros()
    return replace(
        model,
        terminal=model.terminal | ~kept,
        allowed=model.allowed | ~kept[:, None],
        transitions=transitions,
        rewards=model.rewards * kept[:, None],
    )
