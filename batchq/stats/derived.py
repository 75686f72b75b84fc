"""Which way is better for an array that the user derived from a result's variables.

Its attributes cannot say: xarray keeps the name and attributes even of `-result.regret`. So its numbers must.
"""

from typing import Literal

import numpy as np
import xarray as xr

from batchq.api.scoring import STANDARD

_CLEAR_CORRELATION = 0.9  # of ranks: from here on, an array is taken to follow, or to oppose, its source


def source_of(result: xr.Dataset, metric: xr.DataArray) -> xr.DataArray | None:
    """The variable that an array was made from, if its name or its `long_name` still shows that."""
    namesake = result[metric.name] if metric.name in result.data_vars else None
    long_name = metric.attrs.get("long_name")
    if long_name is None:
        return namesake
    if namesake is not None and metric.name in STANDARD and namesake.attrs.get("long_name") == long_name:
        return namesake
    for variable in result.data_vars.values():  # what a user has added comes after what it was made from
        if variable.attrs.get("long_name") == long_name:
            return variable
    return namesake


def direction(result: xr.Dataset, metric: xr.DataArray) -> Literal["higher", "lower"] | None:
    """Of an array that has no one source. None if a variable of which less is better may be driving it."""
    if metric.attrs.get("better") == "lower":
        return None if (metric < 0).any() else "lower"
    for variable in result.data_vars.values():
        if "minimized" in variable.attrs and variable.attrs["minimized"] == metric.attrs.get("minimized"):
            is_constant = variable.min() == variable.max()
            return "higher" if is_constant or correlation_sign(metric, variable) < 0 else None
    return "higher"


def matching_part(result: xr.Dataset, metric: xr.DataArray) -> xr.Dataset:
    """The part of a result that has the runs and windows of an array."""
    shared = [name for name in result.indexes if name in metric.coords and name not in ("state", "action")]
    return result.sel({name: metric[name].values for name in shared if not metric[name].equals(result[name])})


def correlation_sign(values: xr.DataArray, source: xr.DataArray, source_score: xr.DataArray | None = None) -> int:
    """1 if `values` rise with their source, -1 if they fall as it rises, and 0 if that is unclear."""
    if not set(values.dims) <= set(source.dims):
        return 0
    reduced_dims = [dim for dim in source.dims if dim not in values.dims]
    finite = source.where(np.isfinite(source))
    references = [finite.mean(reduced_dims)]
    if source_score is not None and set(source_score.dims) == set(values.dims):
        references.append(source_score)
    strongest = max((_rank_correlation(values, reference) for reference in references), key=abs)
    if abs(strongest) >= _CLEAR_CORRELATION:
        return int(np.sign(strongest))

    # Any one window of the source lies between these bounds, and so does any mean of some.
    slack = 1e-9 * abs(values)
    low = finite.min(reduced_dims) - slack
    high = finite.max(reduced_dims) + slack
    for sign in (1, -1):
        is_outside = (sign * values < low) | (sign * values > high)
        if not is_outside.where(np.isfinite(values), False).any():
            return sign
    return 0


def _rank_correlation(first: xr.DataArray, second: xr.DataArray) -> float:
    """Over the entries where both are finite. 0 if either is constant there."""
    x, y = first.values, second.transpose(*first.dims).values
    both_finite = np.isfinite(x) & np.isfinite(y)
    ranks = [np.unique(values[both_finite], return_inverse=True)[1] for values in (x, y)]
    if not all(rank.any() for rank in ranks):
        return 0.0
    return float(np.asarray(np.corrcoef(ranks))[0, 1])
