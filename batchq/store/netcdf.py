"""Results as netCDF files, written and read a part at a time."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store import checksums
from batchq.store.block import Block
from batchq.store.destination import resolved, stamp
from batchq.store.layout import Layout
from batchq.store.locks import NO_LOCKS

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2
EAGER_BYTES = 2**25  # a result up to this size is read at once, which leaves its file closed


def check_version(version: Any, path: str | os.PathLike) -> None:
    if not isinstance(version, int | np.integer):
        raise BatchqError(f"{path} is not a batchq result: it has no format_version")
    if version > FORMAT_VERSION:
        raise BatchqError(
            f"{path} has format version {version}, and this batchq reads up to {FORMAT_VERSION}: upgrade it"
        )


def read(path: str | os.PathLike, verify: bool = False) -> "xr.Dataset":
    """A stored result. The variables of a large one stay on disk until they are used.

    A small one is checked for damage. With `verify` any is, which reads all of it.
    """
    import h5py
    import xarray as xr

    try:
        files = xr.backends.CachingFileManager(_open, resolved(path), stamp(resolved(path)), mode="r")
        result = xr.open_dataset(xr.backends.H5NetCDFStore(files, mode="r"), engine="store")
        try:
            check_version(result.attrs.get("format_version"), path)
            result.attrs["format_version"] = int(result.attrs["format_version"])
            is_small = result.nbytes <= EAGER_BYTES
            if is_small or verify:
                with opened(h5py.File, resolved(path)) as file:
                    checksums.verify(file, path)
            if is_small:
                result.load().close()
            migrated(result, lazily=not is_small)
            result.encoding["source"] = os.fspath(path)
        except BaseException:
            result.close()
            raise
    except BatchqError:
        raise
    except FileNotFoundError:
        raise BatchqError(f"there is no file {path}") from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise BatchqError(f"{path} cannot be read as a netCDF file: {error}") from None
    return result


def migrated(result: "xr.Dataset", lazily: bool) -> "xr.Dataset":
    """The same Dataset, in the present format."""
    if result.attrs["format_version"] == 1:
        from batchq.store.migration import from_version_1  # here, because it loads xarray

        from_version_1(result, lazily)
    return result


def _open(path: Path, first: tuple[int, ...] | None, mode: str) -> Any:
    """xarray reopens files by name, and would mix the coordinates of one with the numbers of its successor."""
    import h5netcdf

    if stamp(path) != first:
        raise BatchqError(f"{path} has changed since it was opened: load it again")
    return opened(h5netcdf.File, path, decode_vlen_strings=True)


def opened(opener: Callable[..., Any], path: Path, **options: Any) -> Any:
    """For reading. HDF5 asks for a lock, and all who have a file open in one process must agree on that."""
    try:
        return opener(path, "r", **options)
    except OSError as error:
        if error.errno not in NO_LOCKS and "locking flag" not in str(error):
            raise
        return opener(path, "r", locking=False, **options)


def header_bytes(layout: Layout) -> int:
    """More than a file needs beside its variables."""
    arrays = [np.asarray(c[1]) for c in layout.coordinates.values()] + [*layout.arrays.values()]
    texts = [*layout.attributes.values(), *(x for array in arrays if array.dtype.kind in "OU" for x in array.tolist())]
    text_bytes = sum(len(json.dumps(str(text))) + 64 for text in texts)
    return (
        8 * len(layout.seeds)
        + sum(x.nbytes for x in arrays)
        + text_bytes
        + 2**16 * (len(layout.columns) + 2)
        + 2**13 * len(arrays)
    )


def write(path: Path, layout: Layout, blocks: Iterable[Block]) -> None:
    with writer(path, layout) as put:
        for block in blocks:
            put(block)


@contextlib.contextmanager
def writer(path: Path, layout: Layout) -> Iterator[Callable[[Block], None]]:
    """Gives a function that writes a block. The blocks may come in any order, and must cover the layout.

    HDF5 crashes the process after a write that fails, and is slow at small ones. So it only lays the file out, in
    room that has been tried, and the numbers go straight to their places.
    """
    with path.open("wb") as trial:
        trial.write(bytes(header_bytes(layout)))
        trial.truncate(trial.tell() + layout.nbytes)
    offsets, written = _lay_out(path, layout), np.zeros(layout.runs, bool)

    def put(block: Block) -> None:
        rows = layout.rows(block)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        for name, offset in offsets.items():
            column = layout.columns[name]
            values = column.fitted(block.variables.get(name), len(block))
            for start, stop in itertools.pairwise([*starts, len(block)]):
                file.seek(offset + int(rows[start]) * column.nbytes)
                file.write(values[start:stop].data)
        written[rows] = True

    with path.open("r+b") as file:
        yield put
    if not written.all():
        raise BatchqError(f"{layout.runs - written.sum():,} runs went missing while the result was written")
    checksums.fill_in(path)


def _lay_out(path: Path, layout: Layout) -> dict[str, int]:
    """Write all but the variables' numbers, and give the place in the file at which each variable starts."""
    import h5netcdf
    import h5py
    import xarray as xr

    frame = layout.frame()
    with h5netcdf.File(path, "w", locking=False) as file:  # no one else knows a draft's name
        frame.dump_to_store(xr.backends.H5NetCDFStore(file))
    filled = [name for name, column in layout.columns.items() if column.nbytes]
    with h5netcdf.File(path, "a", locking=False) as file:
        file.attrs.pop("coordinates", None)  # they belong on the variables, now that there are some
        if layout.arrays:
            file.attrs["coordinates"] = " ".join(layout.arrays)
        for name, column in layout.columns.items():
            dtype, dims = np.dtype(column.dtype), tuple(layout.sizes(name))
            variable = file.create_variable(name, dims, np.int8 if dtype.kind == "b" else dtype)
            variable.attrs.update(column.attributes)
            if dtype.kind == "f":
                variable.attrs["_FillValue"] = dtype.type("nan")
            if dtype.kind == "b":
                variable.attrs["dtype"] = "bool"
            if own := [str(x) for x, c in frame.coords.items() if x not in frame.dims and c.dims[0] in dims]:
                variable.attrs["coordinates"] = " ".join(own)
            if name in filled:
                variable[(0,) * len(dims)] = 0  # which makes HDF5 choose its place
        checksums.lay_out(file)
    with h5py.File(path, locking=False) as file:
        return {name: file[name].id.get_offset() for name in filled}
