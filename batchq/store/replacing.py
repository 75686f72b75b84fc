"""Which files `overwrite` may replace."""

from pathlib import Path

from batchq.core.errors import BatchqError
from batchq.store.netcdf import opened


def is_result(path: Path) -> bool:
    """A damaged one counts."""
    import h5py

    if not h5py.is_hdf5(path):
        return False
    try:
        with opened(h5py.File, path) as file:
            return "format_version" in file.attrs and ("experiment" in file.attrs or "mean_reward" in file)
    except (OSError, KeyError, RuntimeError) as error:
        return getattr(error, "errno", None) is None  # the system could read it, and HDF5 could not


def gives_way_to_a_result(path: Path) -> bool:
    return path.stat().st_size == 0 or is_result(path)


def by_a_result(path: Path) -> None:
    """Refuse a file that a sweep or a merge must not replace."""
    if not gives_way_to_a_result(path):
        raise BatchqError(f"out: {path} is not a batchq result, and only a result is replaced. Choose another name")


def by_a_view(path: Path) -> None:
    """Refuse a file that a page, a table or a picture of a result must not replace."""
    if path.suffix.lower() in (".toml", ".py", ".ipynb") or is_result(path):
        raise BatchqError(f"out: {path} is a study, a program or a result, and is not replaced. Choose another name")
