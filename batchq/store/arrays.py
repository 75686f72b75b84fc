"""The large arrays of an experiment. Its JSON names them, and the result holds them as variables."""

from typing import TYPE_CHECKING, Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.tracing.fingerprints import digest

if TYPE_CHECKING:
    import xarray as xr

MAX_IN_JSON = 256  # entries


class Arrays:
    """Collects them. They become coordinates, which arithmetic and `where` on a result leave alone."""

    def __init__(self) -> None:
        self.by_name: dict[str, np.ndarray] = {}
        self._names: dict[str, str] = {}

    def taken_from(self, described: Any, name: str) -> Any:
        """A described value, with a reference in the place of each large array and each long tuple of a field."""
        match described:
            case {"array": items, "dtype": dtype} if np.size(items) > MAX_IN_JSON:
                array = np.asarray(items, dtype)
                return self._reference(array, digest(array), name) | {"dtype": dtype}
            case {"array": _} | {"axis": _}:
                return described
            case {"dict": dict(items)}:  # whose keys may be any text, and so cannot be in a name
                numbered = enumerate(items.items())
                return {"dict": {key: self.taken_from(item, f"{name}.{at}") for at, (key, item) in numbered}}
            case dict():
                names = {key: name if key == "fields" else f"{name}.{key}" for key in described}
                return {key: self.taken_from(item, names[key]) for key, item in described.items()}
            case list() if len(described) > MAX_IN_JSON and (flat := _as_array(described)) is not None:
                return self._reference(flat, digest(repr(described)), name) | {"dtype": None}
            case list():
                return [self.taken_from(item, f"{name}.{at}") for at, item in enumerate(described)]
        return described

    def _reference(self, array: np.ndarray, content: str, name: str) -> dict[str, Any]:
        if content not in self._names:
            self._names[content] = name
            self.by_name[name] = array.astype(np.float32) if array.dtype == np.float16 else array  # netCDF has none
        return {"variable": self._names[content], "shape": list(array.shape), "digest": content}


def _as_array(items: list[Any]) -> np.ndarray | None:
    """Names or numbers, if a variable would give them back as they are."""
    kinds = set(map(type, items))
    if kinds == {str}:
        return np.array(items, object) if all(item.isprintable() for item in items) else None
    fits = kinds == {float} or (kinds == {int} and max(map(abs, items)) < 2**63)
    return np.array(items) if fits else None


def as_coordinates(arrays: dict[str, np.ndarray]) -> dict[str, tuple]:
    return {name: ([f"{name}_dim_{axis}" for axis in range(x.ndim)], x) for name, x in arrays.items()}


def is_an_array(coordinate: "xr.DataArray") -> bool:
    return coordinate.dims[:1] == (f"{coordinate.name}_dim_0",)


def value(reference: dict[str, Any], result: "xr.Dataset") -> np.ndarray | tuple:
    """What a reference stands for."""
    if reference["variable"] not in result.variables:
        raise BatchqError(f"this Dataset has lost its coordinate {reference['variable']!r}")
    array = result.variables[reference["variable"]].values.reshape(reference["shape"])
    return tuple(array.tolist()) if reference["dtype"] is None else array.astype(reference["dtype"], copy=False)
