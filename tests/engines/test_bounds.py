"""The ranges that let the compiler leave out clamps, against every value that a byte can hold."""

import itertools
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from batchq.engines.fused import bounds

BYTE = np.dtype(np.int8)
ENDS = st.sampled_from([-128, -127, -12, -2, -1, 0, 1, 2, 3, 7, 11, 64, 126, 127])
RANGES = st.tuples(ENDS, ENDS).map(lambda ends: tuple(sorted(ends)))
RELATIONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}


def unsigned(function):
    return lambda x, y: function(x.view(np.uint8), y.view(np.uint8))


OPERATIONS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or},
    **{"smin": np.minimum, "smax": np.maximum, "umin": unsigned(np.minimum), "umax": unsigned(np.maximum)},
    **{"lshr": unsigned(np.right_shift), "udiv": unsigned(np.floor_divide), "urem": unsigned(np.remainder)},
}
COMPARISONS = {
    **{"eq": operator.eq, "ne": operator.ne},
    **{f"s{name}": relation for name, relation in RELATIONS.items()},
    **{f"u{name}": unsigned(relation) for name, relation in RELATIONS.items()},
}


def all_pairs(x, y):
    return [grid.astype(BYTE) for grid in np.meshgrid(np.arange(x[0], x[1] + 1), np.arange(y[0], y[1] + 1))]


@settings(max_examples=400)
@given(RANGES, RANGES)
def test_every_result_lies_within_its_bounds(x, y):
    for opcode, operation in OPERATIONS.items():
        low, high = bounds.of_result(opcode, BYTE, x, y)
        with np.errstate(divide="ignore"):
            results = operation(*all_pairs(x, y)).view(BYTE)
        assert low <= results.min() and results.max() <= high, opcode


@settings(max_examples=400)
@given(RANGES, RANGES)
def test_a_comparison_is_decided_only_if_it_always_comes_out_so(x, y):
    for predicate, compare in COMPARISONS.items():
        outcomes = compare(*all_pairs(x, y))
        decided = bounds.outcome(predicate, False, x, y)
        assert decided is None or (outcomes == decided).all(), predicate
        assert (COMPARISONS[bounds.opposite(predicate, False)](*all_pairs(x, y)) != outcomes).all()


@settings(max_examples=400)
@given(RANGES, ENDS)
def test_a_comparison_narrows_a_range_and_loses_no_value(x, number):
    values, numbers = all_pairs(x, (number, number))
    for (predicate, compare), holds in itertools.product(COMPARISONS.items(), [True, False]):
        low, high = bounds.given(predicate, holds, x, number)
        left = values[compare(values, numbers) == holds]
        assert ((low <= left) & (left <= high)).all(), predicate


def test_it_does_decide_what_a_ring_needs():
    assert bounds.given("slt", False, bounds.given("eq", False, (-1, 10), 10), 0) == (0, 9)
    assert bounds.outcome("uge", False, (0, 9), (10, 10)) is False
    assert bounds.of_result("fmul", np.dtype(float), (1.0, 1e308), (0.0, 10.0)) is None
