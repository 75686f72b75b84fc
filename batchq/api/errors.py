"""What batchq raises, and the phrases that its messages share."""

import difflib
from collections.abc import Iterable


class BatchqError(ValueError):
    """Something that the user can put right. The message says what, and how."""


class RunWarning(RuntimeWarning):
    """Some runs of a sweep diverged, met their cap on steps, or had episodes that did not end."""


class Fault(BatchqError):
    """A world or learner broke its contract in the middle of a run."""

    def __init__(self, message: str, seed: int, step: int) -> None:
        super().__init__(message, seed, step)
        self.seed, self.step = seed, step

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
