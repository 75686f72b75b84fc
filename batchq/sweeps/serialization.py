"""Pickling users' worlds, learners and recorders for machines that lack their files."""

import functools
import io
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from batchq.api.errors import BatchqError

_CACHED: Any = type(functools.cache(id))


def pickled(value: Any) -> bytes:
    """cloudpickle sends what a script or notebook defines. This adds the user's modules that `value` needs."""
    registered, best = [], b""
    try:
        while True:
            pickler = _ModulePickler(content := io.BytesIO())
            try:
                pickler.dump(value)
            except Exception as error:
                if best:  # a module holds something that cannot travel, but the workers may be able to import it
                    return best
                raise BatchqError(f"the world, learner or a recorder cannot be sent to workers: {error}") from None
            best, sent = content.getvalue(), cloudpickle.list_registry_pickle_by_value()
            if not (modules := [sys.modules[name] for name in pickler.modules - sent if _is_a_user_s(name)]):
                return best
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                registered.append(module)
    finally:
        for module in registered:
            cloudpickle.unregister_pickle_by_value(module)


class _ModulePickler(cloudpickle.Pickler):
    """Collects the modules that it meets, and those of the classes and functions that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType):
            self.modules.add(obj.__module__)
        elif isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        elif isinstance(obj, _CACHED) and (obj.__module__ == "__main__" or _is_a_user_s(obj.__module__)):
            return _cached, (obj.__wrapped__, obj.cache_parameters())  # pickle would send only its name
        return super().reducer_override(obj)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_a_user_s(name: str) -> bool:
    """Whether a module is a plain file or folder, and is not installed."""
    module = sys.modules.get(name)
    place = Path(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "?"))
    return (
        (place.suffix == ".py" or place.is_dir())
        and name.partition(".")[0] not in {"__main__", "batchq", "jax", *sys.stdlib_module_names}
        and not {"site-packages", "dist-packages"} & set(place.parts)
    )
