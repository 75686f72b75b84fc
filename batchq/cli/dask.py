"""Keeping Dask out of a command that has no use for it.

Where Dask is installed, xarray imports it only to ask whether an array is one of Dask's. That takes longer than a
small sweep does.
"""

import sys


def hide_dask() -> None:
    """From the whole process, which must be the command's own."""
    if "xarray" not in sys.modules:  # which remembers whether it found Dask
        sys.modules.setdefault("dask", None)  # type: ignore[arg-type]


def reveal_dask() -> None:
    """Call it before `--scheduler` or a user's own code may import Dask."""
    if sys.modules.get("dask") is None:
        sys.modules.pop("dask", None)
