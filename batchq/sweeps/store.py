"""Results on disk, as netCDF."""

import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from batchq.core.errors import BatchqError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


class NotSaved(BatchqError):
    """The sweep finished, but `out` could not be written. The Dataset is this error's `result`."""

    def __init__(self, message: str, result: "xr.Dataset") -> None:
        super().__init__(message)
        self.result = result


class Destination:
    """A place for a result, tried before the sweep starts. The file appears whole or not at all."""

    def __init__(self, out: str | os.PathLike, overwrite: bool) -> None:
        if not isinstance(out, str | os.PathLike) or not os.fspath(out):
            raise BatchqError(f"out must be the name of a file, got {out!r}")
        self.path, self.overwrite = Path(os.path.realpath(os.path.expanduser(out))), overwrite
        self._draft = self.path.parent / f"{self.path.name[:50]}.{secrets.token_hex(4)}.draft"
        try:
            if not os.path.basename(out) or (self.path.exists() and not self.path.is_file()):
                raise BatchqError(f"out must be the name of a file, but {out} is a folder or a device")
            if self.path.exists() and not overwrite:
                raise BatchqError(
                    f"out: {out} exists already. Choose another name, or replace it with "
                    "overwrite=True (--overwrite on the command line)"
                )
            self._draft.touch(exist_ok=False)
            self._draft.unlink()
        except OSError as error:
            raise BatchqError(f"out: cannot write {out}: {error.strerror}") from None

    def save(self, result: "xr.Dataset") -> None:
        try:
            self.write(result.to_netcdf(engine="h5netcdf"))  # by way of memory: HDF5 crashes after a failed write
        except BatchqError as error:
            raise NotSaved(str(error), result) from None

    def write(self, content: bytes | memoryview) -> None:
        try:
            self._draft.write_bytes(content)
        except BaseException as error:
            self._draft.unlink(missing_ok=True)
            if isinstance(error, OSError):
                raise BatchqError(f"out: cannot write {self.path}: {error.strerror}") from None
            raise
        if self.path.exists() and not self.overwrite:
            raise BatchqError(f"out: {self.path} appeared in the meantime, so this result is in {self._draft}")
        self._draft.replace(self.path)


def load(path: str | os.PathLike) -> "xr.Dataset":
    """Read a result that a sweep wrote."""
    import xarray as xr

    try:
        result = xr.load_dataset(path, engine="h5netcdf")
    except FileNotFoundError:
        raise BatchqError(f"there is no file {path}") from None
    except (OSError, ValueError) as error:
        raise BatchqError(f"{path} cannot be read as a netCDF file: {error}") from None
    version = result.attrs.get("format_version")
    if version is None:
        raise BatchqError(f"{path} is not a batchq result: it has no format_version")
    if version > FORMAT_VERSION:
        raise BatchqError(
            f"{path} has format version {version}, and this batchq reads up to {FORMAT_VERSION}: upgrade it"
        )
    return result
