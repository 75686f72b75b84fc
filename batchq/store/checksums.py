"""A checksum for each variable of a result file. They lie in a group of their own, which xarray does not copy."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.store.layout import slabs

_PLACE = "checksums/crc32"


class Damaged(BatchqError):
    """A variable does not match its checksum."""


def lay_out(file: Any) -> None:
    """Make room for them in an h5netcdf file that has all its variables."""
    names = sorted(file.variables)
    group = file.create_group("checksums")
    group.dimensions["variable"] = len(names)
    group.create_variable("crc32", ("variable",), "<u4", data=np.zeros(len(names))).attrs["names"] = json.dumps(names)


def fill_in(path: Path) -> None:
    """Once the numbers are all written."""
    import h5py

    with h5py.File(path, locking=False) as file:
        sums = np.array([_crc32(file[name]) for name in _names(file)], "<u4")
        offset = file[_PLACE].id.get_offset()
    with path.open("r+b") as raw:
        raw.seek(offset)
        raw.write(sums.tobytes())


def verify(file: Any, path: str | os.PathLike) -> None:
    """Of an h5py file. One of format version 1 has no checksums, nor has one that xarray wrote."""
    if _PLACE not in file:
        return
    expected = dict(zip(_names(file), file[_PLACE][:].tolist(), strict=True))
    if damaged := [name for name, crc in expected.items() if name not in file or _crc32(file[name]) != crc]:
        raise Damaged(
            f"{path} is damaged, or was edited in place: the checksum fails for {', '.join(damaged)}. "
            "Use a good copy, or run its sweep again with overwrite=True (--overwrite). "
            "xarray.open_dataset still reads it as it is"
        )


def _names(file: Any) -> list[str]:
    names: list[str] = json.loads(file[_PLACE].attrs["names"])
    return names


def _crc32(variable: Any) -> int:
    crc = 0
    for slab in slabs(variable.shape, variable.dtype.itemsize):
        values = variable[slab]
        crc = zlib.crc32(b"\0".join(values.ravel()) if values.dtype == object else values.data, crc)
    return crc
