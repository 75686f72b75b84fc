"""A built-in with one name and revision computes the same bits in every release."""

import pytest
from pins import PINS, SWEEP_PINS, arrays_of, arrays_of_a_sweep, digest, key_of

ADVICE = (
    "Stored results trust a built-in by its name and revision. So either restore the bits, or raise `__revision__` "
    "on the class, add a new pin to tests/support/pins.py, and add a line to the changelog. A pin that moved only with "
    "the revision of another built-in that its cases hold may be taken again."
)


@pytest.mark.parametrize("name", sorted({name for name, _ in PINS}))
def test_a_built_in_has_the_bits_of_its_revision(name):
    key, found = key_of(name), digest(arrays_of(name))
    assert found == PINS.get(key), f"{key} now gives {found}. {ADVICE}"


@pytest.mark.parametrize("dtype", SWEEP_PINS)
def test_a_sweep_has_its_bits(dtype):
    found = digest(arrays_of_a_sweep(dtype))
    assert found == SWEEP_PINS[dtype], f"A sweep in {dtype} now gives {found}. {ADVICE}"
