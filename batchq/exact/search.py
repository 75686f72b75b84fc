"""Building a world's model, outward from its start states."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from scipy import sparse

from batchq.api.errors import BatchqError
from batchq.api.world import Step, World
from batchq.exact.enumerator import Enumerator, NotEnumerable
from batchq.exact.model import Model
from batchq.exact.outcomes import Nodes, Outcomes, join, take
from batchq.step.checked import CheckedWorld
from batchq.step.faults import Code, message
from batchq.step.mistakes import explaining_mistakes
from batchq.step.program import check_role, step_limit
from batchq.step.purity import check_world_is_pure

MAX_STATES = 1_000_000
MAX_OUTCOMES = 5_000_000_000
MAX_TRANSITIONS = 100_000_000
MAX_DEPTH = 10_000  # steps from the start, beyond n_states: past that, hidden state is taken to grow for ever


def model(world: World, max_episode_steps: int | None = None, *, whole: bool = False) -> Model:
    """The exact model of a world. The latest one is kept, since solving and evaluating go together.

    It has the states that a run can reach. A `whole` model of a table with no given start has all of them.
    """
    check_role(world, World)
    for path in world.axes():
        raise BatchqError(f"an exact answer is for one world, but {'.'.join(path)} is a list: give one value")
    return models([world], max_episode_steps, whole=whole)[0]


def small_model(world: World) -> Model:
    """The model, within a twentieth of the limits: for a use that is not worth a long wait."""
    with _explained(world), jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        return _Search(_Moves(world, whole=False), world, share=0.05).run(step_limit(world, None))


def models(worlds: Sequence[World], max_episode_steps: int | None = None, *, whole: bool = False) -> list[Model]:
    """The models of worlds that differ only in their float fields, with one compilation."""
    with _explained(worlds[0]), jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        with explaining_mistakes():
            check_world_is_pure(worlds[0])
        moves = _Moves(worlds[0], whole)
        return [_model(moves, world, step_limit(world, max_episode_steps)) for world in worlds]


@contextmanager
def _explained(world: World) -> Iterator[None]:
    try:
        yield
    except NotEnumerable as error:
        raise NotEnumerable(f"{type(world).__name__} has no exact model: {error}") from None


class _Moves:
    """The ways in which a world changes its state. Two are equal if their traced code is, with no callback."""

    def __init__(self, world: World, whole: bool) -> None:
        state = jax.eval_shape(lambda world: CheckedWorld(world).start(Enumerator()), world)
        self.start = Outcomes(world, lambda world, _, __, chance: Step(world.start(chance)), None)
        self.step = Outcomes(world, CheckedWorld.step, state)
        self.restart = None
        if world.has_own_restart:
            self.restart = Outcomes(world, lambda world, state, _, chance: Step(world.restart(state, chance)), state)
        self.anywhere = None
        if whole and getattr(world, "starts_anywhere", False):
            self.anywhere = Outcomes(world, lambda world, _, __, chance: world.world.any_state(chance), None)  # type: ignore[attr-defined]
        moves = self.start, self.step, self.restart, self.anywhere
        self._code = [(move.fingerprint, move.count) for move in moves if move]

    def __eq__(self, other: object) -> bool:
        has_callback = any(code.has_callback for code, _ in self._code)
        return isinstance(other, _Moves) and self._code == other._code and not has_callback

    def __hash__(self) -> int:
        return hash(tuple(self._code))


@functools.lru_cache(maxsize=1)
def _model(moves: _Moves, world: World, limit: int | None) -> Model:
    return _Search(moves, world).run(limit)


class _Rows:
    """A sparse matrix that grows a row at a time, in order."""

    def __init__(self) -> None:
        self.rows, self.counts = [np.zeros(0, int)], [np.zeros(0, int)]
        self.columns, self.values, self.size = [np.zeros(0, np.int32)], [np.zeros(0)], 0

    def add(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        distinct, counts = np.unique(rows, return_counts=True)
        self.rows.append(distinct)
        self.counts.append(counts)
        self.columns.append(columns)
        self.values.append(values)
        self.size += values.size

    def matrix(self, height: int, width: int) -> sparse.csr_array:
        ends = np.zeros(height + 1, np.int32)
        ends[np.concatenate(self.rows) + 1] = np.concatenate(self.counts)
        arrays = np.concatenate(self.values), np.concatenate(self.columns), np.cumsum(ends, dtype=np.int32)
        return sparse.csr_array(arrays, shape=(height, width))


class _Search:
    """Breadth first: each wave expands the nodes that the one before it found."""

    def __init__(self, moves: _Moves, world: World, share: float = 1) -> None:
        self.share = share
        """Of the limits."""
        self.moves, self.world, self.leaves = moves, CheckedWorld(world), jax.device_put(jax.tree.leaves(world))
        self.numbers: dict[int, int] = {}
        self.found: list[Nodes] = []
        self.live = 0

    def run(self, limit: int | None) -> Model:
        """With a step limit, an episode can end, and a restart begin, in any state."""
        world = self.world
        starts, steps, restarts = _Rows(), _Rows(), _Rows()
        self._expand(self.moves.start, None, np.zeros(1, np.int32), np.zeros(1, int), starts)
        if self.moves.anywhere:
            self._expand(self.moves.anywhere, None, np.zeros(1, np.int32), np.zeros(1, int), _Rows())
        waves: list[Nodes] = []
        rewards, first = [], 0
        while self.found:
            if len(waves) > world.n_states + self.share * MAX_DEPTH:
                raise NotEnumerable(
                    f"it still finds new states {len(waves):,} steps from the start. Does its state hold a clock?"
                )
            wave, self.found = join(self.found), []
            node, action = np.nonzero(wave.allowed & ~wave.terminal[:, None])
            rows, reward = (first + node) * world.n_actions + action, np.zeros(wave.allowed.shape)
            reward[node, action] = self._expand(self.moves.step, take(wave.states, node), action, rows, steps)
            self._refuse(Code.REWARD, wave.observed[~np.isfinite(reward).all(axis=1)])
            if self.moves.restart:
                node = np.flatnonzero(wave.terminal | (limit is not None))
                self._expand(self.moves.restart, take(wave.states, node), np.zeros_like(node), first + node, restarts)
            waves.append(wave)
            rewards.append(reward)
            first += len(reward)

        nodes, size = join(waves), len(self.numbers)
        return Model(
            name=world.name,
            n_states=world.n_states,
            max_episode_steps=limit,
            states=nodes.states,
            observed=nodes.observed,
            terminal=nodes.terminal,
            allowed=nodes.allowed | nodes.terminal[:, None],
            transitions=steps.matrix(size * world.n_actions, size),
            rewards=np.concatenate(rewards),
            start=starts.matrix(1, size).toarray()[0],
            restarts=restarts.matrix(size, size) if self.moves.restart else None,
        )

    def _expand(self, move: Outcomes, states: Any, actions: np.ndarray, rows: np.ndarray, matrix: _Rows) -> np.ndarray:
        """Fill in some rows of a matrix, note the nodes that are new, and give the rows' expected rewards."""
        actions, rewards = actions.astype(np.int32), np.zeros(actions.size)
        for arrivals in move.arrivals(self.leaves, states, actions):
            keys, example, which = np.unique(arrivals.key, return_index=True, return_inverse=True)
            known = len(self.numbers)
            numbers = np.array([self.numbers.setdefault(key, len(self.numbers)) for key in keys.tolist()], np.int32)
            new = example[numbers >= known]
            matrix.add(rows[arrivals.row], numbers[which], arrivals.probability)
            rewards[arrivals.rows] = arrivals.reward
            self._check_size(matrix)
            if new.size:
                self._admit(move.describe(self.leaves, states, actions, arrivals.row[new], arrivals.outcome[new]))
        return rewards

    def _admit(self, nodes: Nodes) -> None:
        self._refuse(Code.STATE, nodes.observed[(nodes.observed < 0) | (nodes.observed >= self.world.n_states)])
        self._refuse(Code.NO_ACTION, nodes.observed[~nodes.allowed.any(axis=1) & ~nodes.terminal])
        self.found.append(nodes)
        self.live += int(nodes.allowed[~nodes.terminal].sum())

    def _refuse(self, code: Code, culprits: np.ndarray) -> None:
        if culprits.size:
            raise BatchqError(message(code, culprits[0], self.world))

    def _check_size(self, matrix: _Rows) -> None:
        """Refuse as soon as the states found so far promise too much."""
        for count, limit, what in (
            (len(self.numbers), MAX_STATES, "reachable states"),
            (self.live * self.moves.step.count, MAX_OUTCOMES, "outcomes (states x actions x draws)"),
            (matrix.size, MAX_TRANSITIONS, "distinct transitions"),
        ):
            if count > self.share * limit:
                raise NotEnumerable(f"it has at least {count:,} {what}, and the limit is {limit:,}")
