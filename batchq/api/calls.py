"""The call that made a value, where that says more than the value's own fields."""

from typing import Any, NamedTuple, TypeVar

Made = TypeVar("Made")


class Call(NamedTuple):
    """A value keeps this as its `made_by`, and a report's recipe repeats it."""

    function: str
    """As it is written after `bq.`, or "replace" for that method of the first argument."""
    arguments: tuple
    keywords: dict[str, Any]

    def made(self, value: Made) -> Made:
        """`value`, which from now on remembers this call. It may be frozen."""
        vars(value)["made_by"] = self
        return value
