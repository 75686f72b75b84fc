"""`--metric` and `--maximize`, which several commands share."""

from collections.abc import Iterable
from typing import Any

from batchq.api.errors import BatchqError, unknown
from batchq.api.scoring import STANDARD
from batchq.cli.catalogue import bare
from batchq.sweeps.exact_metrics import BY_NAME

METRIC_HELP = (
    "The variable that runs are judged by. Default: mean_reward in a world that never ends; otherwise episode_return, "
    "or episode_length if all episodes return the same."
)
MAXIMIZE_HELP = "Whether more of the metric is better. Default: as the variable says."


def metric_named(typed: Any, variables: Iterable[Any]) -> str | None:
    """The variable that a user means, whatever the letter case, hyphens and underscores."""
    if typed is None:
        return None
    names = [str(name) for name in variables if name not in ("q", "v", "visits")]
    matches = [name for name in names if name == typed] or [name for name in names if bare(name) == bare(str(typed))]
    if matches:
        return matches[0]
    for name in BY_NAME:
        if bare(name) == bare(str(typed)):
            raise BatchqError(f"the metric {name} is not recorded: the sweep needs --record {name}")
    raise unknown("metric", typed, names)


def metrics_of_a_sweep(record: Any) -> list[str]:
    """The variables that it may have, so that a slip is caught before the work."""
    items = record if isinstance(record, list | tuple) else [record]
    recorded = [name for item in items for name in (item if isinstance(item, dict) else [item])]
    return [name for name in STANDARD if name not in BY_NAME or name in recorded]
