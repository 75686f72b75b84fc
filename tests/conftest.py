import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test processes share a GPU
os.environ["MPLBACKEND"] = "agg"

import jax
import pytest
from hypothesis import settings

import batchq as bq

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """On a machine with a GPU too, unless a test asks for it."""
    monkeypatch.setitem(bq.sweep.__kwdefaults__, "device", "cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
