"""Where a sweep runs."""

import re
from typing import Any

import jax

from batchq.api.errors import BatchqError, unknown
from batchq.api.fields import whole_number
from batchq.engines.limits import cores


def thread_devices(device: Any, threads: int | None) -> list[Any]:
    """The device of each thread: the CPU once for each core, or each GPU once."""
    devices = _named(device) if isinstance(device, str) else device if isinstance(device, list | tuple) else [device]
    if not devices or not all(isinstance(one, jax.Device) for one in devices):
        raise BatchqError(
            f"device must be 'auto', 'cpu', 'gpu', 'gpu:0', a JAX device or a list of them, got {device!r}"
        )
    if len({one.platform for one in devices}) > 1:
        raise BatchqError("device must list devices of one kind")
    threads = cores() if threads is None else whole_number("threads", threads, 1, 4096)
    return list(devices) * (threads if len(devices) == 1 and devices[0].platform == "cpu" else 1)


def _named(name: str) -> list[Any]:
    kind = re.fullmatch(r"(auto|cpu)|(?:gpu|cuda)(?::(\d+))?", name.lower())
    if not kind:
        raise unknown("device", name, ["auto", "cpu", "gpu", "gpu:0"])
    if kind[1] == "cpu" or (kind[1] and jax.default_backend() != "gpu"):  # a TPU has no float64
        return jax.local_devices(backend="cpu")[:1]
    try:
        cards = jax.local_devices(backend="gpu")
    except RuntimeError:
        raise BatchqError(
            f"device={name!r}, but JAX finds no GPU. If this machine has an NVIDIA card, install with "
            "pip install \".[cuda]\". Otherwise use device='cpu'"
        ) from None
    if kind[2] and int(kind[2]) >= len(cards):
        raise BatchqError(f"device={name!r}, but there are {len(cards)} GPUs, and they count from 0")
    return [cards[int(kind[2])]] if kind[2] else cards
