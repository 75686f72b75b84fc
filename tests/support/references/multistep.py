"""n-step returns and eligibility traces: Sutton and Barto, Chapters 7 and 12."""

from references.agent import Agent


def n_step_sarsa(run, gamma, n, **fields):
    """At a truncation, all the pairs that wait bootstrap from one value, which is read before any of them learns."""
    agent = Agent(run, **fields)
    for episode in run.episodes():
        action = agent.choose(episode[0])
        waiting = []
        for step in episode:
            agent.take(action, step)
            waiting.append(step)
            ahead = 0
            if not step.terminated:
                action = agent.choose_next(step)
                ahead = agent.q[step.next_state, action]
            while len(waiting) == n or (waiting and step.ended):
                rewards = sum(gamma**k * later.reward for k, later in enumerate(waiting))
                target = rewards + gamma ** len(waiting) * ahead
                oldest = waiting.pop(0)
                agent.learn(oldest.state, oldest.action, target, step.time)
    return agent.q


def sarsa_lambda(run, gamma, lam, traces, **fields):
    agent = Agent(run, **fields)
    for episode in run.episodes():
        action = agent.choose(episode[0])
        trace = {}
        for step in episode:
            agent.take(action, step)
            error = step.reward - agent.q[step.state, step.action]
            if not step.terminated:
                action = agent.choose_next(step)
                error += gamma * agent.q[step.next_state, action]
            mark(trace, step, traces)
            spread(error, trace, agent, step.time, fade=gamma * lam)
    return agent.q


def q_lambda(run, gamma, lam, traces, **fields):
    """Watkins's. An action that ties for the best does not count as exploring."""
    agent = Agent(run, **fields)
    for episode in run.episodes():
        action = agent.choose(episode[0])
        trace = {}
        for step in episode:
            agent.take(action, step)
            error = step.reward - agent.q[step.state, step.action]
            explores = False
            if not step.terminated:
                action = agent.choose_next(step)
                best = agent.best_value(step.next_state, step.next_actions)
                error += gamma * best
                explores = agent.q[step.next_state, action] < best
            mark(trace, step, traces)
            spread(error, trace, agent, step.time, fade=0 if explores else gamma * lam)
    return agent.q


def mark(trace, step, kind):
    pair = step.state, step.action
    trace[pair] = {"replacing": 1, "accumulating": trace.get(pair, 0) + 1}[kind]


def spread(error, trace, agent, time, fade):
    for pair in trace:
        agent.q[pair] += agent.step_size(*pair, time) * error * trace[pair]
        trace[pair] *= fade
