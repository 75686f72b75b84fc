"""The temporal-difference update, and the target of each rule. All are written for one transition (s, a, r, s').

Every one-step rule is these two lines, with its own `next_value`:

    target = td_target(reward, gamma, next_value, terminated)
    Q(s, a) = td_update(Q(s, a), target, alpha)

Equation numbers are those of Sutton and Barto (2018).
"""

import jax.numpy as jnp
from jax import Array

from batchq.learners.bellman import greedy_value
from batchq.learners.exploration import Exploration, Situation


def td_update(estimate: Array, target: Array, alpha: Array | float) -> Array:
    """estimate + alpha * (target - estimate). Equation 2.4.

    Args:
        estimate: one entry of a table, Q(s, a) or V(s). The result has its dtype.
        target: what this transition says that the entry should be.
        alpha: the learning rate.
    """
    return (estimate + alpha * (target - estimate)).astype(estimate.dtype)


def td_target(reward: Array, gamma: Array | float, next_value: Array, terminated: Array) -> Array:
    """r + gamma * next_value, or only r if the episode terminated. Section 6.1.

    Args:
        reward: r.
        gamma: the discount.
        next_value: the rule's estimate of the value of s', from one of the functions below.
        terminated: whether s' is terminal. A truncated episode bootstraps as usual.
    """
    return reward + gamma * jnp.where(terminated, 0, next_value)


def n_step_target(partial_return: Array, discount: Array, next_value: Array, terminated: Array) -> Array:
    """r_1 + gamma * r_2 + ... + gamma^(n - 1) * r_n + gamma^n * Q(s_n, a_n). Equation 7.4.

    Args:
        partial_return: the discounted sum of the n rewards.
        discount: gamma^n.
        next_value: Q(s_n, a_n).
        terminated: whether s_n is terminal.
    """
    return td_target(partial_return, discount, next_value, terminated)


def td0_next_value(v: Array, next_state: Array) -> Array:
    """TD(0): V(s'). Sutton (1988), and equation 6.2.

    Args:
        v: the table, of shape (n_states,).
        next_state: s'.
    """
    return v[next_state]


def q_learning_next_value(next_q: Array, next_allowed: Array) -> Array:
    """Q-learning: max_a Q(s', a). Watkins (1989), and equation 6.8.

    Args:
        next_q: Q(s', .), of shape (n_actions,).
        next_allowed: a mask of the actions that are allowed in s'.
    """
    return greedy_value(next_q, next_allowed)


def sarsa_next_value(next_q: Array, next_action: Array) -> Array:
    """Sarsa: Q(s', a'). Rummery and Niranjan (1994), and equation 6.7.

    Args:
        next_q: Q(s', .), of shape (n_actions,).
        next_action: a', the action that the learner takes in s'.
    """
    return next_q[next_action]


def expected_sarsa_next_value(behaviour: Exploration, next_situation: Situation) -> Array:
    """Expected Sarsa: sum_a pi(a | s') * Q(s', a). Van Seijen et al. (2009), and equation 6.9.

    Args:
        behaviour: pi, the policy that the learner follows.
        next_situation: s', with its row of Q.
    """
    return behaviour.value(next_situation)


def double_q_next_value(q: Array, selector: Array, next_state: Array, best_action: Array) -> Array:
    """Double Q-learning: Q_other(s', argmax_a Q_selector(s', a)). Van Hasselt (2010), and equation 6.10.

    Args:
        q: both tables, of shape (2, n_states, n_actions).
        selector: 0 or 1, the table that is being updated.
        next_state: s'.
        best_action: the selector's greedy action in s'.
    """
    return q[1 - selector, next_state, best_action]
