"""`Program`: a world and a learner as pure functions of plain arrays. It is all that an engine sees."""

import reprlib
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.errors import BatchqError, Fault
from batchq.api.fields import whole_number
from batchq.api.learner import Learner, Transition
from batchq.api.world import World
from batchq.step import step
from batchq.step.checked import CheckedWorld
from batchq.step.conform import conform
from batchq.step.faults import FirstFault, message
from batchq.step.mistakes import explaining_mistakes
from batchq.step.purity import check_pure, check_world_is_pure
from batchq.step.sampler import MAX_STEPS, Sampler, Stream, addresses
from batchq.step.step import Rules, Run
from batchq.step.threefry import Pair
from batchq.tracing.jaxprs import always_false

_EVERY_STEP = (Stream.ACT, Stream.WORLD, Stream.UPDATE, Stream.RESTART)


class Inputs(NamedTuple):
    """What tells one run of a program from another, and the data that all of them share."""

    key: Pair
    numbers: tuple[Any, ...]
    """The float fields of the world and the learner."""
    arrays: tuple[Any, ...]
    """Their array fields. In a block of runs, these alone have no leading axis."""


class Limit(NamedTuple):
    """Where a run stops and waits: at a time, or once it has finished some episodes."""

    time: Any
    episodes: Any

    def reached(self, run: Run) -> Any:
        if run.episodes is None:
            return run.time >= self.time
        return (run.time >= self.time) | (run.episodes.finished >= self.episodes)


PER_RUN = Inputs(key=0, numbers=0, arrays=None)  # type: ignore[arg-type]
"""The `in_axes` of a block's inputs."""


class Program:
    """One run, for any values of the float fields. `world` and `learner` fix the rest. Make one by `trace_program`."""

    shapes: Run
    """Of a run's state."""

    def __init__(self, world: World, learner: Learner, rules: Rules) -> None:
        self.world, self.learner, self.rules = CheckedWorld(world), learner, rules
        leaves, self._structure = jax.tree.flatten((world, learner))
        self._shared = [isinstance(leaf, np.ndarray) or np.ndim(leaf) > 0 for leaf in leaves]
        self.inputs = Inputs((np.uint32(0), np.uint32(0)), *self.split(leaves))
        """The inputs for `world` and `learner` as they were given, with a key of zeros."""
        every = learner.replan_every
        self.replan_every = None if every is None else whole_number("replan_every", every, 1, 2**31 - 1)

    def split(self, leaves: list[Any]) -> tuple[tuple, tuple]:
        """Sort the leaves of (world, learner) into `Inputs.numbers` and `Inputs.arrays`."""
        pairs = list(zip(leaves, self._shared, strict=True))
        return tuple(x for x, shared in pairs if not shared), tuple(x for x, shared in pairs if shared)

    def _survey(self) -> None:
        """Trace a step, to learn whether the world can end and how many words each stream needs."""
        used: dict[Stream, int] = {}

        def terminated(inputs: Inputs, run: Run) -> Array:
            chance = {stream: Sampler.at(inputs.key, run.time, stream) for stream in _EVERY_STEP}
            _, transition = step.step(*self.bind(inputs), self.rules, run, chance)
            used.update({stream: sampler.used for stream, sampler in chance.items()})
            return transition.terminated

        # JAX caches traces by function, and `self.begin` is traced again once the rules have changed.
        episodic = jax.eval_shape(lambda inputs: self.begin(inputs), self.inputs)
        self.can_terminate = not always_false(terminated, self.inputs, episodic)
        if not self.can_terminate and self.rules.max_episode_steps is None:
            self.rules, used[Stream.RESTART] = replace(self.rules, episodic=False), 0
        parts = [addresses(stream, words) for stream, words in used.items()]
        self._offsets = dict(zip(used, accumulate([2 * part.size for part in parts], initial=0), strict=False))
        self.addresses = np.concatenate(parts)
        """Of the random blocks that a step needs. An engine makes them, ahead of time if it likes."""

    def everything(self, inputs: Inputs, run: Run, words: Array) -> Any:
        """All of the world's and the learner's code in one call, to be traced on `examples`."""
        planned = self.replan_every and self.replan(inputs, run)
        return self.begin(inputs), self.step(inputs, run, words)[0], planned, self.values(inputs, run.memory)

    @property
    def examples(self) -> tuple[Inputs, Run, np.ndarray]:
        return self.inputs, self.shapes, np.zeros(2 * self.addresses.size, np.uint32)

    def _check_purity(self) -> None:
        check_world_is_pure(self.world.world)
        transition = step.example_transition(self.world, self.rules)
        for name, recorder in self.rules.sums.items():
            check_pure(f"The recorder {name!r}", recorder.function, recorder.function, transition)
        check_pure(type(self.learner).__name__, self.learner, self.everything, *self.examples)

    def bind(self, inputs: Inputs) -> tuple[CheckedWorld, Learner]:
        """The world and the learner of one run."""
        numbers, arrays = iter(inputs.numbers), iter(inputs.arrays)
        leaves = [next(arrays) if shared else next(numbers) for shared in self._shared]
        return self.as_run(*jax.tree.unflatten(self._structure, leaves))

    def as_run(self, world: World, learner: Learner) -> tuple[CheckedWorld, Learner]:
        """The two with their fields as JAX arrays, and the learner's in the precision of its table."""
        leaves = zip(jax.tree.leaves((world, learner)), self._shared, strict=True)
        arrays = [jnp.asarray(leaf, None if shared else float) for leaf, shared in leaves]
        world, learner = jax.tree.unflatten(self._structure, arrays)

        def narrowed(leaf: Array) -> Array:
            return leaf.astype(self.rules.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        return CheckedWorld(world), jax.tree.map(narrowed, learner)

    def begin(self, inputs: Inputs) -> Run:
        chance = {stream: Sampler.at(inputs.key, 0, stream) for stream in (Stream.START, Stream.INIT)}
        return step.begin(*self.bind(inputs), self.rules, chance)

    def step(self, inputs: Inputs, run: Run, words: Array) -> tuple[Run, Transition]:
        """One step, given the words of its `addresses`."""

        def sampler(offset: int) -> Sampler:
            return Sampler(lambda start, stop: words[offset + start : offset + stop])

        chance = {stream: sampler(offset) for stream, offset in self._offsets.items()}
        return step.step(*self.bind(inputs), self.rules, run, chance)

    def replan(self, inputs: Inputs, run: Run) -> Any:
        """The learner's memory after a plan. One is due whenever the time is a multiple of `replan_every`."""
        _, learner = self.bind(inputs)
        memory = learner.replan(run.memory, Sampler.at(inputs.key, run.time, Stream.REPLAN))
        return conform(memory, run.memory, f"{type(learner).__name__}.replan", "the memory from init")

    def values(self, inputs: Inputs, memory: Any) -> Array:
        """The learner's table."""
        world, learner = self.bind(inputs)
        table = jnp.asarray(learner.values(memory), self.rules.dtype)
        if table.shape not in ((world.n_states, world.n_actions), (world.n_states,)):
            raise BatchqError(
                f"{type(learner).__name__}.values must have shape ({world.n_states}, {world.n_actions}) for Q "
                f"or ({world.n_states},) for V, got {table.shape}"
            )
        return table

    def explain(self, fault: FirstFault, seed: int, cell: str = "") -> Fault:
        """The error to raise for one run's fault."""
        cause = message(fault.code, fault.value, self.world, type(self.learner).__name__)
        place = ", ".join(filter(None, [f"seed {seed}", f"step {int(fault.time)}", cell]))
        return Fault(f"{cause} ({place})", seed, int(fault.time))


@explaining_mistakes()
def trace_program(world: World, learner: Learner, rules: Rules) -> Program:
    """Trace a step, and refuse code that is not pure."""
    program = Program(world, learner, rules)
    program._survey()
    program.shapes = jax.eval_shape(program.begin, program.inputs)
    program._check_purity()
    return program


def check_role(given: Any, role: type) -> None:
    """Refuse what is not a `World`, or not a `Learner`."""
    if isinstance(given, type) and issubclass(given, role):
        raise BatchqError(f"{given.__name__} is a class: make one with {given.__name__}()")
    if not isinstance(given, role):
        name, example = role.__name__, "bq.worlds.Track()" if role is World else "bq.learners.Sarsa()"
        raise BatchqError(f"{name.lower()} must be a bq.{name}, such as {example}, got {reprlib.repr(given)}")


def step_limit(world: World, asked: int | None) -> int | None:
    """The length at which episodes are truncated: the one asked for, or else the world's own."""
    limit = world.max_episode_steps if asked is None else asked
    return None if limit is None else whole_number("max_episode_steps", limit, 1, MAX_STEPS)
