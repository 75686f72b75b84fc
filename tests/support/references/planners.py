"""Learners that plan on a model of what they have seen."""

from typing import NamedTuple

import numpy as np

from references.draws import ACT, REPLAN
from references.exploration import EpsilonGreedy, View, best_actions, evenly
from references.posterior import dirichlet, normals
from references.programming import METHODS


class InitialModel(NamedTuple):
    transitions: np.ndarray
    rewards: np.ndarray
    weight: float


class Counts:
    def __init__(self, n_states, n_actions):
        self.tries = np.zeros((n_states, n_actions), int)
        self.paid = np.zeros((n_states, n_actions))
        self.outcomes = np.zeros((n_states, n_actions, n_states + 1))  # the last outcome is an ending
        self.seen = {}  # each (state, action, next state), in the order of its first time
        self.actions = [list(range(n_actions))] * n_states  # all of them, until the state has been seen

    def add(self, step):
        pair = step.state, step.action
        self.tries[pair] += 1
        self.paid[pair] += step.reward
        self.actions[step.state] = step.actions
        if step.terminated:
            self.outcomes[pair][-1] += 1
        else:
            self.outcomes[pair][step.next_state] += 1
            self.seen[*pair, step.next_state] = True
            self.actions[step.next_state] = step.next_actions


def plan_and_act(run, model, choose, gamma, replan_every, planner, sweeps, max_transitions):
    counts = Counts(*run.shape)

    def plan(q, draws):
        p, r = model(counts, draws)
        return METHODS[planner](p, r, counts.actions, gamma, q, sweeps)

    q = plan(np.zeros(run.shape), run.draws(0, REPLAN))
    for step in run.steps:
        view = View(step.state, step.actions, step.time, q[step.state], counts.tries[step.state])
        step.expect(choose(view, run.draws(step.time, ACT)))
        counts.add(step)
        if (step.time + 1) % replan_every == 0:
            q = plan(q, run.draws(step.time + 1, REPLAN))
    return q


def choose_greedily(view, draws):
    return draws.one_of(best_actions(view.q, view.actions))


def empty_model(n_states, n_actions):
    """Every action pays nothing and ends the episode."""
    return np.zeros((n_states, n_actions, n_states)), np.zeros((n_states, n_actions))


def model_based(run, epsilon, untried, initial_policy, initial_model, **fields):
    """The model is the observed frequencies, among which the initial model counts as `weight` visits."""
    prior = initial_model or InitialModel(*empty_model(*run.shape), weight=0)

    def model(counts, draws):
        p, r = empty_model(*run.shape)
        for pair in np.ndindex(run.shape):
            total = counts.tries[pair] + prior.weight
            if total == 0:
                r[pair] = untried
            else:
                p[pair] = (counts.outcomes[pair][:-1] + prior.weight * prior.transitions[pair]) / total
                r[pair] = (counts.paid[pair] + prior.weight * prior.rewards[pair]) / total
        return p, r

    def choose(view, draws):
        if initial_policy is not None:
            view = with_ties_broken(view, initial_policy[view.state], draws)
        return EpsilonGreedy(epsilon).choose(view, draws)

    return plan_and_act(run, model, choose, **fields)


def with_ties_broken(view, preference, draws):
    """`preference` is an action or a distribution. It decides among the best actions, if it favours any of them."""
    if preference.ndim == 0:
        preference = evenly([int(preference)], len(view.q))
    weights = preference * evenly(best_actions(view.q, view.actions), len(view.q))
    favourite = draws.categorical(weights)
    if not weights.any():
        return view
    return view._replace(q=evenly([favourite], len(view.q)))


def r_max(run, r_max, known_after, gamma, **fields):
    """Brafman and Tennenholtz (2002), with a discount. Unlike theirs, a known pair's estimates go on improving."""

    def model(counts, draws):
        p, r = empty_model(*run.shape)
        for pair in np.ndindex(run.shape):
            if counts.tries[pair] < known_after:
                r[pair] = r_max / (1 - gamma)
            else:
                p[pair] = counts.outcomes[pair][:-1] / counts.tries[pair]
                r[pair] = counts.paid[pair] / counts.tries[pair]
        return p, r

    return plan_and_act(run, model, choose_greedily, gamma, **fields)


def psrl(run, prior_visits, reward_scale, **fields):
    """Strens (2000), with a Dirichlet prior over all outcomes, and a normal prior on a reward of known variance."""

    def model(counts, draws):
        keys = [(draws.integer(2**31 - 1), draws.integer(2**31 - 1)) for _ in range(3)]
        p = dirichlet(counts.outcomes, counts.seen, prior_visits, *keys[1:])
        variance = reward_scale**2
        precision = 1 / variance + counts.tries / variance
        mean = counts.paid / variance / precision
        return p[:, :, :-1], mean + normals(keys[0], run.shape) / np.sqrt(precision)

    return plan_and_act(run, model, choose_greedily, **fields)
