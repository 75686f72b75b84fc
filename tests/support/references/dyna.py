"""Dyna-Q and Dyna-Q+: Sutton and Barto, Sections 8.2 and 8.3."""

import math

from references.agent import Agent
from references.draws import UPDATE


def dyna_q(run, gamma, planning_steps, bonus, **fields):
    agent = Agent(run, **fields)
    model = {}  # for each state, in the order of first visits: each action's latest step

    def back_up(step, extra, time):
        target = step.reward + extra
        if not step.terminated:
            target += gamma * agent.best_value(step.next_state, step.next_actions)
        agent.learn(step.state, step.action, target, time)

    for step in run.steps:
        agent.take(agent.choose(step), step)
        back_up(step, 0, step.time)

        if step.state not in model:
            model[step.state] = untried_actions(step) if bonus > 0 else {}
        model[step.state][step.action] = step

        for draws in run.draws(step.time, UPDATE).turns(planning_steps):
            state = draws.one_of(list(model))
            action = draws.one_of(sorted(model[state]))
            remembered = model[state][action]
            back_up(remembered, bonus * math.sqrt(step.time - remembered.time), step.time)
    return agent.q


def untried_actions(step):
    """Dyna-Q+ takes each to have stayed put and paid nothing, when the run began."""
    stay = step._replace(time=0, reward=0, next_state=step.state, next_actions=step.actions, terminated=False)
    return {action: stay._replace(action=action) for action in step.actions}
