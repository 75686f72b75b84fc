"""A metric that the user computed from a variable. xarray keeps the name and attributes even of `-result.regret`."""

from typing import Literal

import numpy as np
import xarray as xr

from batchq.api.scoring import STANDARD

_CLEAR = 0.9  # the rank correlation from which an array is taken to follow, or to oppose, its source


def source_of(result: xr.Dataset, metric: xr.DataArray) -> xr.DataArray | None:
    """The variable that an array was made from, if it still shows."""
    named = [result[metric.name]] if metric.name in result.data_vars else []
    if (long_name := metric.attrs.get("long_name")) is None:
        return next(iter(named), None)
    if named and metric.name in STANDARD and named[0].attrs.get("long_name") == long_name:
        return named[0]
    # What a user has added to a result comes after what it was made from.
    return next(
        (x for x in result.data_vars.values() if x.attrs.get("long_name") == long_name), next(iter(named), None)
    )


def direction(result: xr.Dataset, metric: xr.DataArray) -> Literal["higher", "lower"] | None:
    """Of an array that has no one source. None if a variable of which less is better may be driving it."""
    if metric.attrs.get("better") == "lower":
        return None if (metric < 0).any() else "lower"
    for variable in result.data_vars.values():
        if "minimized" in variable.attrs and variable.attrs["minimized"] == metric.attrs.get("minimized"):
            is_constant = variable.min() == variable.max()
            return "higher" if is_constant or agreement(metric, variable, None) < 0 else None
    return "higher"


def matching(result: xr.Dataset, metric: xr.DataArray) -> xr.Dataset:
    """The part of a result that an array is about."""
    shared = [name for name in result.indexes if name in metric.coords and name not in ("state", "action")]
    return result.sel({name: metric[name].values for name in shared if not metric[name].equals(result[name])})


def agreement(values: xr.DataArray, source: xr.DataArray, score: xr.DataArray | None) -> int:
    """1 if `values` rise with their source, -1 if they fall with it, and 0 if that is unclear.

    `score` is the source's own score, if it has one.
    """
    others = [dim for dim in source.dims if dim not in values.dims]
    if not set(values.dims) <= set(source.dims):
        return 0
    finite = source.where(np.isfinite(source))
    references = [finite.mean(others), *([] if score is None or set(score.dims) != set(values.dims) else [score])]
    strongest = max((_rank_correlation(values, x.transpose(*values.dims)) for x in references), key=abs)
    if abs(strongest) >= _CLEAR:
        return int(np.sign(strongest))

    low, high = finite.min(others), finite.max(others)  # between which any one window lies, and any mean of some
    for sign in (1, -1):
        slack = 1e-9 * abs(values)
        if not ((sign * values < low - slack) | (sign * values > high + slack)).where(np.isfinite(values), False).any():
            return sign
    return 0


def _rank_correlation(x: xr.DataArray, y: xr.DataArray) -> float:
    both = np.isfinite(x.values) & np.isfinite(y.values)
    ranks = [np.unique(values[both], return_inverse=True)[1] for values in (x.values, y.values)]
    return float(np.ravel(np.corrcoef(ranks))[1]) if all(rank.any() for rank in ranks) else 0.0
