"""Pickling users' worlds, learners and recorders for machines that lack their files."""

import io
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from batchq.core.errors import BatchqError


def pickled(value: Any) -> bytes:
    """cloudpickle sends what a script or notebook defines. This adds the user's modules that `value` needs."""
    registered = []
    try:
        while True:
            pickler = _Noting(content := io.BytesIO())
            try:
                pickler.dump(value)
            except Exception as error:
                raise BatchqError(f"the world, learner or a recorder cannot be sent to workers: {error}") from None
            if not (modules := [sys.modules[name] for name in pickler.modules if _is_a_user_s(name)]):
                return content.getvalue()
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                registered.append(module)
    finally:
        for module in registered:
            cloudpickle.unregister_pickle_by_value(module)


class _Noting(cloudpickle.Pickler):
    """Notes the modules that it meets, and those of the classes and functions that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType):
            self.modules.add(obj.__module__)
        elif isinstance(obj, type(sys)):
            self.modules.add(obj.__name__)
        return super().reducer_override(obj)


def _is_a_user_s(name: str) -> bool:
    """Whether a module is a plain file that is not installed, and is not yet sent by value."""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return (
        file.endswith(".py")
        and name.partition(".")[0] not in {"__main__", "batchq", "jax", *sys.stdlib_module_names}
        and not {"site-packages", "dist-packages"} & set(Path(file).parts)
        and name not in cloudpickle.list_registry_pickle_by_value()
    )
