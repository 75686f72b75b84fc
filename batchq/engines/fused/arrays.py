"""Rules for primitives on small arrays. Those are NumPy arrays of vectors, so NumPy does the rearranging."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES
from batchq.engines.fused.ir import Builder, Vector

FEW_ENTRIES = 8  # an array of no more is indexed by comparing, not by address
MAX_VECTORS = 512  # in one array

Ints = tuple[int, ...]
FoldRule = Callable[..., np.ndarray]
"""`rule(builder, array, **parameters)`."""


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VECTORS:
        raise Unsupported(f"an array of {math.prod(shape):,} entries, in a use that needs them all in registers")


def map_entries(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """`function` of the arrays' entries, with broadcasting."""
    broadcast = np.broadcast(*arrays)
    result = np.empty(broadcast.size, object)
    result[:] = [function(*entries) for entries in broadcast]
    return result.reshape(broadcast.shape)


def as_array(x: Vector) -> np.ndarray:
    """With no axes."""
    return np.array(x, object)


def flat_indices(shape: Ints) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _broadcast_in_dim(x: np.ndarray, shape: Ints, broadcast_dimensions: Ints) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions).tolist())
    x = x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
    return np.broadcast_to(x, shape)


def _slice(x: np.ndarray, start_indices: Ints, limit_indices: Ints, strides: Ints | None) -> np.ndarray:
    slices = map(slice, start_indices, limit_indices, strides or [1] * x.ndim)
    return np.asarray(x[tuple(slices)])


def _pad(x: np.ndarray, filler: np.ndarray, padding_config: tuple[Ints, ...]) -> np.ndarray:
    """Along each axis, append one slice of filler, and take each position from the array or from that."""
    for axis, (low, high, between) in enumerate(padding_config):
        size = x.shape[axis]
        positions = np.arange(low + high + size + between * max(size - 1, 0)) - low
        is_from_array = (positions % (between + 1) == 0) & (positions >= 0)
        sources = np.where(is_from_array, positions // (between + 1), size).clip(max=size)
        filled = np.broadcast_to(filler, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = np.concatenate([x, filled], axis).take(sources, axis)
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
    "reshape": lambda x, new_sizes, dimensions: x.transpose(dimensions).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions) if dimensions else x,
    "iota": lambda dtype, shape, dimension: np.indices(shape, dtype)[dimension],
}
"""`rule(*arrays, **parameters)`. They work on arrays of numbers too."""


def _reduce_axes(x: np.ndarray, axes: Ints, reduce_row: Callable[[list[Vector]], Vector]) -> np.ndarray:
    if x.size == 0:
        raise Unsupported("a reduction of an empty array")
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[: x.ndim - len(axes)]
    rows = x.reshape(math.prod(shape), -1)
    return map_entries(lambda index: reduce_row(list(rows[index])), flat_indices(shape))


def _reduction(name: str) -> FoldRule:
    def rule(ir: Builder, x: np.ndarray, axes: Ints) -> np.ndarray:
        combine = functools.partial(RULES[name], ir)
        if name in ("max", "min"):  # these take a whole row at once
            return _reduce_axes(x, axes, lambda row: combine(*row))
        return _reduce_axes(x, axes, lambda row: functools.reduce(combine, row))

    return rule


def _cumulative(name: str) -> FoldRule:
    def rule(ir: Builder, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
        if name == "mul" and x.size and x.flat[0].dtype.kind == "f":
            raise Unsupported("a running product of floats, whose order XLA does not fix")
        combine = functools.partial(RULES[name], ir)
        result = x.copy()
        view = np.moveaxis(result, axis, 0)
        if reverse:
            view = view[::-1]
        for i in range(1, len(view)):
            view[i, ...] = map_entries(combine, view[i - 1, ...], view[i, ...])
        return result

    return rule


def _arg_extreme(comparison: str) -> FoldRule:
    """The index of the first extreme, or of the first NaN."""

    def rule(ir: Builder, x: np.ndarray, axes: Ints, index_dtype: DTypeLike) -> np.ndarray:
        def find(row: list[Vector]) -> Vector:
            best = row[0]
            best_index = ir.constant(0, index_dtype)
            for index, value in enumerate(row[1:], start=1):
                is_better = RULES[comparison](ir, value, best)
                if value.dtype.kind == "f":
                    is_first_nan = ir.op("and", ir.compare("uno", value, value), ir.compare("ord", best, best))
                    is_better = ir.op("or", is_better, is_first_nan)
                best = ir.select(is_better, value, best)
                best_index = ir.select(is_better, index, best_index)
            return best_index

        return _reduce_axes(x, axes, find)

    return rule


FOLDS: dict[str, FoldRule] = {
    "reduce_sum": _reduction("add"),
    "reduce_prod": _reduction("mul"),
    "reduce_max": _reduction("max"),
    "reduce_min": _reduction("min"),
    "reduce_and": _reduction("and"),
    "reduce_or": _reduction("or"),
    "reduce_xor": _reduction("xor"),
    "cumsum": _cumulative("add"),
    "cumprod": _cumulative("mul"),
    "cummax": _cumulative("max"),
    "cummin": _cumulative("min"),
    "argmax": _arg_extreme("gt"),
    "argmin": _arg_extreme("lt"),
}
"""All go from left to right."""
