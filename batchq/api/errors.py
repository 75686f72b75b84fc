"""The errors and warnings that batchq raises."""

import difflib
from collections.abc import Iterable


class BatchqError(ValueError):
    """An error that the user can fix. The message says what is wrong, and what would be right.

    >>> try:
    ...     bq.learners.QLearning(gamma=2)
    ... except bq.BatchqError as error:
    ...     print(error)
    QLearning: gamma must be between 0 and 1, got 2.0
    """


class RunWarning(RuntimeWarning):
    """Some runs of a sweep diverged, reached their limit on steps, or had episodes that did not end.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bq.RunWarning):
    ...     result = bq.sweep(bq.worlds.Cliff(), bq.learners.QLearning(), seeds=2, episodes=2, max_episode_steps=5)
    >>> result.truncations.values.tolist()
    [2, 2]
    """


class Fault(BatchqError):
    """A world or learner broke its contract in the middle of a run.

    Attributes:
        seed: the seed of that run.
        step: the step at which it happened, counted from 0.

    >>> no_such_action = bq.learners.TD0(policy=[7] * 10)
    >>> try:
    ...     bq.rollout(bq.worlds.Track(), no_such_action, seed=3, steps=10)
    ... except bq.Fault as fault:
    ...     print(fault.seed, fault.step)
    3 0
    """

    def __init__(self, message: str, seed: int, step: int) -> None:
        super().__init__(message, seed, step)
        self.seed = seed
        self.step = step

    def __str__(self) -> str:
        return str(self.args[0])


def unknown(what: str, name: object, known: Iterable[str]) -> BatchqError:
    """The error for a name that is not among `known`, with the nearest one if any is near.

    >>> print(unknown("field", "alhpa", ["alpha", "gamma"]))
    unknown field 'alhpa'. Did you mean 'alpha'? Choose from: alpha, gamma
    """
    known = list(known)
    near = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    choices = f" Choose from: {', '.join(known)}" if known else " There are none to choose from."
    return BatchqError(f"unknown {what} {name!r}.{hint}{choices}")
