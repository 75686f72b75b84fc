"""A world that is given as arrays."""

from rules.form import Outcome, Rules


def table(P, R, terminal, start):
    """`P` and `R` are (state, action, next state). A row of `P` that is all zero forbids its action."""

    def outcomes(state, action):
        for after, p in enumerate(P[state][action]):
            yield Outcome(p, after, R[state][action][after], terminated=after in terminal)

    return Rules(len(P), len(P[0]), dict(enumerate(start)), outcomes)
