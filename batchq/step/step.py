"""The one step that every engine runs: act, move, learn, reset, record, check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.learner import Learner, Observation, Transition
from batchq.api.recorders import Sum
from batchq.step.checked import CheckedWorld
from batchq.step.conform import as_array, as_index, conform
from batchq.step.faults import Code, FirstFault
from batchq.step.sampler import Stream


@dataclass(frozen=True)
class Rules:
    """What, beside the world and the learner, decides the code of a step."""

    dtype: Any
    episodic: bool = True
    """False leaves out resets and episode counts, for a world that never ends."""
    max_episode_steps: int | None = None
    sums: Mapping[str, Sum] = field(default_factory=dict)
    visits: bool = False


class Episodes(NamedTuple):
    finished: Array
    truncated: Array
    length: Array
    """Of the episode in progress, as is `earned`."""
    earned: Array


class Run(NamedTuple):
    """All that one run carries from step to step. Its size does not depend on the run's length.

    A block of runs is a `Run` whose leaves have a leading axis. They are JAX or NumPy arrays.
    """

    time: Any
    state: Any
    memory: Any
    earned: Any
    episodes: Episodes | None
    sums: dict[str, Any]
    """Totals over the window in progress."""
    visits: Array | None
    fault: FirstFault


def begin(world: CheckedWorld, learner: Learner, rules: Rules, chance: Mapping[Stream, Chance]) -> Run:
    """A run before its first step."""

    def stored(leaf: Any) -> Array:
        leaf = as_array(leaf, f"the memory from {type(learner).__name__}.init")
        return leaf.astype(rules.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    count, total = jnp.zeros((), int), jnp.zeros((), float)
    episodes = Episodes(count, count, count, total) if rules.episodic else None
    state, memory = world.start(chance[Stream.START]), learner.init(world.world, chance[Stream.INIT])
    misuses = _misuse(chance, Code.WORLD_DRAW, Stream.START) + _misuse(chance, Code.LEARNER_DRAW, Stream.INIT)
    return Run(
        time=count,
        state=state,
        memory=jax.tree.map(stored, memory),
        earned=total,
        episodes=episodes,
        sums=jax.tree.map(jnp.zeros_like, _terms(rules, example_transition(world, rules), total)),
        visits=jnp.zeros((world.n_states, world.n_actions), int) if rules.visits else None,
        fault=FirstFault.none().after(count, misuses),
    )


def example_transition(world: CheckedWorld, rules: Rules) -> Transition:
    """One with the shapes and types of a real one."""
    index, no, allowed = jnp.int32(0), jnp.bool_(False), jnp.ones(world.n_actions, bool)
    return Transition(index, index, jnp.zeros((), rules.dtype), index, allowed, no, no, jnp.zeros((), int), allowed)


def step(
    world: CheckedWorld, learner: Learner, rules: Rules, run: Run, chance: Mapping[Stream, Chance]
) -> tuple[Run, Transition]:
    """One step of one run."""
    name = type(learner).__name__

    here = world.observe(run.state)
    seen = Observation(_within(here, world.n_states), world.allowed(run.state), run.time)
    chosen = as_index(learner.act(run.memory, seen, chance[Stream.ACT]), f"the action from {name}.act")
    action = _within(chosen, world.n_actions)

    state, reward, terminated, reward_std = world.step(run.state, action, chance[Stream.WORLD])
    if reward_std is not None:
        reward += reward_std * chance[Stream.WORLD].normal()
    there, truncated = world.observe(state), jnp.bool_(False)
    if run.episodes is not None and rules.max_episode_steps is not None:
        truncated = (run.episodes.length + 1 >= rules.max_episode_steps) & ~terminated
    transition = Transition(
        state=seen.state,
        action=action,
        reward=reward.astype(rules.dtype),
        next_state=_within(there, world.n_states),
        next_allowed=world.allowed(state),
        terminated=terminated,
        truncated=truncated,
        time=run.time,
        allowed=seen.allowed,
    )

    memory = learner.update(run.memory, transition, chance[Stream.UPDATE])
    memory = conform(memory, run.memory, f"{name}.update", "the memory from init")

    episodes, terms = run.episodes, _terms(rules, transition, reward)
    if episodes is not None:
        ended, earned = terminated | truncated, episodes.earned + reward
        restarted = world.restart(state, chance[Stream.RESTART])
        state = jax.tree.map(lambda new, old: jnp.where(ended, new, old), restarted, state)
        terms["episode_return"] = jnp.where(ended, earned, 0)
        episodes = Episodes(
            finished=episodes.finished + ended,
            truncated=episodes.truncated + truncated,
            length=jnp.where(ended, 0, episodes.length + 1),
            earned=jnp.where(ended, 0, earned),
        )

    as_given = transition._replace(state=here, action=chosen, next_state=there)
    after = Run(
        time=run.time + 1,
        state=state,
        memory=memory,
        earned=run.earned + reward,
        episodes=episodes,
        sums=jax.tree.map(jnp.add, run.sums, terms),
        visits=None if run.visits is None else run.visits.at[seen.state, action].add(1),
        fault=run.fault.after(run.time, _checks(world, seen, as_given, chance)),
    )
    return after, transition


def _within(index: Array, size: int) -> Array:
    """An index that a compiler can see is in range, which spares a clamp at each use. A bad one is a fault anyway."""
    return jnp.minimum(index.astype(jnp.uint32), np.uint32(size - 1)).astype(jnp.int32)


def _terms(rules: Rules, transition: Transition, reward: Array) -> dict[str, Array]:
    """What one step adds to each of the window's totals. Counts stay integers."""
    terms = {"reward": reward}
    if rules.episodic:
        terms["episode_return"] = jnp.zeros_like(reward)
    for name, recorder in rules.sums.items():
        term = as_array(recorder.function(transition), f"the recorder {name!r}")
        terms[name] = term.astype(float if jnp.issubdtype(term.dtype, jnp.floating) else int)
    return terms


def _checks(
    world: CheckedWorld, seen: Observation, t: Transition, chance: Mapping[Stream, Chance]
) -> list[tuple[Code, Array, Array]]:
    def outside(index: Array, size: int) -> Array:
        return index.astype(jnp.uint32) >= size

    chosen = jnp.arange(world.n_actions, dtype=jnp.int32) == t.action
    return [
        (Code.STATE, outside(t.state, world.n_states), t.state),
        (Code.NO_ACTION, ~seen.allowed.any(), t.state),
        *_misuse(chance, Code.LEARNER_DRAW, Stream.ACT, Stream.UPDATE),
        (Code.ACTION, outside(t.action, world.n_actions), t.action),
        (Code.FORBIDDEN, jnp.any(~seen.allowed & chosen), t.action),
        *_misuse(chance, Code.WORLD_DRAW, Stream.WORLD, Stream.RESTART),
        (Code.STATE, outside(t.next_state, world.n_states), t.next_state),
        (Code.NO_ACTION, ~t.next_allowed.any() & ~t.terminated, t.next_state),
        (Code.REWARD, ~jnp.isfinite(t.reward), t.state),
    ]


def _misuse(chance: Mapping[Stream, Chance], code: Code, *streams: Stream) -> list[tuple[Code, Array, Array]]:
    used = [chance[stream] for stream in streams if stream in chance]
    return [(code, one.misused, jnp.int32(0)) for one in used if one.misused is not False]
