"""A progress bar for exact work that takes long."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

DELAY = 1.0  # seconds before a bar appears

_is_wanted: ContextVar[bool] = ContextVar("is_wanted", default=False)
_bar: ContextVar["tqdm | None"] = ContextVar("bar", default=None)


@contextmanager
def shown(progress: bool) -> Iterator[None]:
    """Let the tasks within show a bar, on a terminal or in a notebook."""
    token = _is_wanted.set(progress and (sys.stderr.isatty() or "ipykernel" in sys.modules))
    try:
        yield
    finally:
        _is_wanted.reset(token)


@contextmanager
def task(title: str, unit: str, total: int | None = None) -> Iterator[None]:
    """Work that `advance` counts in `unit`. Only the outermost task has a bar."""
    if not _is_wanted.get() or _bar.get() is not None:
        yield
        return
    with tqdm(desc=title, total=total, unit=f" {unit}", delay=DELAY, miniters=0, leave=False) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def advance(unit: str | None = None, count: int = 0) -> None:
    """Add to the count, if the bar is in this unit. In any case its clock goes on."""
    if (bar := _bar.get()) is not None:
        bar.update(count if bar.unit == f" {unit}" else 0)
