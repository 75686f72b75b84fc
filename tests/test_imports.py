"""Imports point one way between the packages."""

import ast
from pathlib import Path

import batchq

ORDER = ["cli", "analysis", "plot", "stats", "sweeps", "store", "exact", "engines", "worlds", "learners", "schedules"]
ORDER += ["step", "tracing", "api"]
"""Each may import only those after it."""
ROOT = Path(batchq.__file__).parent
MAY_USE_THE_PUBLIC_NAMES = {"cli", "analysis"}


def imported_packages(file):
    """Inside functions too. The top of the library counts as `batchq`."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, *rest in (name.split(".") for name in names):
            if top == "batchq":
                yield rest[0] if rest and rest[0] in ORDER else "batchq"


def test_each_package_imports_only_those_below_it():
    files = [file for file in ROOT.rglob("*.py") if file.parent != ROOT or not file.name.startswith("__")]
    upward = []
    for file in files:
        package = file.relative_to(ROOT).parts[0].removesuffix(".py")
        allowed = ORDER[ORDER.index(package) :] + (["batchq"] if package in MAY_USE_THE_PUBLIC_NAMES else [])
        upward += [
            f"{file.relative_to(ROOT)} imports {name}" for name in imported_packages(file) if name not in allowed
        ]
    assert len(files) > 100 and not upward


def test_the_architecture_page_lists_the_packages_in_that_order():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    places = [page.index(f"`{package}/`" if (ROOT / package).is_dir() else f"`{package}.py`") for package in ORDER]
    assert places == sorted(places)
