"""A record of the function call that made a value, such as an imported world."""

from typing import Any, NamedTuple, TypeVar

Value = TypeVar("Value")


class Call(NamedTuple):
    """A value keeps this as its `made_by`, so that a report can show the code that makes it again."""

    function: str
    """Its name as written after `bq.`, or "replace" for that method of the first argument."""
    arguments: tuple
    keywords: dict[str, Any]

    def attach_to(self, value: Value) -> Value:
        """Set `value.made_by` to this call, even if `value` is frozen, and return `value`."""
        vars(value)["made_by"] = self
        return value
