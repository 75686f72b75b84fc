"""RiverSwim (Strehl and Littman, 2008), the chain (Strens, 2000) and the deep sea (Osband and others, 2019)."""

from rules.form import Outcome, Rules, evenly


def river_swim(size=6):
    def outcomes(state, action):
        if action == 0:
            return [Outcome(1, 0, reward=5)] if state == 0 else [Outcome(1, state - 1)]
        if state == 0:
            return [Outcome(0.7, 0), Outcome(0.3, 1)]
        if state == size - 1:
            return [Outcome(0.7, state - 1), Outcome(0.3, state, reward=10_000)]
        return [Outcome(0.1, state - 1), Outcome(0.6, state), Outcome(0.3, state + 1)]

    return Rules(size, 2, evenly([1, 2]), outcomes)


def chain(size=5, slip=0.2):
    def outcomes(state, action):
        forward = 1 - slip if action == 0 else slip
        if state == size - 1:
            return [Outcome(forward, state, reward=10), Outcome(1 - forward, 0, reward=2)]
        return [Outcome(forward, state + 1), Outcome(1 - forward, 0, reward=2)]

    return Rules(size, 2, {0: 1}, outcomes)


def deep_sea(right, size=10):
    """`right` is the action that goes right, for each state."""
    end = size * size

    def outcomes(state, action):
        row, column = divmod(state, size)
        if action == right[state]:
            treasure = 1 if column == size - 1 else 0
            column, reward = column + 1, treasure - 0.01 / size
        else:
            column, reward = max(column - 1, 0), 0
        if row == size - 1:
            return [Outcome(1, end, reward, terminated=True)]
        return [Outcome(1, (row + 1) * size + column, reward)]

    return Rules(end + 1, 2, {0: 1}, outcomes)
