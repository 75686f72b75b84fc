"""A policy as users write it down: an action for each state, or a distribution for each state."""

import numpy as np

from batchq.api.errors import BatchqError


def check_shape(shape: tuple[int, ...], n_states: int, n_actions: int, name: str = "policy") -> None:
    if shape not in ((n_states,), (n_states, n_actions)):
        raise BatchqError(
            f"{name} must have shape ({n_states},) for an action in each state, or ({n_states}, {n_actions}) "
            f"for a distribution in each state, got {shape}"
        )


def check_entries(
    policy: np.ndarray, n_actions: float = np.inf, used: np.ndarray | None = None, name: str = "policy"
) -> None:
    """Refuse a row that is neither an action nor a distribution. Only the states in `used` matter, if given."""
    if policy.dtype.kind not in "biuf" or policy.ndim not in (1, 2):
        raise BatchqError(f"{name} must be an array of actions, or of distributions over actions")
    if policy.ndim == 1:
        valid = (policy >= 0) & (policy < n_actions) & (policy == np.floor(policy * 1.0))
        wanted = "one of the world's actions, which count from 0"
    else:
        valid = (policy >= 0).all(axis=1) & (abs(policy.sum(axis=1) - 1) <= 1e-6)
        wanted = "probabilities that sum to 1"
    invalid_states = np.flatnonzero(~valid) if used is None else used[~valid[used]]
    if invalid_states.size:
        state = invalid_states[0]
        raise BatchqError(f"{name} has {policy[state]} for state {state}, but must have {wanted}")


def as_distribution(policy: np.ndarray, n_states: int, n_actions: int, used: np.ndarray) -> np.ndarray:
    """The policy, checked, as probabilities of shape (n_states, n_actions)."""
    check_shape(policy.shape, n_states, n_actions)
    check_entries(policy, n_actions, used)
    if policy.ndim == 1:
        policy = policy[:, None] == np.arange(n_actions)
    return 1.0 * policy
