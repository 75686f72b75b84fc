"""Neal's rings. On a marked one, a state is what the learner sees and the set of marked positions."""

import itertools
import math

from rules.form import Outcome, Rules, evenly

SHIFTS = (-1, 0, 1)


def landings(position, shift, size, slip):
    """(probability, new position, whether the robot slipped)"""
    slips = [(slip / size, anywhere, True) for anywhere in range(size)]
    return [(1 - slip, (position + shift) % size, False), *slips]


def track(size=10, slip=0.05):
    def outcomes(state, action):
        for p, position, _ in landings(state, SHIFTS[action], size, slip):
            pays = 0 if SHIFTS[action] == 0 else (position + 1) / size
            yield Outcome(p * pays, position, reward=1)
            yield Outcome(p * (1 - pays), position, reward=0)

    return Rules(size, 3, evenly(range(size)), outcomes)


def collections(position, marks, size, mark):
    """(probability, marks afterwards, reward) for arriving at a position."""
    reward = (1 if position in marks else 0) - (10 if position == 0 else 0)
    for drawn in itertools.product([False, True], repeat=size):
        p = math.prod(mark if is_marked else 1 - mark for is_marked in drawn)
        new = {place for place in range(size) if drawn[place]}
        yield p, (marks | new) - {position}, reward


def unmarked_starts(n_states):
    return evenly([(seen, frozenset()) for seen in range(n_states)])


def marked_track(size=10, slip=0.05, mark=0.3):
    def outcomes(state, action):
        before, marks = state
        for p_move, position, _ in landings(before, SHIFTS[action], size, slip):
            for p_marks, after, reward in collections(position, marks, size, mark):
                yield Outcome(p_move * p_marks, (position, after), reward)

    return Rules(size, 3, unmarked_starts(size), outcomes, observe=lambda state: state[0])


def memory_track(size=10, slip=0.05, mark=0.3):
    def outcomes(state, action):
        seen, marks = state
        bit, before = divmod(seen, size)
        flips, move = divmod(action, 3)
        for p_move, position, slipped in landings(before, SHIFTS[move], size, slip):
            new_bit = 1 - bit if flips and not slipped else bit
            for p_marks, after, reward in collections(position, marks, size, mark):
                yield Outcome(p_move * p_marks, (position + size * new_bit, after), reward)

    return Rules(2 * size, 6, unmarked_starts(2 * size), outcomes, observe=lambda state: state[0])
