"""`evaluate`: what a policy is worth, exactly. Or every policy that a sweep has learned."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.api.fields import Axis, probability
from batchq.api.world import World
from batchq.exact import policies, search
from batchq.exact.solve import Solution, checked_horizon
from batchq.learners.exploration import FixedPolicy
from batchq.step.program import check_role
from batchq.store import stored
from batchq.store.cells import flat
from batchq.store.description import rebuild
from batchq.store.experiment import Experiment
from batchq.store.layout import LABELS
from batchq.sweeps.capacity import check_memory


class Evaluation:
    """Each quantity is computed when it is first read. For a sweep's result, each is a DataArray over its runs."""

    def __init__(self, measure: Callable[[str], Any]) -> None:
        self._measure = functools.cache(measure)

    @property
    def q(self) -> Any:
        """Q(s, a) = r(s, a) + gamma E[V(s')], with rows as in a `Solution`."""
        return self._measure("q")

    @property
    def v(self) -> Any:
        """The expected discounted return from each state. At gamma = 1, it can be infinite."""
        return self._measure("v")

    @property
    def start_value(self) -> Any:
        return self._measure("start_value")

    @property
    def reward_rate(self) -> Any:
        """Long-run reward per step, with episodes cut off at the horizon or else at the world's own limit."""
        return self._measure("reward_rate")

    @property
    def p_terminated(self) -> Any:
        """The probability that the first episode terminates, within the horizon if there is one."""
        return self._measure("p_terminated")


def evaluate(
    world: World, policy: Any, gamma: Any = None, epsilon: Any = None, horizon: int | None = None
) -> Evaluation:
    """Solve the Bellman equation of a policy.

    >>> import batchq as bq
    >>> round(bq.evaluate(bq.worlds.Track(slip=0), [2] * 10).reward_rate, 9)  # always up
    0.55

    Args:
        world: any world whose draws can be enumerated.
        policy: an action or a distribution for each observed state, a `FixedPolicy` or a `Solution`.
            Or a sweep's result, to value the greedy policy of every run under its learner's tie rule.
        gamma: the discount. The default is a solution's own, and otherwise 1.
            For a result, it may be a coordinate such as `result.gamma`.
        epsilon: how often a random action replaces the policy's. The default is a solution's own, and otherwise 0.
            It may be a coordinate too.
        horizon: counts only this many steps.
    """
    horizon = checked_horizon(horizon)
    if gamma is None:
        gamma = policy.gamma if isinstance(policy, Solution) else 1
    if epsilon is None:
        epsilon = policy.epsilon if isinstance(policy, Solution) else 0
    if isinstance(policy, xr.Dataset):
        return Evaluation(_Runs(world, policy, gamma, epsilon, horizon).measure)
    if isinstance(policy, xr.DataArray) and {"state", "action"} <= set(policy.dims) and policy.name == "q":
        raise BatchqError("policy is a table of Q values: pass the whole result, as in result.sel(seed=0)")

    if isinstance(policy, Solution) and policy.policies is not None:
        raise BatchqError(
            "a solution for a horizon changes its policy as time runs out, and its start_value says what that is "
            "worth. To play its first policy throughout, pass solution.policy"
        )

    gammas, epsilons = np.array([probability("gamma", gamma)]), np.array([probability("epsilon", epsilon)])
    model = search.model(world, whole=True)
    if isinstance(policy, FixedPolicy) and policy.policy is None:
        weights = model.uniform
    else:
        table = policy.policy if isinstance(policy, Solution | FixedPolicy) else policy
        weights = policies.from_array(model, table, solved=isinstance(policy, Solution))
    one = policies.Policies(model, policies.explored(model, weights[None], epsilons), gammas, horizon)

    def measure(name: str) -> Any:
        (value,) = getattr(one, name)()
        return value if value.ndim else float(value)

    return Evaluation(measure)


class _Runs:
    """The runs of a result in one flat row, in groups that share a world and a tie rule."""

    def __init__(self, world: World, result: xr.Dataset, gamma: Any, epsilon: Any, horizon: int | None) -> None:
        check_role(world, World)
        if "q" not in result or not {"state", "action"} <= set(result.q.dims):
            raise BatchqError("the result has no Q tables to act on: it needs keep_q=True, and a learner of Q")
        if result.q.size == 0:
            raise BatchqError("the result holds no runs")
        q = result.q.transpose(..., "state", "action")
        self.runs, self.tables = q.isel(state=0, action=0, drop=True), q.values.reshape(-1, *q.shape[-2:])
        self.gamma, self.epsilon = self._numbers("gamma", gamma), self._numbers("epsilon", epsilon)
        self.horizon = horizon

        experiment = Experiment.of(result.attrs)
        for name in stored.world_settings(result):
            if not {name, name.removeprefix("world_")} & set(map("_".join, world.axes())):
                raise BatchqError(
                    f"the result holds several values of the world's {name}: to value each run in its own "
                    "world, give the world the same list, or select one value and give the world that value"
                )
        own = [self._own(path, axis) for path, axis in world.axes().items()]
        groups: dict[tuple, list[int]] = {}
        learners = (self._labels("learner", name) for name in ("learner", "ties"))
        for run, key in enumerate(zip(*learners, *own, strict=True)):
            groups.setdefault(key, []).append(run)
        self.groups, limit = [], experiment.max_episode_steps
        for (label, ties, *values), members in groups.items():
            one_world = world.at(dict(zip(world.axes(), values, strict=True)))
            _check_labels(one_world, q)
            model = search.model(one_world, limit, whole=True)
            if model.n_states > q.shape[-2] or model.n_actions > q.shape[-1]:
                raise BatchqError(f"the result's tables, {q.shape[-2:]}, are too small for this {model.name}")
            padding = self.tables[members[0], model.n_states :], self.tables[members[0], :, model.n_actions :]
            if not all(np.isnan(part).all() for part in padding):
                raise BatchqError(f"the result's tables, {q.shape[-2:]}, are too large for this {model.name}")
            self.groups.append((model, _tie_fields(result, label, ties), np.array(members)))

    def _labels(self, owner: str, field: str) -> list[Any]:
        """Each run's label for a field, or None where the field was not swept."""
        values = stored.coordinate(self.runs, owner, field)
        return [None] * self.runs.size if values is None else flat(values, self.runs).tolist()

    def _own(self, path: tuple[str, ...], axis: Axis) -> list[Any]:
        """Each run's value of one of the world's swept fields."""
        labels = self._labels("world", "_".join(path))
        values = {label: stored.value_of(label, axis, f"the world's {'.'.join(path)}") for label in set(labels)}
        return [values[label] for label in labels]

    def _numbers(self, name: str, value: Any) -> np.ndarray:
        if not isinstance(value, xr.DataArray):
            return np.full(self.runs.size, probability(name, value))
        if not set(value.dims) <= set(self.runs.dims):
            raise BatchqError(f"{name} has dimensions {value.dims}, and the result's runs have {self.runs.dims}")
        numbers = flat(xr.align(value, self.runs, join="right")[0], self.runs).astype(float)
        for number in np.unique(numbers):
            probability(name, number)
        return numbers

    def measure(self, name: str) -> xr.DataArray:
        dims = {"q": ("state", "action"), "v": ("state",)}.get(name, ())
        rows = max(model.size if model.hidden else model.n_states for model, *_ in self.groups)
        shape = (rows, self.tables.shape[-1])[: len(dims)]
        check_memory(self.runs.size, 16 * int(np.prod(shape)))
        values = np.full((self.runs.size, *shape), np.nan)
        for model, fields, members in self.groups:
            greedy = policies.Greedy(model, name, self.horizon, fields)
            for part in np.array_split(members, -(-members.size // 4096)):
                found = greedy(self.tables[part], self.gamma[part], self.epsilon[part])
                values[part, *map(slice, found.shape[1:])] = found  # type: ignore[index]
        coordinates = {**self.runs.coords, **{dim: np.arange(size) for dim, size in zip(dims, shape, strict=True)}}
        return xr.DataArray(values.reshape(self.runs.shape + shape), coordinates, (*self.runs.dims, *dims), name)


def _check_labels(world: World, q: xr.DataArray) -> None:
    """Sorting the rows of a spreadsheet numbers its states and actions anew."""
    for name, dim in LABELS.items():
        if name in q.coords:
            ours, theirs = q[name].values.tolist(), [str(label) for label in getattr(world, f"{dim}_labels")]
            if ours != theirs and sorted(ours) == sorted(theirs):
                raise BatchqError(
                    f"this world has its {dim}s in another order than the result: {theirs[:5]}, not {ours[:5]}. "
                    "Give the world as it was for the sweep"
                )


def _tie_fields(result: xr.Dataset, label: str | None, swept_ties: str | None) -> dict[str, Any]:
    """The fields of a described learner that say how it chooses among equally good actions."""
    fields = Experiment.of(result.attrs).learner_fields(label)
    ties = fields["ties"] if isinstance(fields.get("ties"), str) else swept_ties
    return {"ties": ties, "initial_policy": rebuild(fields.get("initial_policy"), result)}
