"""Primitives on small arrays. Those are NumPy arrays of vectors, so NumPy does the rearranging."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES
from batchq.engines.fused.ir import Builder, Vector


def each(function: Callable, *arrays: Any) -> np.ndarray:
    """`function` of the arrays' elements, with broadcasting."""
    together = np.broadcast(*arrays)
    result = np.empty(together.size, object)
    result[:] = [function(*elements) for elements in together]
    return result.reshape(together.shape)


def _broadcast_in_dim(x: np.ndarray, shape: tuple, broadcast_dimensions: tuple) -> np.ndarray:
    kept = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions).tolist())
    return np.broadcast_to(x.reshape([kept.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: np.ndarray, start_indices: tuple, limit_indices: tuple, strides: tuple | None) -> np.ndarray:
    return np.asarray(x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))])


def _pad(x: np.ndarray, filler: np.ndarray, padding_config: tuple) -> np.ndarray:
    for axis, (low, high, between) in enumerate(padding_config):
        size = x.shape[axis]
        places = np.arange(low + high + size + between * max(size - 1, 0)) - low
        source = np.where((places % (between + 1) == 0) & (places >= 0), places // (between + 1), size).clip(max=size)
        edge = np.broadcast_to(filler, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = np.concatenate([x, edge], axis).take(source, axis)
    return x


REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "slice": _slice,
    "pad": _pad,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "unstack": lambda x, axis: [np.moveaxis(x, axis, 0)[i, ...] for i in range(x.shape[axis])],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions) if dimensions else x,
    "iota": lambda dtype, shape, dimension: np.indices(shape, dtype)[dimension],
}
"""`rule(*arrays, **parameters)`. They work on arrays of numbers too."""


def _along(x: np.ndarray, axes: tuple, function: Callable[[list[Vector]], Vector]) -> np.ndarray:
    if x.size == 0:
        raise Unsupported("a reduction of an empty array")
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[: x.ndim - len(axes)]
    return each(lambda row: function(list(x.reshape(-1, x.size // np.prod(shape, dtype=int))[row])), _numbered(shape))


def _numbered(shape: tuple) -> np.ndarray:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def _reduction(name: str) -> Callable:
    if name in ("max", "min"):
        return lambda b, x, axes: _along(x, axes, lambda row: RULES[name](b, *row))
    return lambda b, x, axes: _along(x, axes, lambda row: functools.reduce(functools.partial(RULES[name], b), row))


def _running(name: str) -> Callable:
    def rule(b: Builder, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
        if name == "mul" and x.size and x.flat[0].dtype.kind == "f":
            raise Unsupported("a running product of floats, whose order XLA does not fix")
        result = x.copy()
        line = np.moveaxis(result, axis, 0)[:: -1 if reverse else 1]
        for i in range(1, len(line)):
            line[i, ...] = each(functools.partial(RULES[name], b), line[i - 1, ...], line[i, ...])
        return result

    return rule


def _position(comparison: str) -> Callable:
    """Of the first extreme, or of the first NaN."""

    def rule(b: Builder, x: np.ndarray, axes: tuple, index_dtype: Any) -> np.ndarray:
        def find(row: list[Vector]) -> Vector:
            best, where = row[0], b.constant(0, index_dtype)
            for index, value in enumerate(row[1:], start=1):
                better = RULES[comparison](b, value, best)
                if value.dtype.kind == "f":
                    better = b.op(
                        "or", better, b.op("and", b.compare("uno", value, value), b.compare("ord", best, best))
                    )
                best, where = b.select(better, value, best), b.select(better, index, where)
            return where

        return _along(x, axes, find)

    return rule


_OPERATORS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
FOLDS: dict[str, Callable[..., np.ndarray]] = {
    **{f"reduce_{name}": _reduction(_OPERATORS.get(name, name)) for name in (*_OPERATORS, "and", "or", "xor")},
    **{f"cum{name}": _running(operator) for name, operator in _OPERATORS.items()},
    "argmax": _position("gt"),
    "argmin": _position("lt"),
}
"""`rule(builder, array, **parameters)`. All go from left to right."""
