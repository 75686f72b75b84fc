"""The call that made a value, where that says more than the value's own fields."""

from typing import Any, NamedTuple


class Call(NamedTuple):
    """A value keeps this as its `made_by`, and a report's recipe repeats it."""

    function: str
    """As it is written after `bq.`, or "replace" for that method of the first argument."""
    arguments: tuple
    keywords: dict[str, Any]
