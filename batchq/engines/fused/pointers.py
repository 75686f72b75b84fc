"""Addresses, and loads and stores of consecutive entries."""

import numpy as np

from batchq.engines.fused.ir import BOOL, Builder, Vector, scalar_type


def stored_type(dtype: np.dtype) -> str:
    """A bool is stored as a byte."""
    return "i8" if dtype == BOOL else scalar_type(dtype)


def to_stored(ir: Builder, x: Vector) -> Vector:
    return ir.cast("zext", x, np.uint8) if x.dtype == BOOL else x


def from_stored(ir: Builder, name: str, dtype: np.dtype) -> Vector:
    if dtype == BOOL:
        return ir.compare("ne", Vector(name, np.dtype(np.uint8)), 0)
    return Vector(name, dtype)


def address(ir: Builder, pointer: str, dtype: np.dtype, index: str | int) -> str:
    """Of `pointer[index]`, for an i64."""
    return ir.pure(f"getelementptr {stored_type(dtype)}, ptr {pointer}, i64 {index}")


def group_address(ir: Builder, pointer: str, dtype: np.dtype) -> str:
    """Of this group's part of an array that has an entry for each lane."""
    return address(ir, pointer, dtype, ir.pure(f"mul i64 {ir.group}, {ir.lanes}"))


def load(ir: Builder, pointer: str, dtype: np.dtype) -> Vector:
    """Consecutive entries, one in each lane."""
    loaded = ir.assign(f"load {ir.vector_of(stored_type(dtype))}, ptr {pointer}, align {dtype.itemsize}")
    return from_stored(ir, loaded, dtype)


def store(ir: Builder, pointer: str, x: Vector) -> None:
    ir.emit(f"store {ir.typed(to_stored(ir, x))}, ptr {pointer}, align {x.dtype.itemsize}")
