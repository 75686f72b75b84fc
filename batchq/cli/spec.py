"""An experiment as plain tables, from a TOML file and from flags, and the components that it names."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from batchq.api.errors import BatchqError, unknown
from batchq.api.fields import Axis, Field
from batchq.api.learner import Learner
from batchq.api.world import World
from batchq.cli.catalogue import bare, find
from batchq.cli.loading import load_world
from batchq.cli.values import Repeated, check_is_a_name, parse
from batchq.sweeps.exact_metrics import PolicyValue, Regret
from batchq.sweeps.recording import EXTRAS
from batchq.worlds import WithMemory
from batchq.worlds.importers.text import as_bool, read_text

Table = dict[str, Any]
OPTIONS = (
    *("seeds", "steps", "episodes", "max_episode_steps", "windows", "record", "horizon", "keep_q"),
    *("metric", "maximize"),
    *("engine", "device", "dtype", "out", "threads"),
)
DEFAULT_LEARNER = "q-learning"
MAX_FILE_BYTES = 2**25
_TARGET = "A name from `batchq list`, an experiment (.toml), file.py:Class, gymnasium:ID, or a .csv, .npz or .txt file."
Target = Annotated[str, Argument(metavar="WORLD", help=_TARGET)]


class Spec:
    """`target` is a TOML file, or the name of a world."""

    def __init__(self, target: str) -> None:
        is_file = Path(target).suffix.lower() == ".toml"
        tables = _read(Path(target)) if is_file else {"world": target}
        for key in filter(lambda key: bare(key) in ("alpha", "epsilon", "gamma"), tables):
            raise BatchqError(f"{key} is a field of the learner: in {target}, put it under [learner]")
        tables = _keyed(tables, ["world", "learner", *OPTIONS], f"key in {target}:")
        if "world" not in tables:
            raise BatchqError(f'{target} names no world: add a [world] table with, say, name = "track"')
        self.folder = Path(target).parent if is_file else Path()
        self.world = _table(tables.pop("world"), "world")
        learners = tables.pop("learner", DEFAULT_LEARNER)
        self.learners = [_table(one, "learner") for one in (learners if isinstance(learners, list) else [learners])]
        self.options = tables

    def choose_learners(self, names: list[str]) -> None:
        """Keep the learners with these names or labels. Another one takes the settings of the file's only learner."""
        listed, self.learners = self.learners, []
        for name in names:
            found = [x for x in listed if bare(name) in (bare(str(x.get(key))) for key in ("name", "label"))]
            settings = {key: value for key, value in listed[0].items() if key != "label"} if len(listed) == 1 else {}
            self.learners += found or [settings | {"name": str(Path(name).absolute()) if ":" in name else name}]

    def make_world(self) -> Any:
        settings = dict(self.world)
        bits = settings.pop(next((key for key in settings if bare(key) == "memorybits"), ""), None)
        if isinstance(bits, Repeated):
            bits = bits.parsed("memory_bits")
        world = load_world(settings, self.folder) or self._make(settings, (World,), "world")
        return (
            world if bits is None else WithMemory(world, parse("memory_bits", bits) if isinstance(bits, str) else bits)
        )

    def make_learner(self) -> Any:
        """One learner, or a {label: learner} dict."""
        if not self.learners:
            raise BatchqError("learner is empty: give at least one")
        made = {}
        for table in self.learners:
            settings = {key: value for key, value in table.items() if key != "label"}
            learner = self._make(settings, (Learner,), "learner")
            label = str(table.get("label", type(learner).__name__))
            if label in made:
                raise BatchqError(f"there are two learners called {label}: give each [[learner]] its own label")
            made[label] = learner
        return learner if len(made) == 1 else made

    def gammas(self) -> list[float]:
        """Every discount that the learners have."""
        made = self.make_learner()
        found: list[Any] = []
        for learner in made.values() if isinstance(made, dict) else [made]:
            gamma = getattr(learner, "gamma", None)
            found += gamma.values if isinstance(gamma, Axis) else [gamma]
        return [gamma for gamma in dict.fromkeys(found) if isinstance(gamma, float)]

    def make_options(self) -> Table:
        options: Table = {
            name: parse(name, x) if isinstance(x, str) and name != "out" else x for name, x in self.options.items()
        }
        if "record" in options:
            names = options["record"] if isinstance(options["record"], list) else [options["record"]]
            options["record"] = [next((x for x in EXTRAS if bare(x) == bare(str(name))), name) for name in names]
        if "maximize" in options:
            options["maximize"] = as_bool(options["maximize"])
        if "horizon" in options:
            options["record"] = _with_horizon(options.get("record", []), options.pop("horizon"))
        return options | {name: str(options[name]).lower() for name in options.keys() & {"engine", "dtype"}}

    def _make(self, table: Table, roles: tuple[type, ...], what: str) -> Any:
        settings = dict(table)
        if "name" not in settings:
            raise BatchqError(f"the {what} needs a name: `batchq list` shows them")
        cls = find(settings.pop("name"), roles, what, self.folder)
        for key in settings:
            if key not in cls.__fields__ and bare(key) in map(bare, OPTIONS):
                raise BatchqError(f"{key} is no field of the {what}: in a TOML file, put it above the first [table]")
        settings = _keyed(settings, cls.__fields__, f"{cls.__name__} field")
        return cls(**{name: self._value(cls.__fields__[name], value) for name, value in settings.items()})

    def _value(self, field: Field, value: Any) -> Any:
        whole = int in field.kinds and float not in field.kinds
        if isinstance(value, Repeated):
            value = list(value) if str in field.kinds else value.parsed(field.name, whole)
        elif isinstance(value, str) and str not in field.kinds:
            value = parse(field.name, value, whole)
        if bool in field.kinds:
            value = as_bool(value)
        if {int, float} & set(field.kinds) and str not in field.kinds:
            check_is_a_name(field.name, value)
        if isinstance(value, list) and (field.scalar or field.components):
            return [self._value(field, item) for item in value]
        if isinstance(value, dict) and "axis" in map(bare, value):
            axis = _keyed(value, ["axis", "values"], f"key in {field.name}:")
            return Axis(axis["axis"], self._value(field, axis.get("values")))
        if isinstance(value, str) and field.choices:
            return next((choice for choice in field.choices if bare(str(choice)) == bare(value)), value)
        if isinstance(value, str | dict) and field.components:
            return self._make(_table(value, field.name), field.components, field.name)
        return value


def _with_horizon(names: list[Any], horizon: Any) -> list[Any]:
    """What to record, with a horizon on the curves that value a policy."""
    kinds = {"policy_value": PolicyValue, "regret": Regret}
    limited = {name: kind(horizon=horizon) for name, kind in kinds.items() if name in names}
    if not limited:
        raise BatchqError(
            "horizon is for the curves policy_value and regret, and neither is recorded. "
            "To cut episodes off, set max_episode_steps"
        )
    return [*(name for name in names if name not in list(limited)), limited]


def assign_all(table: Table, pairs: list[tuple[str, str]]) -> None:
    """Set fields from flags. One that is set several times gets all the values."""
    texts: dict[str, list[tuple[str, str]]] = {}
    for name, text in pairs:
        texts.setdefault(name if name.startswith("legend.") else bare(name), []).append((name, text))
    for given in texts.values():
        names, values = zip(*given, strict=True)
        _assign(table, names[0], values[0] if len(values) == 1 else Repeated(values))


def _assign(table: Table, name: str, value: Any) -> None:
    """Set a field of a table, or with a dotted name, a field of one of its fields."""
    head, _, rest = name.partition(".")
    key = next((key for key in table if len(head) > 1 and bare(key) == bare(head)), head)
    if rest:
        table[key] = _table(table.get(key, {}), head)
        _assign(table[key], rest, value)
    else:
        table[key] = value


def _read(path: Path) -> Table:
    try:
        return tomllib.loads(read_text(path, MAX_FILE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise BatchqError(f"{path} is not valid TOML: {error}") from None


def _table(value: Any, what: str) -> Table:
    """A component's table. A bare name is short for a table with that name."""
    if not isinstance(value, str | dict):
        raise BatchqError(f"{what} must be a name, or a table with a name; got {value!r}")
    if isinstance(value, str):
        return {"name": value}
    return {bare(key) if bare(key) in ("name", "label") else key: item for key, item in value.items()}


def _keyed(table: Table, known: Collection[str], what: str) -> Table:
    """`table` with each key spelt as in `known`."""
    spellings, keyed = {bare(name): name for name in known}, {}
    for key, value in table.items():
        name = key if key in known else spellings.get(bare(key))
        if name is None:
            raise unknown(what, key, known)
        if name in keyed:
            raise BatchqError(f"{name} is given twice")
        keyed[name] = value
    return keyed
