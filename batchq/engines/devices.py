"""Where a sweep runs."""

import re
from collections.abc import Sequence

import jax

from batchq.api.errors import BatchqError, unknown
from batchq.api.fields import whole_number
from batchq.engines.limits import cores


def thread_devices(device: str | jax.Device | Sequence[jax.Device], threads: int | None) -> list[jax.Device]:
    """The device of each thread: the CPU once for each core, or each GPU once."""
    if isinstance(device, str):
        devices = _devices_named(device)
    elif isinstance(device, list | tuple):
        devices = list(device)
    else:
        devices = [device]
    if not devices or not all(isinstance(one, jax.Device) for one in devices):
        raise BatchqError(
            f"device must be 'auto', 'cpu', 'gpu', 'gpu:0', a JAX device or a list of them, got {device!r}"
        )
    if len({one.platform for one in devices}) > 1:
        raise BatchqError("device must list devices of one kind")

    threads = cores() if threads is None else whole_number("threads", threads, 1, 4096)
    is_the_cpu = len(devices) == 1 and devices[0].platform == "cpu"
    return devices * threads if is_the_cpu else devices


def _devices_named(name: str) -> list[jax.Device]:
    match = re.fullmatch(r"auto|cpu|(?:gpu|cuda)(?::(?P<index>\d+))?", name.lower())
    if not match:
        raise unknown("device", name, ["auto", "cpu", "gpu", "gpu:0"])
    if match[0] == "cpu" or (match[0] == "auto" and jax.default_backend() != "gpu"):  # a TPU has no float64
        return jax.local_devices(backend="cpu")[:1]

    try:
        gpus = list(jax.local_devices(backend="gpu"))
    except RuntimeError:
        raise BatchqError(
            f"device={name!r}, but JAX finds no GPU. If this machine has an NVIDIA GPU, install with "
            "pip install \".[cuda]\". Otherwise use device='cpu'"
        ) from None
    if match["index"] is None:
        return gpus
    index = int(match["index"])
    if index >= len(gpus):
        raise BatchqError(f"device={name!r}, but there are {len(gpus)} GPUs, and they count from 0")
    return [gpus[index]]
